"""OPC UA: `opc.tcp://HOST[:PORT][/PATH]`, with node ids such as `ns=3;s=Supply` or `nsu=urn:plc;i=7`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from asyncua import ua
from asyncua.client.client import Client
from asyncua.crypto import security_policies
from asyncua.crypto.uacrypto import CertProperties
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.uaerrors._base import UaError
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from bumpless.connect.config import DeviceConfig, TagConfig
from bumpless.connect.link import CONNECT_S, Driver, Tags, discard_unsent
from bumpless.connect.tags import WHOLE, Address, Sample, Tag, TagError

ADDRESS = re.compile(r"(?:ns=(\d{1,5});|nsu=([^;]+);)?([isgb]=.+)", re.DOTALL)
NAMES = {"bool": "Boolean", "int8": "SByte", "uint8": "Byte", "float32": "Float", "float64": "Double"}
NAMES |= {f"{sign}int{bits}": f"{sign.upper()}Int{bits}" for sign in ("", "u") for bits in (16, 32, 64)}
VARIANTS = {name: ua.VariantType[variant] for name, variant in NAMES.items()}
TYPES = {variant: name for name, variant in VARIANTS.items()}
NOT_GOOD = 0xC0000000  # a status that is bad or uncertain
SESSION_S = 60  # a PLC has few sessions, and keeps a crashed connector's for this long
PROBE_S = 5.0


class OpcUa(Driver):
    device_keys = frozenset({"user", "password_env", "certificate", "private_key", "trust", "security"})
    multiplexed = True

    def __init__(self, config: DeviceConfig) -> None:
        super().__init__(config)
        url = config.url if config.url.port else config.url._replace(netloc=f"{config.url.netloc}:4840")
        self._client = Client(url.geturl(), timeout=CONNECT_S, watchdog_intervall=PROBE_S)
        self._client.name = self._client.description = "Bumpless"
        self._client.session_timeout = SESSION_S * 1000
        self._nodes: dict[Tag, ua.NodeId] = {}

    @classmethod
    def check(cls, config: DeviceConfig) -> None:
        wants_security = config.certificate or config.trust or "security" in config.model_fields_set
        if wants_security and not (config.certificate and config.trust):
            raise ValueError("a secure channel needs `certificate`, `private_key`, and the server's own in `trust`")
        if config.certificate and config.private_key and config.trust:
            _certificate(config.trust)
            _application_uri(config.certificate)
            content = config.private_key.read_bytes()
            load = serialization.load_pem_private_key if _is_pem(content) else serialization.load_der_private_key
            try:
                key = load(content, password=None)
            except (ValueError, TypeError):
                raise ValueError(f"{config.private_key} is not a private key without a passphrase") from None
            if key.public_key() != _certificate(config.certificate).public_key():
                raise ValueError(f"{config.private_key} is not the key of {config.certificate}")

    @classmethod
    def locate(cls, tag: TagConfig, is_written: bool) -> Address:
        if found := ADDRESS.fullmatch(tag.address):
            with suppress(UaError, ValueError):
                node = ua.NodeId.from_string(found[3])
                if int(found[1] or 0) < 2**16 and (found[3][0] != "i" or 0 <= node.Identifier < 2**32):  # type: ignore[operator]
                    return Address((found[2] or int(found[1] or 0), node), frozenset({tag.address}), tag.type)
        raise ValueError("expected a node id such as ns=3;s=Supply, ns=2;i=7 or nsu=urn:plc;s=Supply")

    @property
    def is_open(self) -> bool:
        return self._client.state.name == "CONNECTED"

    async def open(self, tags: Tags) -> None:
        client, config = self._client, self.config
        if config.user:
            client.set_user(config.user)
            client.set_password(config.password or "")
        if config.certificate and config.private_key and config.trust:
            client.application_uri = _application_uri(config.certificate)
            policy = getattr(security_policies, f"SecurityPolicy{config.security}")
            ours, key, theirs = map(_loadable, (config.certificate, config.private_key, config.trust))
            await client.set_security(policy, ours, key, server_certificate=theirs)
        try:
            await client.connect()
        except ConnectionRefusedError:
            raise ConnectionError("cannot connect") from None
        except (UaError, ConnectionError) as error:
            advice = "each side trusts the other's certificate" if config.trust else "it needs no certificate"
            raise ConnectionError(
                f"the server refuses: {error}. Check `user`, its password, and that {advice}"
            ) from None
        # A namespace's number may change when the server restarts.
        namespaces = await client.get_namespace_array() if any(isinstance(tag.place[0], str) for tag in tags) else []
        for tag in tags:
            space, node = tag.place
            if isinstance(space, int) or space in namespaces:
                index = space if isinstance(space, int) else namespaces.index(space)
                self._nodes[tag] = ua.NodeId(node.Identifier, ua.Int16(index))

    async def read(self, tags: Tags) -> list[Sample]:
        known = [tag for tag in tags if tag in self._nodes]
        wanted = [ua.ReadValueId(self._nodes[tag], ua.UInt32(AttributeIds.Value)) for tag in known]
        request = ua.ReadParameters(TimestampsToReturn=ua.TimestampsToReturn.Both, NodesToRead=wanted)
        found = dict(zip(known, await self._client.uaclient.read(request), strict=True)) if known else {}
        return [
            _sample(tag, found[tag]) if tag in found else Sample(problem="the server has no such namespace")
            for tag in tags
        ]

    async def write(self, values: Mapping[Tag, float]) -> None:
        if unknown := [tag for tag in values if tag.type is None or tag not in self._nodes]:
            raise TagError(dict.fromkeys(unknown, "cannot be read as a number, so it is not written"))
        # With a timestamp or a status, many PLCs would refuse the write.
        sent = [ua.DataValue(_variant(str(tag.type), raw), StatusCode=None) for tag, raw in values.items()]
        results = await self._client.uaclient.write_attributes([self._nodes[tag] for tag in values], sent)
        if refused := {tag: each for tag, each in zip(values, results, strict=True) if each.value & NOT_GOOD}:
            raise TagError({tag: f"cannot be written: {status.name}" for tag, status in refused.items()})

    def abort(self) -> None:
        protocol = self._client.uaclient.protocol
        if protocol and protocol.transport:
            discard_unsent(protocol.transport.get_extra_info("socket"))
        self._client.disconnect_socket()

    async def close(self) -> None:
        await self._client.disconnect()


DRIVER = OpcUa


def _sample(tag: Tag, found: ua.DataValue) -> Sample:
    kind = TYPES.get(found.Value.VariantType) if found.Value else None
    if kind and tag.config.type not in (None, kind):
        return Sample(problem=f"the node is {kind}, not {tag.config.type}")
    tag.type = kind or tag.type
    if found.StatusCode and found.StatusCode.value & NOT_GOOD:
        return Sample(problem=found.StatusCode.name)
    moment = found.SourceTimestamp or found.ServerTimestamp
    is_dated = moment is not None and moment.year > 1601  # OPC UA's earliest date means that there is none
    return Sample(found.Value and found.Value.Value, time=moment.timestamp() if moment and is_dated else None)


def _variant(kind: str, raw: float) -> ua.Variant:
    return ua.Variant(bool(raw) if kind == "bool" else int(raw) if kind in WHOLE else float(raw), VARIANTS[kind])


def _is_pem(content: bytes) -> bool:
    return b"-----BEGIN" in content


def _loadable(path: Path) -> Any:
    """asyncua would tell PEM from DER by the file's name."""
    content = path.read_bytes()
    return CertProperties(content, "pem" if _is_pem(content) else "der")


def _certificate(path: Path) -> x509.Certificate:
    content = path.read_bytes()
    try:
        return (x509.load_pem_x509_certificate if _is_pem(content) else x509.load_der_x509_certificate)(content)
    except ValueError:
        raise ValueError(f"{path} is not a certificate") from None


def _application_uri(path: Path) -> str:
    """A server refuses a client that calls itself anything else."""
    try:
        names = _certificate(path).extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return names.get_values_for_type(x509.UniformResourceIdentifier)[0]
    except (x509.ExtensionNotFound, IndexError):
        raise ValueError(f"{path} has no URI in its subjectAltName, and OPC UA needs one") from None
