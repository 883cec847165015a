"""MQTT: `mqtt://HOST[:PORT]` or `mqtts://`, with addresses such as `ahu/supply`, or `ahu/state#air.supply` in JSON.

Commands go at QoS 0, not retained, in a clean session: neither this side nor the broker keeps one for later.
"""

import asyncio
import json
import math
import secrets
import socket
import ssl
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import aiomqtt
from pydantic_core import from_json

from bumpless.connect.config import DeviceConfig, TagConfig
from bumpless.connect.link import Driver, Tags, discard_unsent
from bumpless.connect.tags import WHOLE, Address, Sample, Tag
from bumpless.control.reading import to_seconds

KEEPALIVE_S = 8  # it also bounds the TLS handshake, whose thread cannot be cancelled
TOPICS_AT_ONCE = 100
SETTLE_S = 0.5  # a broker that was held up first passes on its backlog, which must not be taken for the present
MAX_PAYLOAD = 1 << 20
MARKS = {"ts": "time", "timestamp": "time", "time": "time", "quality": "good", "good": "good"}
GOOD = ("true", "1", "good", "ok", "192")
SILENT = Sample(problem="no message has come")


class TopicPlace(NamedTuple):
    topic: str
    field: tuple[str, ...]


class Mqtt(Driver):
    device_keys = frozenset({"user", "password_env", "certificate", "private_key", "trust"})
    tag_keys = frozenset({"max_age_s", "retained"})
    multiplexed = brokered = True

    def __init__(self, config: DeviceConfig) -> None:
        super().__init__(config)
        self._client: aiomqtt.Client | None = None
        self._name = f"bumpless{secrets.token_hex(7)}"
        self._by_topic: dict[str, list[Tag]] = defaultdict(list)
        self._latest: dict[Tag, tuple[Sample, float]] = {}  # each with when it came
        self._watching: asyncio.Task[None] | None = None
        self._round_trip: asyncio.Task[None] | None = None

    @classmethod
    def check(cls, config: DeviceConfig) -> None:
        if config.url.path.strip("/"):
            raise ValueError("at: expected the broker alone; each tag names its whole topic")
        if config.url.scheme == "mqtt" and (config.trust or config.certificate):
            raise ValueError("certificates need mqtts://")
        _tls(config)

    @classmethod
    def locate(cls, tag: TagConfig, is_written: bool) -> Address:
        topic, in_json, field = tag.address.partition("#")
        place = TopicPlace(topic, tuple(field.split(".")) if in_json else ())
        if not topic or "+" in topic or not topic.isprintable() or "" in place.field:
            raise ValueError("expected one topic with no wildcard, or TOPIC#FIELD for a field of its JSON")
        return Address(place, frozenset({place}), tag.type)

    @property
    def is_open(self) -> bool:
        return self._watching is not None and not self._watching.done()

    async def open(self, tags: Tags) -> None:
        config, tls, take = self.config, _tls(self.config), self._take

        class Inbox(asyncio.Queue[aiomqtt.Message]):
            def put_nowait(self, item: aiomqtt.Message) -> None:
                take(item)  # at once: in a queue it would age unseen

        for tag in tags:
            self._by_topic[tag.place.topic].append(tag)
        self._client = client = aiomqtt.Client(
            config.url.hostname or "",
            config.url.port or (8883 if tls else 1883),
            username=config.user,
            password=config.password,
            identifier=self._name,
            clean_session=True,
            keepalive=KEEPALIVE_S,
            tls_context=tls,
            queue_type=Inbox,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        await client.__aenter__()
        self._watching = asyncio.create_task(_until_disconnected(client))
        topics = list(self._by_topic)
        for start in range(0, len(topics), TOPICS_AT_ONCE):
            some = topics[start : start + TOPICS_AT_ONCE]
            for topic, code in zip(some, await client.subscribe([(topic, 0) for topic in some]), strict=True):
                if getattr(code, "is_failure", False):
                    refused = Sample(problem="the broker refuses the subscription"), 0.0
                    self._latest |= dict.fromkeys(self._by_topic[topic], refused)
        await asyncio.sleep(SETTLE_S)

    async def read(self, tags: Tags) -> list[Sample]:
        # Once the broker answers, it is known to be there, and all that it sent before has been taken in.
        if self._round_trip is None or self._round_trip.done():
            self._round_trip = asyncio.create_task(self._connected().unsubscribe(self._name))
        await asyncio.shield(self._round_trip)
        now, latest = time.monotonic(), (self._latest.get(tag, (SILENT, 0.0)) for tag in tags)
        return [each if each.age_s is None else each._replace(age_s=each.age_s + now - came) for each, came in latest]

    async def write(self, values: Mapping[Tag, float]) -> None:
        payloads: dict[str, Any] = {}
        for tag, raw in values.items():
            holder, path = payloads, [tag.place.topic, *tag.place.field]
            for key in path[:-1]:
                holder = holder.setdefault(key, {})
            holder[path[-1]] = bool(raw) if tag.type == "bool" else int(raw) if tag.type in WHOLE else raw
        for topic, payload in payloads.items():
            await self._connected().publish(topic, json.dumps(payload), qos=0, retain=False)

    def abort(self) -> None:
        # aiomqtt has only the polite way to end. paho closes the socket once it finds it shut.
        if self._client and isinstance(connection := self._client._client.socket(), socket.socket):
            discard_unsent(connection)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    async def close(self) -> None:
        if self._client and self.is_open:
            await self._client.__aexit__(None, None, None)

    def _connected(self) -> aiomqtt.Client:
        if self._client is None or not self.is_open:
            raise ConnectionError("the connection was lost")
        return self._client

    def _take(self, message: aiomqtt.Message) -> None:
        content, came = _content(message.payload), time.monotonic()
        for tag in self._by_topic.get(message.topic.value, ()):
            if sample := _sample(tag, content, message.retain):
                self._latest[tag] = sample, came
            elif tag not in self._latest:  # else the field's last value stands, and ages
                self._latest[tag] = Sample(problem=f"no message has had the field {'.'.join(tag.place.field)}"), came


DRIVER = Mqtt


async def _until_disconnected(client: aiomqtt.Client) -> None:
    with suppress(aiomqtt.MqttError):
        await anext(client.messages)


def _tls(config: DeviceConfig) -> ssl.SSLContext | None:
    if config.url.scheme != "mqtts":
        return None
    try:
        context = ssl.create_default_context(cafile=config.trust)
        if config.certificate:
            context.load_cert_chain(config.certificate, config.private_key, password="")
    except OSError as error:
        raise ValueError(f"`trust`, `certificate` and `private_key` must be PEM, with no passphrase: {error}") from None
    return context


def _content(payload: bytes) -> Any:
    if len(payload) > MAX_PAYLOAD:
        return None
    try:
        return from_json(payload)
    except ValueError:
        return payload[:200].decode(errors="replace")


def _sample(tag: Tag, content: Any, is_retained: bool) -> Sample | None:
    """None if the message lacks the tag's field. Time and quality are those of the nearest object around it."""
    value = content
    marks: dict[str, Any] = {}
    for key in (*tag.place.field, None):
        if isinstance(value, dict):
            marks |= {mark: value[name] for name, mark in MARKS.items() if name in value}
        if key is None:
            value = value.get("value", value) if isinstance(value, dict) else value
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            return None if isinstance(content, dict) else Sample(problem="the message is not a JSON object")
    if str(marks.get("good", True)).lower() not in GOOD:
        return Sample(problem=f"its quality is {marks['good']!r:.40}")
    if tag.config.retained:
        return Sample(value)
    if "time" not in marks:
        if is_retained:
            return Sample(problem="only a retained message has come, which may be of any age")
        return Sample(value, time=time.time(), age_s=0.0)
    if math.isnan(sent := to_seconds(marks["time"])):
        return Sample(problem=f"its time {marks['time']!r:.40} is neither ISO 8601 nor epoch seconds")
    return Sample(value, time=sent, age_s=abs(time.time() - sent))
