"""What `GET /audit` asks for, and the job that makes the bytes of its answer in the analysis process."""

from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.request import Label
from bumpless.app.store import Store
from bumpless.app.times import Seconds
from bumpless.app.workers.child import run_in_background
from bumpless.audit.focus import focused
from bumpless.audit.result import Finding
from bumpless.audit.states import Others, Plan, plan_visited
from bumpless.audit.survey import list_decisions, survey
from bumpless.audit.target import FALLBACK, Against, AuditTarget, as_csv
from bumpless.plant import Plant
from bumpless.plant.limits import MAX_SIGNALS


class AuditQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    plant: Label | None = Field(None, description="Needed when several plants are served, unless `version` is given.")
    version: Label | None = Field(
        None, description="Or `fallback`. By default the live one, else the candidate, else the newest."
    )
    against: Label | None = Field(None, description="Another version to compare with, or `fallback`.")
    axis: list[str] = Field(
        [],
        max_length=MAX_SIGNALS,
        description="`SIGNAL:LOW:HIGH:COUNT`, such as `temperature:20:80:61`. The ends or the count may be left out.",
    )
    fix: list[str] = Field([], max_length=MAX_SIGNALS, description="`SIGNAL:VALUE`, such as `target:50` or `mode:eco`.")
    others: Others | None = Field(
        None, description="The signals not named. By default `fixed` at a typical value, or `swept` with no `axis`."
    )
    sample: int | None = Field(None, ge=1, description="This many space-filling states in place of a grid.")
    focus: bool | None = Field(
        None, description="Look mostly where the policy acts. By default, only with no `axis`, `others` or `sample`."
    )
    visited: int | None = Field(None, ge=1, description="The states of this many of the plant's latest decisions.")
    device: Label | None = Field(None, description="With `visited`: of this device alone.")
    since: Seconds | None = Field(None, description="With `visited`: from this time on.")
    until: Seconds | None = Field(None, description="With `visited`: before this time.")
    rows: bool = Field(True, description="`false` leaves `grid` out of the JSON.")
    format: Literal["json", "csv"] = "json"

    @model_validator(mode="after")
    def _one_way_to_choose_states(self) -> Self:
        if self.visited and (self.axis or self.fix or self.others or self.sample or self.focus):
            raise ValueError(
                "`visited` takes states from the log, so it cannot have `axis`, `fix`, `others`, `sample` or `focus`"
            )
        if not self.visited and (self.device, self.since, self.until) != (None, None, None):
            raise ValueError("`device`, `since` and `until` need `visited`")
        return self


class AuditJob(NamedTuple):
    query: AuditQuery
    plant: Plant
    bundle_hash: str | None  # None audits the fallback
    against: str | None  # a bundle's hash, or `fallback`
    plan: Plan | None  # None takes the states from the log
    findings: list[Finding]


def run_audit(job: AuditJob, store: Store, database_url: str) -> bytes:
    run_in_background()
    bundle = store.bundle(job.bundle_hash) if job.bundle_hash else None
    target = AuditTarget(job.plant, bundle, _against(job.against, store))
    plan = focused(target, job.plan) if job.plan else _visited(job.query, job.plant, store, database_url)
    if job.query.format == "csv":
        return as_csv(list_decisions(target, plan)).encode()
    return survey(target, plan, job.findings, rows=job.query.rows).model_dump_json().encode()


def _against(name: str | None, store: Store) -> Against:
    if name is None:
        return None
    return FALLBACK if name == FALLBACK else store.bundle(name)


def _visited(query: AuditQuery, plant: Plant, store: Store, database_url: str) -> Plan:
    from bumpless.app.decisions.queries import visited_states  # keeps SQLAlchemy out of the deciding process

    wanted = Filter(plant=plant.plant, device=query.device, since=query.since, until=query.until)
    return plan_visited(plant, visited_states(database_url, store, plant, wanted, query.visited or 0))
