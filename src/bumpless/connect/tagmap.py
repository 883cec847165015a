"""Loads `connect.yaml` into each device's tags and link, and checks them against one another and the plant."""

import importlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bumpless.connect.config import PROTOCOLS, ConnectFile, DeviceConfig, TagConfig
from bumpless.connect.link import Driver, Link, Tags
from bumpless.connect.tags import Tag
from bumpless.errors import BumplessError, listed, missing_extra
from bumpless.plant import Limits
from bumpless.yamlfile import load_yaml

GROUPS = ("read", "applied", "baseline", "write")
FILES = ("certificate", "private_key", "trust")
LINK_KEYS = ("user", "password_env", *FILES, "security", "priority")
PROTOCOL_TAG_KEYS = {"order", "max_age_s", "retained"}
MOST_PROBLEMS = 20


@dataclass
class TagMap:
    """One device's tags, and the link that reaches it."""

    name: str
    config: DeviceConfig
    link: Link
    read: dict[str, Tag]
    applied: dict[str, Tag]
    baseline: dict[str, Tag]
    write: dict[str, Tag]
    remote: Tag | None
    heartbeat: Tag | None

    @cached_property
    def tags(self) -> Tags:
        named = (tag for group in (self.read, self.applied, self.baseline, self.write) for tag in group.values())
        return (*named, *filter(None, (self.remote, self.heartbeat)))

    def misfits(self, limits: Limits) -> dict[Tag, str]:
        """The commands that cannot be written under these limits."""
        found = {}
        for name, tag in self.write.items():
            try:
                if self.write.keys() != limits.action.keys():
                    raise ValueError(f"`write` must name each action and no other: {listed(limits.action)}")
                tag.check_fits(limits.action[name])
            except ValueError as error:
                found[tag] = str(error)
        return found

    def mismatches(self, limits: Limits, external: list[str]) -> Iterator[str]:
        """All that does not agree with the plant file."""
        for group in GROUPS[:3]:
            kind, known = ("signal", limits.state) if group == "read" else ("action", limits.action)
            for name, tag in getattr(self, group).items():
                if name not in known:
                    yield f"{tag}: the plant has no {kind} `{name}`; it has: {listed(known)}"
        if missing := [name for name in limits.state if name not in self.read]:
            yield f"`read` has no tag for {listed(missing)}"
        if missing := [name for name in external if name not in self.baseline]:
            yield f"`baseline` has no tag for {listed(missing)}, whose fallback is `external`"
        yield from (f"{tag}: {problem}" for tag, problem in self.misfits(limits).items())


class Site(NamedTuple):
    """All of a `connect.yaml`, loaded."""

    path: Path
    plant: str
    devices: list[TagMap]
    links: list[Link]

    @property
    def brokered(self) -> bool:
        return any(link.driver.brokered for link in self.links)

    def check(self, limits: Limits, external: list[str]) -> None:
        found = [f"{each.name}: {problem}" for each in self.devices for problem in each.mismatches(limits, external)]
        _refuse(self.path, found)


def load_site(path: Path) -> Site:
    file = load_yaml(ConnectFile, path)
    links: dict[Hashable, Link] = {}
    devices, problems = [], []

    def link_for(config: DeviceConfig) -> Link:
        key = (config.at, *(getattr(config, name) for name in LINK_KEYS))
        if key not in links:
            links[key] = _link(config, path.parent)
        return links[key]

    for name, config in file.devices.items():
        try:
            devices.append(_tag_map(name, config, link_for))
        except ValueError as error:
            problems.append(f"{name}: {error}")
    _refuse(path, [*problems, *_overlaps(devices)])
    return Site(path, file.plant, devices, list(links.values()))


def _refuse(path: Path, problems: list[str]) -> None:
    if problems:
        more = [f"and {len(problems) - MOST_PROBLEMS} more"] * (len(problems) > MOST_PROBLEMS)
        raise BumplessError("\n".join([*(f"{path}: {problem}" for problem in problems[:MOST_PROBLEMS]), *more]))


def _driver(scheme: str) -> type[Driver]:
    extra = PROTOCOLS[scheme]
    try:
        driver: type[Driver] = importlib.import_module(f"bumpless.connect.drivers.{extra}").DRIVER
    except ImportError as error:
        raise missing_extra(f"{scheme}://", extra, error) from None
    return driver


def _link(config: DeviceConfig, folder: Path) -> Link:
    driver = _driver(config.url.scheme)
    if unused := config.model_fields_set.intersection(LINK_KEYS) - driver.device_keys:
        raise ValueError(f"`{min(unused)}` means nothing to {config.url.scheme}://")
    files = {key: folder / file for key in FILES if (file := getattr(config, key))}
    for key, file in files.items():
        if not file.is_file():
            raise ValueError(f"{key}: there is no file {file}")
    config = config.model_copy(update=files)
    driver.check(config)
    return Link(driver, config)


def _tag_map(name: str, config: DeviceConfig, link_for: Callable[[DeviceConfig], Link]) -> TagMap:
    link = link_for(config)
    read, applied, baseline, write = (
        {each: _tag(link, tag, group, each) for each, tag in getattr(config, group).items()} for group in GROUPS
    )
    remote = _tag(link, config.remote, "remote") if config.remote else None
    # With no commands, a heartbeat would have the PLC hand over to nobody.
    heartbeat = _tag(link, config.heartbeat, "heartbeat") if config.heartbeat and write else None
    if link.driver.brokered and (remote or heartbeat) and (blind := [each for each in write if each not in applied]):
        raise ValueError(f"`applied` needs a topic for {listed(blind)}, to take over from the device without a jump")
    device = TagMap(name, config, link, read, applied, baseline, write, remote, heartbeat)
    link.tags += device.tags
    return device


def _tag(link: Link, config: TagConfig, *key: str) -> Tag:
    tag = Tag(key, config, None, frozenset(), None)
    try:
        if unused := config.model_fields_set & PROTOCOL_TAG_KEYS - link.driver.tag_keys:
            raise ValueError(f"`{min(unused)}` means nothing to {link.config.url.scheme}://")
        if config.retained and key[0] != "read":
            raise ValueError("only a signal may be `retained`: this must show that the device is there")
        if config.values and tag.is_written:
            raise ValueError("`values` is for tags that are read")
        if key[0] == "heartbeat" and (config.scale, config.offset) != (1, 0):
            raise ValueError("a counter has no `scale` or `offset`")
        tag.place, tag.cells, tag.type = link.driver.locate(config, tag.is_written)
    except ValueError as error:
        raise ValueError(f"{tag}: {error}") from None
    return tag


def _overlaps(devices: list[TagMap]) -> Iterator[str]:
    """A written tag may be read as a position or a signal, but be neither written twice nor a `remote`."""
    writers: dict[Hashable, tuple[TagMap, Tag]] = {}
    written = [(device, tag) for device in devices for tag in device.tags if tag.is_written]
    for device, tag in [*written, *((device, device.remote) for device in devices if device.remote)]:
        cells = [(device.config.at.lower().rstrip("/"), cell) for cell in tag.cells]
        if taken := next((writers[cell] for cell in cells if cell in writers), None):
            yield f"{device.name}: {tag}: overlaps {taken[0].name}'s {taken[1]}"
        elif tag.is_written:
            writers |= dict.fromkeys(cells, (device, tag))
