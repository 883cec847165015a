"""Does an experiment's runs, side by side."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from pydantic import BaseModel, ConfigDict
from tqdm import tqdm

from bumpless.errors import BumplessError
from bumpless.files import write_atomically
from bumpless.trainer.compare.plan import Job
from bumpless.trainer.destination import LOGS
from bumpless.trainer.run import CHECKPOINT, StoppedError
from bumpless.trainer.td3.metrics import Row
from bumpless.trainer.train import train

RESULT = "result.json"


class RunResult(BaseModel):
    """Of one run. It has a `score` or an `error`."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    label: str
    seed: int
    score: float | None = None  # the bundle's mean return, on episodes that played no part in choosing it
    error: str | None = None
    bundle: str | None = None  # this and the report lie within the run's folder
    report: str | None = None
    beat_fallback: bool | None = None
    caveats: list[str] = []
    diagnosis: list[str] = []
    evaluations: list[Row] = []

    def within(self, folder: Path) -> "RunResult":
        paths = {"bundle": self.bundle, "report": self.report}
        return self.model_copy(update={name: str(folder / path) for name, path in paths.items() if path})


Runner = Callable[[Sequence[Job]], Iterator[tuple[Job, RunResult]]]


def run_all(jobs: Sequence[Job], runner: Runner) -> Iterator[RunResult]:
    """As they finish. On Ctrl-C or SIGTERM, local runs under way save before this raises `KeyboardInterrupt`."""
    finished = [job for job in jobs if (job.folder / RESULT).exists()]
    for job in finished:
        yield RunResult.model_validate_json((job.folder / RESULT).read_bytes()).within(job.folder)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for job, result in runner([job for job in jobs if job not in finished]):
            if not result.error:
                write_atomically(job.folder / RESULT, result.model_dump_json().encode())
            yield result.within(job.folder)
    except StoppedError:
        raise KeyboardInterrupt from None
    except BrokenProcessPool:
        raise BumplessError("a run's process was ended; if memory ran out, use --resume with fewer --jobs") from None
    finally:
        signal.signal(signal.SIGTERM, before)


def run_here(jobs: Sequence[Job], workers: int) -> Iterator[tuple[Job, RunResult]]:
    if workers == 1:
        yield from zip(jobs, map(attempt, jobs), strict=True)
        return
    others = set(multiprocessing.active_children())
    spawn = multiprocessing.get_context("spawn")  # torch's threads do not survive a fork
    with ProcessPoolExecutor(workers, spawn, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        try:
            futures = {pool.submit(_run_in_worker, job): job for job in jobs}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()  # one that is learning saves first
            raise


def _run_in_worker(job: Job) -> RunResult:
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a stopped process would leak
    try:
        return attempt(job)
    except StoppedError as stop:
        os._exit(stop.exit_code)  # the pool would catch any exception, and hand this process its next run


def attempt(job: Job) -> RunResult:
    try:
        trained = train(job.config, job.folder, resume=any((job.folder / LOGS).glob(f"*/{CHECKPOINT}")))
    except StoppedError:
        raise
    except BumplessError as error:  # a config that diverges is a finding, and must not cost the other runs
        return RunResult(label=job.label, seed=job.config.seed, error=str(error))
    return RunResult(
        label=job.label,
        seed=job.config.seed,
        score=trained.score,
        bundle=str(trained.bundle.relative_to(job.folder)),
        report=str(trained.report.relative_to(job.folder)),
        beat_fallback=trained.beat_fallback,
        caveats=trained.scores.yardstick.check.caveats if trained.scores else [],
        diagnosis=[finding.name for finding in trained.findings],
        evaluations=[row for row in trained.history if "eval_return" in row],
    )
