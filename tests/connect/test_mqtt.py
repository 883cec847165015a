"""Against mosquitto."""

import json
import subprocess
import time

import pytest
import trustme

from tests.connect.loop import Connector, Oven, check, come_through_every_fault, latest, wait, write_file
from tests.connect.peers import Mosquitto
from tests.support.waiting import free_port


@pytest.fixture
def peer(tmp_path):
    with Mosquitto(tmp_path) as peer:
        yield peer


def test_every_fault(service, peer, tmp_path):
    come_through_every_fault(service, peer, tmp_path)
    assert {message.qos for message in peer.messages} == {0}
    peer.messages.clear()
    peer.client.subscribe("oven/set")  # would bring a retained command before the message below
    peer.client.publish("oven/heartbeat", 5)
    assert wait(lambda: peer.messages)[0].topic == "oven/heartbeat"


def test_only_what_is_known_to_be_recent_and_good_is_used(service, peer, tmp_path):
    cases = {
        "retained": ("41", {}, None),
        "standing": ("41", {"retained": True}, 41),
        "dated": (json.dumps({"value": 41, "time": time.time()}), {"max_age_s": 3600}, 41),
        "old": (json.dumps({"value": 41, "ts": 1000 * (time.time() - 7200)}), {"max_age_s": 3600}, None),
        "bad": (json.dumps({"value": 41, "quality": "Bad"}), {"retained": True}, None),
        "nested#air.supply": (json.dumps({"air": {"supply": "41"}, "good": True}), {"retained": True}, 41),
        "lacking#air": (json.dumps({"water": 41}), {"retained": True}, None),
        "words": ("unavailable", {"retained": True}, None),
    }
    devices = {}
    for address, (payload, options, _) in cases.items():
        peer.client.publish(address.partition("#")[0], payload, qos=1, retain=True).wait_for_publish()
        read = {
            "temperature": {"address": "oven/temperature", "max_age_s": 1},
            "target": {"address": address, **options},
        }
        devices[address] = peer.device(read=read, write=None)

    def heard(name):
        state = latest(service, name).get("request", {}).get("state", {})
        return state if state.get("temperature", {}).get("good") else None

    with Connector(service, write_file(tmp_path, **devices)) as connector:
        with Oven(peer):
            for name, (_, _, expected) in cases.items():
                target = wait(lambda name=name: heard(name))["target"]
                assert (target["value"] if isinstance(target, dict) else target) == expected, name
        wait(lambda: "invalid:temperature" in latest(service, "standing")["reasons"])  # its sender has gone
        assert "read.target (retained): only a retained message" in connector.log


def test_tls_with_a_client_certificate_and_a_password(service, tmp_path):
    authority, port, peer = trustme.CA(), free_port(), Mosquitto(tmp_path)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(broker := tmp_path / "broker.pem")
    authority.issue_cert("connector").private_key_and_cert_chain_pem.write_to_path(tmp_path / "ours.pem")
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "bumpless", "right"], check=True)
    peer.more = (
        f"listener {port} 127.0.0.1\ncafile {tmp_path}/ca.pem\ncertfile {broker}\nkeyfile {broker}\n"
        f"require_certificate true\npassword_file {tmp_path}/users\n"
    )
    login = {"user": "bumpless", "password_env": "SECRET", "certificate": "ours.pem", "private_key": "ours.pem"}
    with peer, Oven(peer) as oven:
        device = peer.device(at=f"mqtts://127.0.0.1:{port}", **login)
        assert "CERTIFICATE_VERIFY_FAILED" in check(service, tmp_path, device, SECRET="right").stdout
        device["trust"] = "ca.pem"
        refused = check(service, tmp_path, device, SECRET="mistyped").stdout
        assert "Not authorized" in refused
        assert "mistyped" not in refused
        with Connector(service, write_file(tmp_path, secure=device), SECRET="right"):
            oven.wait_for_control()
