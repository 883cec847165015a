"""`bumpless status`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from bumpless.cli.remote import Report, reporting, table, values, with_client
from bumpless.cli.root import main

if TYPE_CHECKING:
    from bumpless.client import Client

DEVICES_SHOWN = 20
EVENTS_SHOWN = 8


@main.command()
@click.argument("plant", required=False)
@with_client
@reporting
def status(client: "Client", plant: str | None) -> Report:
    """Show who controls each plant, or one PLANT with its devices and history."""
    if plant is None:
        reply = client.get("/plants")
        general = [f"{topic}: {problem}" for topic, problem in reply["problems"].items()]
        return reply, "\n".join([_plants(reply["plants"]), *_problems(reply["plants"], general)])
    reply = client.status(plant)
    versions = client.get("/policies", plant=plant)["policies"]
    parts = [
        "\n".join([_plants([reply]), *_problems([reply], []), *_evidence(reply["rollout"])]),
        table(["VERSION", "STAGE"], ((each["version"], each["stage"]) for each in versions)),
        table(["DEVICE", "SOURCE", "VERSION", "ACTION", "WHY"], map(_device, reply["devices"][:DEVICES_SHOWN])),
        table(["TIME", "WHO", "DID", "WHY"], map(_event, reply["history"][:EVENTS_SHOWN])),
    ]
    return reply, "\n\n".join(parts)


def _plants(plants: list[dict[str, Any]]) -> str:
    def row(plant: dict[str, Any]) -> tuple[object, ...]:
        rollout, counts = plant["rollout"], plant["device_counts"]
        candidate = rollout["candidate"] and f"{rollout['candidate']} ({rollout['stage']})"
        states = {**counts["by_source"], "silent": counts["silent"], "not following": counts["not_applied"]}
        devices = ", ".join(f"{count:,} {state}" for state, count in states.items() if count)
        return plant["plant"], plant["mode"], rollout["live"], candidate, devices or None

    return table(["PLANT", "MODE", "LIVE", "CANDIDATE", "DEVICES"], map(row, plants))


def _problems(plants: list[dict[str, Any]], general: list[str]) -> Iterator[str]:
    own = [problem for plant in plants for problem in plant["problems"]]
    unsaid = [problem for problem in own if not any(problem in each for each in general)]
    return (f"Problem: {problem}" for problem in (*general, *unsaid))


def _evidence(rollout: dict[str, Any]) -> Iterator[str]:
    if evidence := rollout["evidence"]:
        verdict = evidence["verdict"].replace("_", " ")
        yield f"Evidence ({'acted on automatically' if rollout['auto'] else 'for you to act on'}): {verdict}"
        yield from (f"  {line}" for line in evidence["lacking"] or [evidence["summary"]])


def _device(device: dict[str, Any]) -> tuple[object, ...]:
    why = ["silent"] * device["silent"] + device["reasons"]
    return device["device"], device["source"], device["version"], values(device["action"]), " ".join(why)


def _event(event: dict[str, Any]) -> tuple[object, ...]:
    return event["time"][:19].replace("T", " "), event["who"], f"{event['action']} {event['subject']}", event["why"]
