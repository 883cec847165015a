"""Against node-opcua."""

import shutil
import subprocess

import pytest

from tests.connect.loop import Connector, Oven, come_through_every_fault, latest, wait, write_file
from tests.connect.peers import NodeOpcua
from tests.support.server import run_bumpless

# As the manual has it.
MAKE_CERTIFICATE = """openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -keyout key.pem -out cert.pem
-subj /CN=bumpless -addext subjectAltName=URI:urn:bumpless -addext extendedKeyUsage=clientAuth
-addext keyUsage=digitalSignature,nonRepudiation,keyEncipherment,dataEncipherment,keyCertSign"""


def make_certificate(folder):
    subprocess.run(MAKE_CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
    return {"certificate": str(folder / "cert.pem"), "private_key": str(folder / "key.pem")}


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    """It trusts the certificate in its folder."""
    peer = NodeOpcua(tmp_path_factory.mktemp("opcua"))
    peer.trusted = make_certificate(peer.folder)
    (peer.folder / "pki/trusted/certs").mkdir(parents=True)
    shutil.copy(peer.folder / "cert.pem", peer.folder / "pki/trusted/certs")
    with peer:
        yield peer


def test_every_fault(service, peer, tmp_path):
    come_through_every_fault(service, peer, tmp_path)


def test_status_timestamp_and_wrong_tags(service, peer, tmp_path):
    peer.send("temperature 41 Good 3600")
    peer.send("target 50 UncertainSensorNotAccurate")
    peer.put("remote", 1)
    devices = {
        "dated": peer.device(write=None),
        "lost": peer.device(write=None, applied={"power": "ns=2;s=nothing"}, remote="nsu=urn:other;s=remote"),
        "mistyped": peer.device(write=None, applied={"power": {"address": "ns=2;s=output", "type": "int16"}}),
        "locked": peer.device(write={"power": "ns=2;s=locked"}),
    }
    messages = [
        "dated: read.target (nsu=urn:oven;s=target): UncertainSensorNotAccurate",
        "lost: applied.power (ns=2;s=nothing): BadNodeIdUnknown",
        "lost: remote (nsu=urn:other;s=remote): the server has no such namespace",
        "mistyped: applied.power (ns=2;s=output): the node is float32, not int16",
        "locked: write.power (ns=2;s=locked): cannot be written: BadNotWritable",
    ]
    with Connector(service, write_file(tmp_path, **devices)) as connector:
        wait(lambda: {"stale:temperature", "invalid:target"} <= set(latest(service, "dated")["reasons"]))
        wait(lambda: all(message in connector.log for message in messages))


def test_a_node_too_small_for_the_action_is_refused_at_the_start(service, peer, tmp_path):
    heard = []
    peer.on_write = lambda *write: heard.append(write)
    device = peer.device(write={"power": {"address": "ns=2;s=small", "scale": 0.1}})
    with Connector(service, write_file(tmp_path, unit=device)) as connector:
        assert connector.process.wait(90) == 1
    assert "write.power (ns=2;s=small): the action's bound 100 would be written as 1000" in connector.log
    assert not heard


def test_certificates_and_a_user_name(service, peer, tmp_path):
    shutil.copy(peer.folder / "pki/own/certs/certificate.pem", tmp_path / "plc.crt")
    device = peer.device(**peer.trusted, trust="plc.crt", user="bumpless", password_env="SECRET")
    with Oven(peer) as oven, Connector(service, write_file(tmp_path, secure=device), SECRET="right"):
        oven.wait_for_control()

    listener = device | {"write": {}}
    stranger, impostor = listener | make_certificate(tmp_path), listener | {"trust": "cert.pem"}
    path = write_file(tmp_path, mistyped=listener | {"password_env": "OTHER"}, stranger=stranger, impostor=impostor)
    environment = {"BUMPLESS_URL": service.url, "BUMPLESS_KEY": service.key, "SECRET": "right", "OTHER": "wrong"}
    mistyped, *untrusted, _ = run_bumpless("connect", path, "--check", **environment).stdout.split("\n\n")
    assert "BadUserAccessDenied" in mistyped
    assert ["trusts the other's certificate" in each for each in untrusted] == [True, True], untrusted
