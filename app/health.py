"""Alive, ready, and the metrics. No label of a metric holds a device or a caller's text."""

import asyncio
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel

from bumpless.app.access.guard import VIEW, TheService
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.plants.fleet import NEEDS
from bumpless.app.plants.routes import PlantSummary, summarize_all
from bumpless.app.service import Service
from bumpless.control.types import MODES
from bumpless.errors import UnavailableError
from bumpless.ownership import CHALLENGE_HEADER, PROOF_HEADER, proof

router = APIRouter(tags=["health"])


class ServiceMetrics(Collector):
    def __init__(self, service: Service, plants: list[PlantSummary]) -> None:
        self._service, self._summaries = service, plants

    def collect(self) -> Iterable[Metric]:
        yield from self._decisions()
        yield from self._plants()
        yield from self._drift()
        yield from self._log()
        yield from self._replicas()

    def _decisions(self) -> Iterator[Metric]:
        tally, plants = self._service.tally, self._service.catalog.served
        made = {(plant, version or "", source): count for (plant, version, source), count in tally.decisions.items()}
        reasons = {(plant, code): count for plant in plants for code, count in tally.reason_codes(plant).items()}
        yield _counter("decisions", "Decisions, by who acted.", ["plant", "version", "source"], made)
        yield _counter("reasons", "Reasons given, by code.", ["plant", "reason"], reasons)
        yield _counter("shed", "Requests refused for overload.", [], {(): tally.shed})
        yield from tally.batch_seconds.collect()

    def _plants(self) -> Iterator[Metric]:
        plants = self._summaries
        devices = {
            (each.plant, state): getattr(each.device_counts, state)
            for each in plants
            for state in ("known", "not_applied", *NEEDS)
        }
        modes = {(each.plant, mode): each.mode == mode for each in plants for mode in MODES}
        candidates = {(e.plant, e.rollout.candidate): e.rollout.percent for e in plants if e.rollout.candidate}
        problems = {(each.plant,): len(each.problems) for each in plants}
        alarms = {
            (each.plant, count.name, state): getattr(count, state)
            for each in plants
            for count in each.alarm_counts
            for state in ("active", "unacknowledged", "holding")
        }
        yield _gauge("alarms", "Devices with an alarm of the plant file.", ["plant", "alarm", "state"], alarms)
        yield _gauge("devices", "Devices in memory.", ["plant", "state"], devices)
        yield _gauge("mode", "1 for the plant's mode.", ["plant", "mode"], modes)
        yield _gauge("candidate_percent", "The candidate's share of devices.", ["plant", "version"], candidates)
        yield _gauge("plant_problems", "A broken plant file, or a version in use that fails it.", ["plant"], problems)
        yield _counter("devices_forgotten", "Devices dropped from memory.", [], {(): self._service.devices.forgotten})

    def _drift(self) -> Iterator[Metric]:
        drifts = {each.plant: drift for each in self._summaries if (drift := self._service.drift.of(each.plant))}
        signals = {
            (plant, drift.version, each.signal): each.score
            for plant, drift in drifts.items()
            for each in drift.signals
            if each.score is not None
        }
        rewards = {
            (plant, drift.version): drift.reward.score
            for plant, drift in drifts.items()
            if drift.reward and drift.reward.score is not None
        }
        yield _gauge("drift_score", "Above 1, unlike the training data.", ["plant", "version", "signal"], signals)
        yield _gauge("reward_drift_score", "Above 1, lower than in the training data.", ["plant", "version"], rewards)

    def _log(self) -> Iterator[Metric]:
        service = self._service
        yield _gauge("spool_up", "1 while records reach the disk.", [], {(): service.recorder.healthy})
        yield _gauge("database_up", "1 while shipping works.", [], {(): "database" not in service.problems.current})
        yield _gauge("backlog", "Decisions of this run not yet in the database.", [], {(): service.database.backlog})
        left = math.inf if service.database.disk.seconds_left is None else service.database.disk.seconds_left
        yield _gauge("disk_left_seconds", "Until the log has no more room, at its recent growth.", [], {(): left})
        yield _counter("records_lost", "Unlogged records that overflowed the buffer.", [], {(): service.recorder.lost})

    def _replicas(self) -> Iterator[Metric]:
        if replica := self._service.replica:
            count = 1 + len(replica.peers.others)
            yield _gauge("memory_up", "1 while Valkey answers.", [], {(): replica.connection.up})
            yield _gauge("replicas", "Replicas that this one hears of, itself included.", [], {(): count})
            yield _gauge("judging", "1 on the replica that judges rollouts.", [], {(): replica.peers.judges})


def _counter(name: str, meaning: str, labels: Sequence[str], samples: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(f"bumpless_{name}", meaning, labels=labels), samples)


def _gauge(name: str, meaning: str, labels: Sequence[str], samples: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"bumpless_{name}", meaning, labels=labels), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Mapping[Any, float]) -> Metric:
    for labels, value in samples.items():
        family.add_metric(labels, value)
    return family


class Health(BaseModel):
    status: str = "ok"


@router.get("/healthz", summary="Alive")
async def alive(request: Request, response: Response, service: TheService) -> Health:
    if challenge := request.headers.get(CHALLENGE_HEADER):
        response.headers[PROOF_HEADER] = proof(service.secret, challenge, request.scope["server"][1])
    return Health()


@router.get("/readyz", summary="Able to decide and record")
async def ready(service: TheService) -> Health:
    """Not while a version that should act cannot. A database that is down does not count: records wait in the spool."""
    check_ready(service, service.catalog.served.values())
    return Health()


def check_ready(service: Service, plants: Iterable[ServedPlant]) -> None:
    if not service.recorder.healthy:
        raise UnavailableError("the spool is failing: the fallback acts, and answers are marked `unlogged`")
    if not all(map(service.rollouts.is_ready, plants)):
        raise UnavailableError("a version in use does not load, or does not fit its plant; `bumpless status` says why")


@router.get("/metrics", summary="Prometheus metrics", dependencies=[VIEW], response_class=PlainTextResponse)
async def metrics(service: TheService) -> Response:
    plants = await asyncio.to_thread(summarize_all, service)
    content = generate_latest(ServiceMetrics(service, plants)) + generate_latest(PROCESS_COLLECTOR)
    return Response(content, media_type=CONTENT_TYPE_LATEST)
