"""A run's own folder, and how the run is kept there so that it can be stopped and resumed."""

import csv
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from torch.utils.tensorboard import SummaryWriter

from bumpless.errors import BumplessError, ConflictError, NotFoundError, listed
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State, read_about, read_state, write_checkpoint
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.td3.loop import Learner
from bumpless.trainer.td3.metrics import EvalMetrics, Row, loss_names

LOG = "log.csv"

CHECKPOINT = "checkpoint.npz"
SAVE_EVERY_S = 300


class StoppedError(BumplessError):
    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the signals received so far. A second Ctrl-C does not wait, since the environment may be hung."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    heard = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in heard}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class RunLogger:
    """Starts afresh even for a resumed run, so that steps which a crash undid are not logged twice."""

    def __init__(self, folder: Path, critics: int) -> None:
        for events in folder.glob("events.out.tfevents.*"):
            events.unlink()
        self._board = SummaryWriter(str(folder), flush_secs=10, purge_step=0)
        self._file = (folder / LOG).open("w", encoding="utf-8", newline="", buffering=1)
        exploring = ["explore_return", "explore_length", "expl_noise"]
        self._table = csv.DictWriter(
            self._file, ["step", *exploring, *loss_names(critics), "critic_gap", *EvalMetrics._fields]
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


class Run:
    def __init__(self, folder: Path, identity: State, *, resumed: bool) -> None:
        self.folder, self._identity, self.resumed = folder, identity, resumed
        self.checkpoint = folder / CHECKPOINT
        self._saved_at = time.monotonic()

    def learn(self, learner: Learner, *, progress: bool) -> None:
        """Ends with a checkpoint, so that nothing that goes wrong afterwards costs the learning."""
        if self.resumed:
            learner.restore(read_state(self.checkpoint))
        with deferred_signals() as signals, closing(RunLogger(self.folder, learner.config.critic_count)) as logger:

            def after_step() -> None:
                logger.catch_up(learner.history.rows)
                if signals or time.monotonic() - self._saved_at > SAVE_EVERY_S:
                    self._save(learner, signals)

            logger.catch_up(learner.history.rows)
            learner.learn(progress=progress, after_step=after_step)
            self._save(learner, signals)

    def _save(self, learner: Learner, signals: list[int]) -> None:
        write_checkpoint(self.checkpoint, self._identity, learner.state())
        self._saved_at = time.monotonic()
        if signals:
            raise StoppedError(
                f"Saved step {learner.steps_done:,} in {self.checkpoint}. To go on, repeat the command with --resume.",
                signals[0],
            )


@contextmanager
def open_run(logs: Path, wanted: State, *, resume: bool) -> Iterator[Run]:
    """A new folder under `logs`; or, to resume, that of the latest unfinished run with the `wanted` identity."""
    run = Run(_unfinished(logs, wanted) if resume else new_folder(logs, "run"), wanted, resumed=resume)
    lock = run.folder / ".lock"
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise ConflictError(f"the run in {run.folder} is still going") from None
    try:
        with held:
            yield run
    finally:
        if set(run.folder.iterdir()) <= {lock}:  # it was refused before it began
            shutil.rmtree(run.folder)


def identity(config: TrainConfig, plant: Plant) -> State:
    """What must be the same for a run to be resumed."""
    keys = {**config.portable(), "plant": plant.model_dump(mode="json")}
    del keys["compile"]
    keys["form"] = config.form if config.corrects else None
    if config.logs:
        keys["logs"] = config.logs.model_dump(mode="json")
    return {"config": {**keys, "start_from": config.start_from and config.start_from.name}}


def can_resume(logs: Path, wanted: State) -> bool:
    with suppress(NotFoundError):
        return bool(_unfinished(logs, wanted))
    return False


def new_folder(parent: Path, stem: str) -> Path:
    folders = (parent / f"{stem}-{number}" for number in count(1))
    parent.mkdir(parents=True, exist_ok=True)
    while True:
        with suppress(FileExistsError):  # making it is the claim, as other runs may be starting too
            (folder := next(folders)).mkdir()
            return folder


def _unfinished(logs: Path, wanted: State) -> Path:
    others = []
    for checkpoint in sorted(logs.glob(f"*/{CHECKPOINT}"), key=lambda path: path.stat().st_mtime, reverse=True):
        theirs = read_about(checkpoint)["config"]
        differing = [f"`{key}`" for key, value in wanted["config"].items() if theirs.get(key) != value]
        if not differing:
            return checkpoint.parent
        others.append(f"{checkpoint.parent} has another {listed(differing)}")
    raise NotFoundError(f"nothing to resume: {'; '.join(others) or f'{logs} holds no checkpoint'}")
