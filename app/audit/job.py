"""One audit for the service, from the order to the bytes of the answer. Runs in the analysis process."""

from typing import NamedTuple

from bumpless.app.audit.query import AuditQuery
from bumpless.app.store import Store
from bumpless.app.workers.child import use_spare_time_only
from bumpless.audit.focus import focused
from bumpless.audit.result import Finding
from bumpless.audit.states import Plan, plan_visited
from bumpless.audit.survey import list_decisions, survey
from bumpless.audit.target import FALLBACK, Against, AuditTarget, as_csv
from bumpless.plant import Plant


class Order(NamedTuple):
    plant: Plant
    bundle_hash: str | None
    against: str | None  # a bundle's hash, or `fallback`
    query: AuditQuery
    plan: Plan | None  # None takes the states from the log
    findings: list[Finding]


def run(order: Order, store: Store, database_url: str) -> bytes:
    use_spare_time_only()
    bundle = store.bundle(order.bundle_hash) if order.bundle_hash else None
    target = AuditTarget(order.plant, bundle, _against(order.against, store))
    if order.plan:
        plan = focused(target, order.plan)
    else:
        from bumpless.app.audit.visited import visited_states  # keeps SQLAlchemy out of the deciding process

        plan = plan_visited(order.plant, visited_states(database_url, store, order.plant, order.query))
    if order.query.format == "csv":
        return as_csv(list_decisions(target, plan)).encode()
    return survey(target, plan, order.findings, rows=order.query.rows).model_dump_json().encode()


def _against(name: str | None, store: Store) -> Against:
    if name is None:
        return None
    return FALLBACK if name == FALLBACK else store.bundle(name)
