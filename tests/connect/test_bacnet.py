"""Against rusty-bacnet, by unicast on loopback."""

import signal

import pytest

from tests.connect.loop import Oven, check, closed_loop, come_through_every_fault, wait
from tests.connect.peers import RustyBacnet


@pytest.fixture
def peer(tmp_path):
    with RustyBacnet(tmp_path) as peer:
        yield peer


def test_every_fault(service, peer, tmp_path):
    come_through_every_fault(service, peer, tmp_path)


def test_a_crashed_connectors_command_is_withdrawn_by_the_next_even_with_no_service(service, peer, tmp_path):
    with closed_loop(service, peer, tmp_path) as (oven, connector):
        oven.wait_for_control()
        wait(lambda: oven.is_commanded)
        connector.end(signal.SIGKILL)
        service.process.send_signal(signal.SIGSTOP)
        try:
            connector.start()
            wait(lambda: not oven.is_commanded)
        finally:
            service.process.send_signal(signal.SIGCONT)


def test_check_names_what_is_wrong(service, peer, tmp_path):
    with Oven(peer) as oven:
        peer.put("out_of_service", 1)
        done = check(service, tmp_path, peer.device(applied={"power": "AI:9"}))
        lines = {line.split()[0]: line for line in done.stdout.splitlines() if line}
        assert "out of service" in lines["read.target"]
        assert "unknown-object" in lines["applied.power"]
        assert lines["read.temperature"].endswith("ok")

        another = check(service, tmp_path, peer.device(at=f"bacnet://127.0.0.1:{peer.port}/8"))
        assert "is not instance 8" in another.stdout
        assert (done.returncode, another.returncode, oven.commands, oven.beats) == (1, 1, [], [])
