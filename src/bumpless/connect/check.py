"""`--check`: reads everything once and shows what would be sent. Nothing is written, or logged by the service."""

import asyncio
import time
from typing import NamedTuple

from bumpless.client import AsyncClient
from bumpless.client.fleet import Fleet
from bumpless.connect.device import ConnectedDevice, PlantClock, log
from bumpless.connect.link import CONNECT_S
from bumpless.connect.scan import Scan
from bumpless.connect.tagmap import Site
from bumpless.connect.tags import Tag
from bumpless.control.envelope import actuator_of
from bumpless.plant import Limits

POLL_S = 0.2
ASK_S = 10.0


class CheckedTag(NamedTuple):
    tag: str
    address: str
    value: str | None
    allowed: str | None
    problem: str | None


class CheckReport(NamedTuple):
    device: str
    at: str
    rows: list[CheckedTag]
    verdict: str
    ok: bool


async def check(site: Site, client: AsyncClient, speed: float = 1.0) -> list[CheckReport]:
    fleet = Fleet(client, site.plant)
    site.check(await fleet.fetch_limits(), fleet.external)
    if site.brokered:
        log.info("waiting up to %g s for a message on each topic", fleet.limits.validity_s / speed)
    try:
        return await asyncio.gather(
            *(_examine(ConnectedDevice(tags, fleet, PlantClock(speed)), fleet) for tags in site.devices)
        )
    finally:
        await asyncio.gather(*(link.close() for link in site.links))


async def _examine(device: ConnectedDevice, fleet: Fleet) -> CheckReport:
    tags, limits = device.map, fleet.limits
    scan, problems = await _read(device, limits)
    problems |= tags.misfits(limits)
    rows = [_row(tag, scan, limits, problems.get(tag)) for tag in tags.tags]

    extras = scan.extras() | {"dry_run": True, "deadline_s": ASK_S}
    decision = await fleet.device(tags.name, tags.config.group).act(scan.state(), **extras)
    if decision.error:
        return CheckReport(tags.name, tags.config.at, rows, f"No decision: {decision.error}", ok=False)
    sent = []
    for name, value in decision.action.items():
        tag = tags.write.get(name)
        raw = f" (as {tag.encode(value, limits.action[name]):g})" if tag and tag not in problems else ""
        sent.append(f"{name}={value:.4g}{raw}")
    when = "Only listens. With `write`, it" if not tags.write else "It" if scan.remote else "In local. In remote, it"
    verdict = f"{when} would send {', '.join(sent)}: {', '.join([decision.source, *decision.reasons])}"
    return CheckReport(tags.name, tags.config.at, rows, verdict, ok=not any(row.problem for row in rows))


async def _read(device: ConnectedDevice, limits: Limits) -> tuple[Scan, dict[Tag, str]]:
    """A broker has nothing to give until the device next sends, and no command to give back."""
    brokered = device.map.link.driver.brokered
    end = time.monotonic() + device.period_s * limits.validity_s / limits.period_s
    while True:
        connection, samples = await device.scan(CONNECT_S)
        scan = Scan(device.map, limits, samples)
        problems = {tag: problem for tag, problem in scan.problems.items() if not (brokered and tag.is_written)}
        if not (brokered and connection and problems) or time.monotonic() > end:
            return scan, problems
        await asyncio.sleep(POLL_S)


def _row(tag: Tag, scan: Scan, limits: Limits, problem: str | None) -> CheckedTag:
    group, name, value = tag.key[0], tag.key[-1], scan.values.get(tag)
    allowed, unit, (low, high) = None, "", (-float("inf"), float("inf"))
    if group == "read":
        signal, time_s = limits.state[name], scan.samples[tag].time
        unit, (low, high) = signal.unit, signal.range
        ends = ("" if end is None else f"{end:g}" for end in (signal.min, signal.max))
        allowed = ", ".join(signal.values) if signal.values else "..".join(ends)
        if time_s and signal.max_age_s and (age_s := abs(time.time() - time_s)) > signal.max_age_s:
            problem = problem or f"its timestamp is {age_s:.0f} s from now, and `max_age_s` is {signal.max_age_s:g}"
    elif len(tag.key) > 1:
        action = limits.action[name]
        unit, allowed, slack = action.unit, f"{action.min:g}..{action.max:g}", actuator_of(action).overrange
        if group != "write" or tag in scan.positions().values():
            low, high = action.min - slack, action.max + slack
    if isinstance(value, float):
        if not low <= value <= high:
            problem = problem or "out of range: are its address, `type`, `order` and `scale` right?"
        value = ("local", "remote")[int(value)] if group == "remote" else f"{value:g} {unit}".strip()
    return CheckedTag(".".join(tag.key), tag.config.address, value, allowed, problem)
