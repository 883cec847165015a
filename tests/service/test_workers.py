"""Worker processes, and the calls that the deciding process makes to them."""

import ast
import asyncio
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from bumpless.app.workers.worker import Worker, WorkerEndedError

APP = Path(__file__).parents[2] / "app"


def run(scenario, **options):
    async def main():
        with closing(Worker("test", **options)) as worker:
            await scenario(worker, await worker.within(60).run(os.getpid))

    asyncio.run(main())


def test_a_call_that_overruns_lets_the_others_finish_and_then_ends_its_process():
    async def scenario(worker, first):
        other = asyncio.create_task(worker.within(60).run(time.sleep, 0.5))
        with pytest.raises(WorkerEndedError, match=r"within 0\.1 s"):
            await worker.within(0.1).run(time.sleep, 60)
        assert await worker.within(60).run(os.getpid) != first
        await other
        assert not psutil.pid_exists(first)

    run(scenario)


def test_a_process_waits_for_more_work_as_long_as_its_last_call_asked():
    async def scenario(worker, first):
        await asyncio.sleep(0.1)
        assert await worker.within(60, idle_s=0.01).run(os.getpid) == first
        await asyncio.sleep(0.1)
        assert not psutil.pid_exists(first)

    run(scenario, idle_s=600)


def test_renewing_a_worker_spares_a_call_that_is_under_way():
    async def scenario(worker, first):
        call = asyncio.create_task(worker.within(60).run(time.sleep, 0.2))
        await asyncio.sleep(0)
        worker.renew()
        await call
        worker.renew()
        assert await worker.within(60).run(os.getpid) != first

    run(scenario)


def test_a_cancellation_that_meets_the_answer_is_not_swallowed():
    async def scenario(worker, first):
        call = asyncio.create_task(worker.within(60).run(os.getpid))
        await asyncio.sleep(0)
        time.sleep(0.3)  # the answer arrives while the loop is busy
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled()
        assert await worker.within(60).run(os.getpid) == first

    run(scenario)


def test_a_worker_starts_where_its_memory_limit_is_refused_as_on_macos(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib, resource\n"
        "def refuse(*_):\n"
        "    pathlib.Path(__file__).with_name('refused').touch()\n"
        "    raise ValueError('current limit exceeds maximum limit')\n"
        "resource.setrlimit = refuse\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    async def scenario(worker, first):
        assert first != os.getpid()
        assert (tmp_path / "refused").exists()

    run(scenario, memory_limit=4 << 30)


def test_each_stand_in_names_the_module_that_type_checkers_see():
    checked = 0
    for path in APP.rglob("*.py"):
        for branch in ast.parse(source).body if "= WorkerModule(" in (source := path.read_text()) else ():
            if isinstance(branch, ast.If):
                imports = [line for line in branch.body if isinstance(line, ast.ImportFrom)]
                seen = {
                    f"{each.asname or each.name} = WorkerModule('{line.module}.{each.name}')"
                    for line in imports
                    for each in line.names
                }
                assert set(map(ast.unparse, branch.orelse)) <= seen, path
                checked += len(branch.orelse)
    assert checked


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (["server", "replicas.replica"], {"sqlalchemy", "psycopg", "alembic"}),
        (
            ["decisions.shipper", "decisions.retention", "decisions.device_file", "journal.mirror"],
            {"numpy", "pydantic"},
        ),
        (["decisions.recall", "rollout.reader", "drift.measure"], {"onnxruntime", "fastapi"}),
    ],
    ids=["deciding", "shipping", "query"],
)
def test_each_process_imports_only_what_it_needs(modules, unwanted):
    code = f"import sys, {', '.join(f'bumpless.app.{name}' for name in modules)}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not unwanted & set(imported)
