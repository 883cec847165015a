"""`bumpless score`: the service's anomaly score for each row of a log."""

import csv
import sys
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bumpless.cli.root import FILE, json_option, main, print_json
from bumpless.errors import BumplessError, listed
from bumpless.text import as_text

if TYPE_CHECKING:
    from bumpless.arrays import Floats
    from bumpless.control.monitor import Monitor
    from bumpless.tables import Table

Judged = tuple[float, list[str], list[str]]  # score, suspects, signals filled in


@main.command()
@click.argument("table", type=FILE)
@click.option("--normal", type=FILE, multiple=True, required=True, help="A log of normal operation. May be repeated.")
@click.option("--signal", "chosen", metavar="COLUMN", multiple=True, help="Use only this column. May be repeated.")
@click.option("--ignore", "ignored", metavar="COLUMN", multiple=True, help="Leave this column out. May be repeated.")
@json_option
def score(table: Path, normal: Sequence[Path], chosen: Sequence[str], ignored: Sequence[str], as_json: bool) -> None:
    """Score each row of TABLE against normal operation. Above 1 is anomalous.

    Fits a monitor on the normal logs, follows TABLE as the service would follow one device, and prints CSV.
    Time, label and text columns are left out unless chosen with --signal.
    """
    from bumpless.control.monitor import Monitor
    from bumpless.plant import Signal
    from bumpless.tables import read_table
    from bumpless.tables.normal import without_marked, without_wild

    log, first, *more = _facing_one_way([read_table(table, times_as_written=True), *map(read_table, normal)])
    first = without_marked(first, [*chosen, *ignored], _note)
    signals = _choose_signals(first, chosen, ignored)
    normals = [first, *(without_marked(each, [*signals, *ignored], _note) for each in more)]
    episodes = [_readings(without_wild(each, dict.fromkeys(signals, Signal()), _note), signals) for each in normals]
    rows, order = _readings(log, signals)
    monitor = Monitor.fit([episode[in_order] for episode, in_order in episodes], signals)
    if monitor.wandering:
        _note(f"Judged loosely, as the normal data is too short to show their range: {listed(monitor.wandering)}.")

    judged = list(_judge(monitor, rows[order]))[order]
    times = {column.name: column.as_written for column in log.columns if column.is_time}
    (_print_report if as_json else _print_csv)(times, judged)
    _note(f"{sum(score > 1 for score, _, _ in judged):,} of {len(judged):,} rows score above 1.")


def _note(text: str) -> None:
    click.echo(text, err=True)


def _facing_one_way(tables: list["Table"]) -> list["Table"]:
    """Files with no header match by position. One that only fits on its side holds a signal on each line."""
    if any(table.has_header for table in tables):
        return tables
    width = min(len(table.columns) for table in tables)
    for table in tables:
        if len(table.columns) != width:
            if len(table) != width:
                raise BumplessError(
                    f"{table.path} has {len(table.columns)} columns and another file has {width}. "
                    "Files with no header must have the same columns."
                )
            _note(f"{table.path}: each of its {width} lines is read as one signal.")
    return [table if len(table.columns) == width else table.transposed() for table in tables]


def _choose_signals(normal: "Table", chosen: Sequence[str], ignored: Sequence[str]) -> list[str]:
    from bumpless.control.monitor.fitting import FEWEST_ROWS
    from bumpless.tables.table import why_not_a_signal

    columns = [normal.column(name) for name in chosen] or normal.columns
    reasons = {column.name: None if chosen else why_not_a_signal(column, FEWEST_ROWS) for column in columns}
    reasons |= {normal.column(name).name: "--ignore" for name in ignored}
    signals = [name for name, reason in reasons.items() if not reason]
    left_out = listed((f"{name} ({reason})" for name, reason in reasons.items() if reason), most=60)
    if not signals:
        raise BumplessError(f"{normal.path} has no signal to fit on. Left out: {left_out}.")
    _note(f"Signals: {listed(signals, most=60)}. Left out: {left_out}.")
    return signals


def _readings(table: "Table", signals: Sequence[str]) -> tuple["Floats", slice]:
    """The signals' values, and the slice that puts them in time order and back."""
    import numpy as np

    from bumpless.tables.table import oldest_first

    rows = table.numbers(signals)
    for name, gaps in zip(signals, np.isnan(rows).sum(axis=0).tolist(), strict=True):
        example = table.column(name).text_example
        cells = f"empty or text, such as {example[:40]!r}" if example else "empty or not finite"
        if gaps == len(rows):
            raise BumplessError(f"{table.path}: every cell of {name!r} is {cells}. Leave it out with --ignore.")
        if gaps:
            _note(f"{table.path}: {name} is filled in for {gaps:,} of {len(rows):,} rows, where it is {cells}.")
    return rows, oldest_first(table)


def _judge(monitor: "Monitor", rows: "Floats") -> Iterator[Judged]:
    import numpy as np

    for verdict, missing in zip(monitor.follow(rows), np.isnan(rows), strict=True):
        suspects, filled = (list(compress(monitor.signals, flags.tolist())) for flags in (verdict.suspects[0], missing))
        yield verdict.score.item(), suspects, filled


def _print_csv(times: dict[str, Sequence[str]], judged: Sequence[Judged]) -> None:
    output = csv.writer(sys.stdout, lineterminator="\n")
    output.writerow([*map(as_text, times), "score", "suspects", "filled"])
    for *when, (value, suspects, filled) in zip(*times.values(), judged, strict=True):
        output.writerow([*map(_time_cell, when), value, as_text("|".join(suspects)), as_text("|".join(filled))])


def _time_cell(cell: str) -> str:
    is_number = cell.removeprefix("-").replace(".", "", 1).isdecimal()
    return cell if is_number else as_text(cell)


def _print_report(times: dict[str, Sequence[str]], judged: Sequence[Judged]) -> None:
    scores, suspects, filled = zip(*judged, strict=True)
    print_json({"time": times, "score": scores, "suspects": suspects, "filled": filled})
