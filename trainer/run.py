"""A run's own folder, and how the run is kept there so that it can be stopped and resumed."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from bumpless.errors import ConflictError, NotFoundError, listed
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State, read_about, read_state, write_checkpoint
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.learning import Learner
from bumpless.trainer.logbook import Logbook
from bumpless.trainer.stopping import StoppedError, deferred_signals

CHECKPOINT = "checkpoint.npz"
SAVE_EVERY_S = 300


class Run:
    def __init__(self, folder: Path, identity: State, *, resumed: bool) -> None:
        self.folder, self._identity, self.resumed = folder, identity, resumed
        self.checkpoint = folder / CHECKPOINT
        self._saved_at = time.monotonic()

    def learn(self, learner: Learner, *, progress: bool) -> None:
        """Ends with a checkpoint, so that nothing that goes wrong afterwards costs the learning."""
        if self.resumed:
            learner.restore(read_state(self.checkpoint))
        with deferred_signals() as signals, closing(Logbook(self.folder, learner.config.critic_count)) as logbook:

            def after_step() -> None:
                logbook.catch_up(learner.history.rows)
                if signals or time.monotonic() - self._saved_at > SAVE_EVERY_S:
                    self._save(learner, signals)

            logbook.catch_up(learner.history.rows)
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
    if config.logs:
        keys["logs"] = config.logs.model_dump(mode="json")
    return {"config": {**keys, "start_from": config.start_from and config.start_from.name}}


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
