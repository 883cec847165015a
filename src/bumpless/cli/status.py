"""`bumpless status` and `scorecard`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bumpless.cli.alarms import alarm_counts, alarm_table
from bumpless.cli.remote import Report, reporting, table, values, with_client
from bumpless.cli.root import NEW_FILE, main
from bumpless.errors import listed

if TYPE_CHECKING:
    from bumpless.client import Client

DEVICES_SHOWN = 20
EVENTS_SHOWN = 8
SIGNALS_SHOWN = 12
UNITS, YEAR_S = [(86_400, "d"), (3600, "h"), (60, "min")], 365 * 86_400


@main.command()
@click.argument("plant", required=False)
@with_client
@reporting
def status(client: "Client", plant: str | None) -> Report:
    """Show who controls each plant, or one PLANT with its drift, devices and history."""
    if plant is None:
        reply = client.get("/plants")
        general = [f"{topic}: {problem}" for topic, problem in reply["problems"].items()]
        return reply, "\n".join(
            [_plants(reply["plants"]), *_room(reply.get("disk_left_s")), *_problems(reply["plants"], general)]
        )
    reply = client.status(plant)
    versions = client.get("/policies", plant=plant)["policies"]
    alarms = client.alarms(plant, limit=DEVICES_SHOWN)["alarms"] if reply["alarm_counts"] else []
    parts = [
        "\n".join([_plants([reply]), *_problems([reply], []), *_evidence(reply["rollout"])]),
        *([alarm_table(alarms)] if alarms else []),
        table(["VERSION", "STAGE"], ((each["version"], each["stage"]) for each in versions)),
        *_drift(reply["drift"]),
        table(["DEVICE", "SOURCE", "VERSION", "ACTION", "WHY"], map(_device, reply["devices"][:DEVICES_SHOWN])),
        table(["TIME", "WHO", "DID", "WHY"], map(_event, reply["history"][:EVENTS_SHOWN])),
    ]
    return reply, "\n\n".join(parts)


def _plants(plants: list[dict[str, Any]]) -> str:
    def row(plant: dict[str, Any]) -> tuple[object, ...]:
        rollout, counts = plant["rollout"], plant["device_counts"]
        candidate = rollout["candidate"] and f"{rollout['candidate']} ({rollout['stage']})"
        states = {**counts["by_source"], "silent": counts["silent"], "not following": counts["not_applied"]}
        states["ignoring a stop"] = counts["ignores_stop"]
        devices = ", ".join(f"{count:,} {state}" for state, count in states.items() if count)
        drifted = listed(plant["drifted"], most=3) if plant["drifted"] else None
        return plant["plant"], plant["mode"], rollout["live"], candidate, devices or None, drifted

    return table(["PLANT", "MODE", "LIVE", "CANDIDATE", "DEVICES", "DRIFTED"], map(row, plants))


def _room(seconds: float | None) -> Iterator[str]:
    if seconds is not None and seconds < YEAR_S:
        size, unit = next((size, unit) for size, unit in UNITS if seconds >= size or size == 60)
        yield f"At its recent growth, the log has room for {seconds // size:.0f} {unit} more."


def _problems(plants: list[dict[str, Any]], general: list[str]) -> Iterator[str]:
    own = [problem for plant in plants for problem in plant["problems"]]
    unsaid = [problem for problem in own if not any(problem in each for each in general)]
    yield from (line for plant in plants for line in alarm_counts(plant["plant"], plant["alarm_counts"]))
    outages = dict.fromkeys(outage for plant in plants for outage in plant["outages"])
    yield from (f"Problem: {problem}" for problem in (*(general or outages), *unsaid))


def _evidence(rollout: dict[str, Any]) -> Iterator[str]:
    if evidence := rollout["evidence"]:
        verdict = evidence["verdict"].replace("_", " ")
        yield f"Evidence ({'acted on automatically' if rollout['auto'] else 'for you to act on'}): {verdict}"
        yield from (f"  {line}" for line in evidence["lacking"] or [evidence["summary"]])


def _drift(drift: dict[str, Any] | None) -> Iterator[str]:
    if drift is None:
        return
    lines = [f"Drift from the training data of {drift['version']}: {drift['verdict'].replace('_', ' ')}"]
    measures = drift["signals"] + ([{"signal": "reward", "cause": None, **drift["reward"]}] if drift["reward"] else [])
    if scored := sorted((each for each in measures if each["score"] is not None), key=lambda each: -each["score"]):
        header = ["SIGNAL", "SCORE", "DRIFTED", "MEAN", "IN TRAINING", "WHY"]
        lines.append(table(header, (_measure(each, drift["devices"]) for each in scored[:SIGNALS_SHOWN])))
    yield "\n".join(lines)


def _measure(each: dict[str, Any], devices: int) -> tuple[object, ...]:
    if each["score"] <= 1:
        why = None
    elif each["cause"] == "response":
        why = f"ends each step {abs(each['bias']):.2g} too {'high' if each['bias'] > 0 else 'low'}"
    elif each["cause"] == "range":
        why = f"{each['outside']:.0%} of readings are out of the training range"
    else:
        why = "lower than in any stretch of training"
    means = (None if each[key] is None else f"{each[key]:.4g}" for key in ("mean", "training_mean"))
    return each["signal"], f"{each['score']:.2f}", f"{each['devices_drifted']} of {devices}", *means, why


def _device(device: dict[str, Any]) -> tuple[object, ...]:
    why = [need for need in device["needs"] if need in ("ignores_stop", "silent")] + device["reasons"]
    if "recent_fault" in device["needs"]:
        why.append(f"({device['last_fault']['reason']} at {device['last_fault']['time'][11:19]} UTC)")
    return device["device"], device["source"], device["version"], values(device["action"]), " ".join(why)


def _event(event: dict[str, Any]) -> tuple[object, ...]:
    return event["time"][:19].replace("T", " "), event["who"], f"{event['action']} {event['subject']}", event["why"]


@main.command()
@click.argument("plant")
@click.option("--since", metavar="TIME", help="ISO 8601, in UTC unless it names a zone.")
@click.option("--until", metavar="TIME")
@click.option("--out", type=NEW_FILE, help="Also write it as one HTML file, which opens with no network.")
@with_client
@reporting
def scorecard(client: "Client", plant: str, out: Path | None, **window: str | None) -> Report:
    """Show what each version of PLANT did beside the fallback."""
    card = client.scorecard(plant, **window)
    if out:
        from bumpless.app.scorecard.views import write_up
        from bumpless.files import write_atomically

        write_atomically(out, write_up(card).encode())
    notes = [f"Left out as idle, local, excited, manual or stopped: {card['left_out']:,} decisions."]
    notes += [f"These are estimates, from a sample of {card['read']:,} decisions."] * card["sampled"]
    notes += [f"Wrote {out}."] * bool(out)
    versions = [_version(each) for each in card["versions"]] or ["No version acted in this time."]
    return card, "\n\n".join([*versions, "\n".join(notes)])


def _version(score: dict[str, Any]) -> str:
    heading = f"{score['version']} ({score['stage']}): {score['decisions']:,} decisions, {score['hours']:,.1f} hours"
    header = ["", "VERSION", "FALLBACK", "DIFFERENCE", *(["INTERVAL", "VERDICT"] if score["by_lot"] else [])]
    return f"{heading}\n{score['basis']}\n{table(header, (_row(each)[: len(header)] for each in score['figures']))}"


def _row(figure: dict[str, Any]) -> list[str | None]:
    def shown(part: str, sign: str = "") -> str | None:
        if (value := figure[part]) is None:
            return None
        style = ".1%" if figure["name"] == "time_in_control" else ",.0f" if 100 <= abs(value) < 1e9 else ".3g"
        return format(value, sign + style)

    label = figure["name"].replace("_", " ") + (f" of {figure['of']}" if figure["of"] else "")
    label += f" ({figure['unit']})" if figure["unit"] else ""
    interval = None if figure["low"] is None else f"{shown('low', '+')} to {shown('high', '+')}"
    return [label, shown("version"), shown("fallback"), shown("difference", "+"), interval, figure["verdict"]]
