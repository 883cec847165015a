"""Writes a run's history as it grows: to a CSV file, and for TensorBoard."""

import csv
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from bumpless.trainer.appraisal import Appraisal
from bumpless.trainer.history import Row, loss_names

LOG = "log.csv"


class Logbook:
    """Starts afresh even for a resumed run, so that steps which a crash undid are not logged twice."""

    def __init__(self, folder: Path, critics: int) -> None:
        for events in folder.glob("events.out.tfevents.*"):
            events.unlink()
        self._board = SummaryWriter(str(folder), flush_secs=10, purge_step=0)
        self._file = (folder / LOG).open("w", newline="", buffering=1)
        exploring = ["explore_return", "explore_length", "expl_noise"]
        self._table = csv.DictWriter(
            self._file, ["step", *exploring, *loss_names(critics), "critic_gap", *Appraisal._fields]
        )
        self._table.writeheader()
        self._written = 0

    def catch_up(self, rows: list[Row]) -> None:
        for row in rows[self._written :]:
            self._table.writerow(row)
            for name in row.keys() - {"step"}:
                self._board.add_scalar(name, row[name], row["step"])
        self._written = len(rows)

    def close(self) -> None:
        self._board.close()
        self._file.close()
