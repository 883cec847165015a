"""connect.yaml: what is refused, with which words, and that no value is ever wrapped."""

import struct
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from bumpless.connect.config import TagConfig
from bumpless.connect.tagmap import load_site
from bumpless.connect.tags import WHOLE, Tag
from bumpless.errors import BumplessError
from bumpless.plant import Action, parse_plant
from tests.support.plants import OVEN

FILE = """\
plant: oven
devices:
  lab: &lab
    at: modbus://127.0.0.1:502/1
    read:
      temperature: {address: "holding:0", type: float32}
      target: holding:2
    applied: {power: "holding:4"}
    write:
      power: {address: "holding:10", type: int16, scale: 0.1}
    remote: "coil:0"
    heartbeat: "holding:20"
"""
MQTT = FILE.replace("modbus://127.0.0.1:502/1", "mqtt://127.0.0.1")
BACNET = (
    FILE.replace("modbus:", "bacnet:").replace("holding:", "AV:").replace("coil:", "BV:").replace("int16", "float32")
)
OPCUA = FILE.replace("modbus:", "opc.tcp:").replace("holding:", "ns=2;i=").replace("coil:", "ns=3;i=")


@pytest.fixture
def load(tmp_path):
    def load(text):
        (path := tmp_path / "connect.yaml").write_text(text)
        site = load_site(path)
        site.check(parse_plant(OVEN, "plant.yaml"), external=[])
        return site

    return load


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (FILE, "scale: 0.1", "scale: 0.001", "lab: write.power (holding:10): the action's bound 100 would be written"),
        (FILE, "int16, scale: 0.1", "uint16, offset: 1", "bound 0 would be written as -1"),
        (FILE, "scale: 0.1", "scale: 10", "steps of 10, too coarse"),
        (FILE, "scale: 0.1", "scale: 0", "line 10: devices.lab.write.power.scale: must not be 0"),
        (FILE, "holding:2\n", "40003\n", "read.target (40003): expected holding:N"),
        (FILE, '"holding:10"', '"input:10"', "write.power (input:10): only coils and whole holding"),
        (FILE, '"holding:0"', '"coil:1"', "read.temperature (coil:1): a bit cannot be float32"),
        (FILE, '"holding:0"', '"holding:65535"', "the last address is 65535"),
        (FILE, "float32", "float32, order: little", "devices.lab.read.temperature.order: Input should be 'ABCD'"),
        (FILE, "float32", "float32, retained: true", "`retained` means nothing to modbus://"),
        (FILE, '"holding:20"', '"holding:10"', "heartbeat (holding:10): overlaps lab's write.power"),
        (FILE, '"coil:0"', '"holding:20.1"', "remote (holding:20.1): overlaps lab's heartbeat"),
        (FILE + "  copy: *lab\n", "", "", "copy: write.power (holding:10): overlaps lab's write.power"),
        (FILE, '"coil:0"', "", "devices.lab.remote: needs an address"),
        (FILE, "remote:", "remot:", "devices.lab.remot: unknown key"),
        (FILE, "target:", "setpoint:", "read.setpoint (holding:2): the plant has no signal `setpoint`"),
        (FILE, "      target: holding:2\n", "", "`read` has no tag for target"),
        (FILE, "      power:", "      heat:", "write.heat (holding:10): `write` must name each action"),
        (FILE, "modbus://", "", "devices.lab.at: expected one of modbus://HOST"),
        (FILE, "502/1", "502/256", "a unit from 0 to 255"),
        (FILE, "502/1", "99999/1", "devices.lab.at: Port out of range"),
        (FILE + "    user: me\n", "", "", "`user` means nothing to modbus://"),
        (MQTT, "holding:2\n", "oven/+\n", "read.target (oven/+): expected one topic with no wildcard"),
        (MQTT, '    applied: {power: "holding:4"}\n', "", "`applied` needs a topic for power"),
        (MQTT, '"coil:0"', "{address: remote, retained: true}", "only a signal may be `retained`"),
        (MQTT + "    trust: connect.yaml\n", "", "", "certificates need mqtts://"),
        (MQTT + "    trust: absent.pem\n", "", "", "trust: there is no file"),
        (BACNET, "502/1", "502", "expected bacnet://HOST/INSTANCE"),
        (BACNET, "AV:10", "AI:10", "write.power (AI:10): an input cannot be written"),
        (BACNET + "    priority: 1\n", "", "", "devices.lab.priority"),
        (OPCUA, "ns=2;i=4", "Output", "applied.power (Output): expected a node id"),
        (OPCUA, "ns=2;i=4", "ns=2;i=four", "expected a node id"),
        (OPCUA + "    trust: connect.yaml\n", "", "", "a secure channel needs `certificate`"),
    ],
    ids=lambda value: "" if "\n" in value else value[:24],
)
def test_a_mistake_is_named(load, file, old, new, message):
    with pytest.raises(BumplessError) as refusal:
        load(file.replace(old, new, 1))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        MQTT + "    password: s3cret\n",
        MQTT + "    user: me\n    password_env: s3cret\n",
        MQTT.replace("//", "//me:s3cret@"),
    ],
    ids=["key", "for its variable", "address"],
)
def test_a_password_in_the_file_is_refused_and_not_repeated(load, text):
    with pytest.raises(BumplessError, match="password_env") as refusal:
        load(text)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("text", [FILE, MQTT, BACNET, OPCUA], ids=["modbus", "mqtt", "bacnet", "opcua"])
def test_devices_share_a_map_by_a_merge_key(load, text):
    at = text.split("at: ")[1].split()[0].replace("127.0.0.1", "127.0.0.2")
    first, second = load(f'{text}  102: {{<<: *lab, at: "{at}"}}\n').devices
    assert (second.name, second.config.at) == ("102", at)
    assert list(map(str, first.tags)) == list(map(str, second.tags))


def test_a_missing_library_names_its_extra(load, monkeypatch):
    monkeypatch.delitem(sys.modules, "bumpless.connect.drivers.mqtt", raising=False)
    monkeypatch.setitem(sys.modules, "aiomqtt", None)
    with pytest.raises(BumplessError, match=r"bumpless\[mqtt\]"):
        load(MQTT)


def tag(kind, **options):
    return Tag(("write", "x"), TagConfig(address="x", **options), None, frozenset(), kind)


def test_decoding():
    assert tag("int16", scale=0.1).decode(3) == 0.3
    assert tag("float32").decode(*struct.unpack("f", struct.pack("f", 21.3))) == 21.3
    assert tag("uint16", values={0: "off", 2: "boost"}).decode(2) == "boost"
    assert tag(None, scale=2, offset=1).decode(" 4 ") == 9
    with pytest.raises(ValueError, match="none of its `values`"):
        tag("uint16", values={0: "off", 2: "boost"}).decode(1)


def test_a_heartbeat_stays_in_its_type_and_skips_zero():
    assert [tag("uint8").next_beat(last) for last in (0, 254, 255)] == [1, 255, 1]
    assert [tag("uint16").next_beat(last) for last in (32766, 32767)] == [32767, 1]
    assert [tag("bool").next_beat(last) for last in (0, 1)] == [1, 0]


@given(
    kind=st.sampled_from(["int8", "uint8", "int16", "uint16", "int32"]),
    scale=st.sampled_from([1, 0.1, 0.01, -0.01, 100 / 27648, 0.003617, 0.5]),
    offset=st.sampled_from([0, -40, -273.15]),
    low=st.floats(-50, 50),
    span=st.floats(1, 400),
    share=st.floats(0, 1),
)
def test_what_fits_is_written_inside_the_type_and_the_bounds(kind, scale, offset, low, span, share):
    command, action = tag(kind, scale=scale, offset=offset), Action(min=low, max=low + span, safe=low)
    try:
        command.check_fits(action)
    except ValueError:
        assume(False)
    raw = command.encode(value := low + share * span, action)
    assert WHOLE[kind][0] <= raw <= WHOLE[kind][1]
    assert action.min - 1e-6 <= command.decode(raw) <= action.max + 1e-6
    assert abs(command.decode(raw) - value) <= abs(scale) + 1e-6
