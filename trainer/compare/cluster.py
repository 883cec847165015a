"""Does an experiment's runs on a Ray cluster. Its machines need share no disk: files travel with each run."""

import io
import logging
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import psutil
import ray
from ray.exceptions import RayError

from bumpless.errors import BumplessError
from bumpless.plant import PLANT_FILE
from bumpless.trainer.compare.plan import Job
from bumpless.trainer.compare.running import RunResult, attempt

CLIENT_PORT = 10001  # Ray's default


def reachable(address: str) -> str:
    """Ray takes `HOST:PORT` only on one of the cluster's own nodes. Any other machine goes through Ray Client."""
    host, colon, _ = address.rpartition(":")
    if not colon or "://" in address or any(each.info["name"] == "raylet" for each in psutil.process_iter(["name"])):
        return address
    return f"ray://{host}:{CLIENT_PORT}"


def run_on_cluster(jobs: Sequence[Job], address: str) -> Iterator[tuple[Job, RunResult]]:
    """As they finish, each with its folder brought home."""
    for job in jobs:
        if job.config.logs or job.config.start_from or (job.config.features and job.config.features.logs):
            raise BumplessError(f"`{job.label}` reads logs or an earlier run, which stay here: leave out --ray")
    address = reachable(address)
    _connect(address, _own_modules(jobs))
    try:
        if any(map(_gpus, jobs)) and not ray.cluster_resources().get("GPU"):
            raise BumplessError(f"`device: cuda` was asked for, but the cluster at `{address}` has no GPU")
        pending = {
            ray.remote(_run_on_node).options(num_gpus=_gpus(job)).remote(job, _plant_file(job)): job for job in jobs
        }
        while pending:
            [done], _ = ray.wait(list(pending))
            job = pending.pop(done)
            try:
                result, archive = ray.get(done)
            except (ConnectionError, RayError) as error:
                yield job, RunResult(label=job.label, seed=job.config.seed, error=f"on the cluster: {error}")
            else:
                zipfile.ZipFile(io.BytesIO(archive)).extractall(job.folder)
                yield job, result
    finally:
        ray.shutdown()  # which ends the runs still going


def _connect(address: str, modules: list[str], tries: int = 3) -> None:
    environment = {"py_modules": modules} if modules else None  # Ray's agent fails on an empty list
    try:
        ray.init(address, runtime_env=environment, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RayError, RuntimeError, ValueError) as error:
        # The head forks a server for each Ray Client, and about one such fork in ten crashes inside gRPC.
        if isinstance(error, ConnectionAbortedError) and tries > 1:
            ray.shutdown()
            return _connect(address, modules, tries - 1)
        needs = "; its head needs `ray[client]`, and that port open" if address.startswith("ray://") else ""
        raise BumplessError(f"cannot reach a Ray cluster at `{address}`{needs}: {error}") from None


def _run_on_node(job: Job, plant: bytes | None) -> tuple[RunResult, bytes]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if plant is not None:
            (scratch / PLANT_FILE).write_bytes(plant)
        config = job.config.model_copy(update={"plant": plant and scratch / PLANT_FILE})
        result = attempt(replace(job, config=config, folder=scratch / "run"))
        (scratch / "run").mkdir(exist_ok=True)
        return result, Path(shutil.make_archive(str(scratch / "run"), "zip", scratch / "run")).read_bytes()


def _plant_file(job: Job) -> bytes | None:
    return job.config.plant.read_bytes() if job.config.plant else None


def _gpus(job: Job) -> int:
    return int(job.config.device != "cpu")


def _own_modules(jobs: Sequence[Job]) -> list[str]:
    """The file or package of each `module:callable` that lies in the working folder."""
    names = {env.partition(":")[0].partition(".")[0] for job in jobs if ":" in (env := job.config.env or "")}
    paths = [Path.cwd() / f"{name}{ending}" for name in names & sys.modules.keys() for ending in ("", ".py")]
    return [str(path) for path in paths if path.exists()]
