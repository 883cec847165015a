"""Against libmodbus. What the loop does for every protocol is tested here too."""

import signal
import struct
import time
from itertools import pairwise

import pytest

from tests.connect.loop import (
    PERIOD_S,
    QUICK_OVEN,
    Connector,
    Oven,
    check,
    closed_loop,
    come_through_every_fault,
    latest,
    serve_oven,
    wait,
    write_file,
)
from tests.connect.peers import Libmodbus
from tests.support.modbus import setting
from tests.support.relay import Relay


@pytest.fixture
def peer(tmp_path_factory):
    with Libmodbus(tmp_path_factory.getbasetemp()) as peer:
        yield peer


def writes(peer):
    return [request for request in peer.requests if request.written]


def test_every_fault(service, peer, tmp_path):
    come_through_every_fault(service, peer, tmp_path)


def test_check_shows_values_and_the_action_and_leaves_no_trace(service, peer, tmp_path):
    for name, value in {"temperature": 47.3, "target": 50, "output": 40, "command": 40, "remote": 1}.items():
        peer.put(name, value)
    done = check(service, tmp_path, peer.device())
    assert done.returncode == 0, done.stderr
    assert "read.temperature holding:0 47.3 degC 0..100 ok" in " ".join(done.stdout.split())
    assert "It would send power=42.7 (as 42.7): policy" in done.stdout
    assert not writes(peer)
    service.drain()
    assert latest(service)["source"] is None


def test_check_names_a_wrong_address_and_a_wrong_type_and_reads_their_neighbours(service, peer, tmp_path):
    peer.put("temperature", 47.3)
    device = peer.device(read={"temperature": "holding:0", "target": "holding:32"})
    done = check(service, tmp_path, device)
    lines = {line.split()[0]: line for line in done.stdout.splitlines() if line}
    assert done.returncode == 1
    assert "no such address" in lines["read.target"]
    assert "out of range" in lines["read.temperature"]
    assert lines["heartbeat"].endswith("ok")


def test_the_four_byte_orders_both_ways(service, peer, tmp_path):
    wires = {"ABCD": "42 2a cc cd", "CDAB": "cc cd 42 2a", "BADC": "2a 42 cd cc", "DCBA": "cd cc 2a 42"}  # 42.7
    devices = {}
    for unit, (order, wire) in enumerate(wires.items(), 2):
        words = " ".join(map(str, struct.unpack(">2H", bytes.fromhex(wire))))
        peer.send(f"{unit} h 0 {words} 454 0 {words}")
        temperature, output, command = (
            {"address": f"holding:{start}", "type": "float32", "order": order} for start in (0, 4, 10)
        )
        tags = {"read": {"temperature": temperature, "target": peer.tags[1]}, "applied": {"power": output}}
        devices[order] = {"at": f"modbus://127.0.0.1:{peer.port}/{unit}", **tags, "write": {"power": command}}
    expected = {(unit, bytes.fromhex(wire)) for unit, wire in enumerate(wires.values(), 2)}  # 40 + 45.4 - 42.7
    with Connector(service, write_file(tmp_path, **devices)):
        wait(lambda: expected <= {(request.unit, request.written) for request in writes(peer)})


def test_a_listener_writes_nothing_and_a_hung_device_delays_no_other(service, peer, tmp_path):
    with Oven(peer), Relay(peer.port) as relay:
        relay.hang()
        hung = peer.device(at=f"modbus://127.0.0.1:{relay.port}/1", timeout_s=600)
        path = write_file(tmp_path, hung=hung, listener=peer.device(write=None))
        with Connector(service, path) as connector:
            wait(lambda: len(service.get("/decisions", device="listener")["decisions"]) > 5)
            assert connector.end(signal.SIGINT) == 0
    assert not writes(peer)
    assert latest(service, "listener")["request"]["applied"] == {"power": 10}


def test_what_happens_at_the_panel_while_the_service_is_asked_is_not_overridden(serve, peer, tmp_path):
    service = serve_oven(serve, tmp_path, QUICK_OVEN.replace(f"period_s: {PERIOD_S}", "period_s: 4"))
    units = {"switched": 2, "moved": 3, "untouched": 4}
    devices = {name: peer.device(at=f"modbus://127.0.0.1:{peer.port}/{unit}") for name, unit in units.items()}
    for unit in units.values():
        peer.send(f"{unit} c 0 1\n{setting(unit, 0, 'f', 50)}\n{setting(unit, 2, 'h', 500)}")
    peer.hang()  # until the limits have come, and the service's replies can be held back
    with Relay(service.port) as relay:
        path = write_file(tmp_path, **devices)
        with Connector(service, path, BUMPLESS_URL=f"http://127.0.0.1:{relay.port}") as connector:
            wait(lambda: "3 driven" in connector.log)
            relay.replies.clear()
            peer.resume()
            wait(lambda: all(latest(service, name)["source"] == "policy" for name in units))
            peer.send(f"2 c 0 0\n{setting(3, 4, 'f', 80)}")
            relay.resume()
            wait(lambda: {2, 3, 4} <= {request.unit for request in writes(peer) if request.address == 20})
    commands = [(each.unit, *struct.unpack(">f", each.written)) for each in writes(peer) if each.address == 10]
    assert {unit for unit, _ in commands} == {3, 4}
    assert all(value > 65 for unit, value in commands if unit == 3)


def test_no_heartbeat_while_the_plc_may_wait_for_commands_that_do_not_come(service, peer, tmp_path):
    faults = {
        "remote": ({"remote": "coil:99"}, "remote (coil:99): the device has no such address"),
        "position": ({"applied": {"power": "holding:99"}}, "applied.power (holding:99): the device has no such"),
        "command": ({"write": {"power": "holding:99"}}, "write.power (holding:99): cannot be written"),
    }
    devices = {}
    for unit, (name, (changes, _)) in enumerate(faults.items(), 2):
        peer.send(f"{unit} c 0 1")
        devices[name] = peer.device(at=f"modbus://127.0.0.1:{peer.port}/{unit}", **changes)
    with Connector(service, write_file(tmp_path, **devices)) as connector:
        wait(lambda: all(f"{name}: {message}" in connector.log for name, (_, message) in faults.items()))
        wait(lambda: all(len(service.get("/decisions", device=name)["decisions"]) > 3 for name in faults))
    assert {request.address for request in writes(peer)} == {99}


def test_with_no_heartbeat_it_ramps_to_safe_and_without_refresh_it_writes_changes(service, peer, tmp_path):
    for name, value in {"temperature": 50, "target": 50, "command": 40, "remote": 1}.items():
        peer.put(name, value)
    commands = []
    peer.on_write = lambda name, value: commands.append(value)

    def wait_for_scans():
        goal = len(peer.requests) + 12
        wait(lambda: len(peer.requests) > goal)

    service.set_mode("oven", "manual", device="steady", action={"power": 40})
    path = write_file(tmp_path, steady=peer.device(heartbeat=None, applied=None, refresh=False))
    with Relay(service.port) as relay:
        relayed = f"http://127.0.0.1:{relay.port}"
        with Connector(service, path, BUMPLESS_URL=relayed) as connector:

            def is_left_alone():
                count = len(commands)
                wait_for_scans()
                return commands[-1:] == [40] and len(commands) == count

            wait(is_left_alone)
            count = len(commands)
            peer.put("command", 38)  # as a device does that reverts
            wait(lambda: len(commands) > count)
            relay.hang()
            wait(lambda: commands[-1] == 0)
            assert "no heartbeat" in connector.log
    assert max(abs(after - before) for before, after in pairwise(commands)) <= 10.001


def test_a_command_that_does_not_hold_is_reported(service, peer, tmp_path):
    peer.send("2 c 0 1")
    device = peer.device(at=f"modbus://127.0.0.1:{peer.port}/2", write={"power": "holding:10"})

    def is_reported():
        peer.send("2 h 10 77")
        return "was written, but it holds 77" in connector.log

    with Connector(service, write_file(tmp_path, overwritten=device)) as connector:
        wait(is_reported)


def test_a_stop_and_an_interlock_reach_the_actuator(service, peer, tmp_path):
    with closed_loop(service, peer, tmp_path, "stopped") as (oven, _):
        wait(lambda: oven.output > 30)
        service.set_mode("oven", "stop", device="stopped")
        wait(lambda: oven.output == 0)
        oven.wait_for_beats(2)
        service.set_mode("oven", "manual", device="stopped", action={"power": 100})
        wait(lambda: oven.temperature > 75)
        wait(lambda: oven.output == 0)


def test_a_wrong_key_ends_it_but_a_service_that_is_late_does_not(service, peer, tmp_path):
    path = write_file(tmp_path, early=peer.device())
    with Connector(service, path, BUMPLESS_KEY="not-the-key") as connector:
        assert connector.process.wait(90) == 1
    assert "key" in connector.log
    with Oven(peer) as oven, Relay(service.port) as relay:
        relay.hang()
        with Connector(service, path, BUMPLESS_URL=f"http://127.0.0.1:{relay.port}") as connector:
            wait(lambda: "waiting for the service" in connector.log)
            time.sleep(PERIOD_S)
            assert not writes(peer)
            relay.resume()
            oven.wait_for_control()
