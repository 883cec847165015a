"""Decides every state of a plan and says what came of it."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from bumpless.app.audit.findings import Finding
from bumpless.app.audit.listing import as_grid
from bumpless.app.audit.plan import Plan, most_listed
from bumpless.app.audit.ranges import signal_range
from bumpless.app.audit.result import Audit, Grid
from bumpless.app.audit.slopes import Slopes
from bumpless.app.audit.states import state_chunks
from bumpless.app.audit.subject import FALLBACK, Decided, Subject
from bumpless.app.audit.tally import Tally
from bumpless.app.audit.worst import WorstStates
from bumpless.errors import TooLargeError, listed

THREADS = 2
MAX_WORK = 5e12  # states times the bytes of the models: about half a minute


def survey(subject: Subject, plan: Plan, findings: list[Finding], *, rows: bool = True) -> Audit:
    """With `rows`, every decision is listed, unless there are too many."""
    plant, notes = subject.plant, list(_notes(subject, plan))
    if rows and plan.count > most_listed(plant):
        rows = False
        notes.append(f"The states are summarized but not listed: at most {most_listed(plant):,} can be.")

    tally, slopes, worst, chunks = Tally(subject), Slopes(subject, plan), WorstStates(subject), []
    for decided in _decide_all(subject, plan):
        for observer in (tally, slopes, worst):
            observer.add(decided)
        if rows:
            chunks.append(decided)
    if slopes.probed < plan.count:
        notes.append(f"Slopes are measured from {slopes.probed:,} of the states, chosen at random.")

    return Audit(
        plant=plant.plant,
        version=subject.bundle.version if subject.bundle else None,
        against=subject.against_name,
        count=plan.count,
        layout=plan.layout,
        notes=notes,
        summary=tally.summary(slopes.steepest(), worst.found()),
        expect=findings,
        grid=as_grid(plant, chunks) if rows else None,
    )


def list_decisions(subject: Subject, plan: Plan) -> Grid:
    """The rows alone, with no summary."""
    return as_grid(subject.plant, list(_decide_all(subject, plan)))


def _decide_all(subject: Subject, plan: Plan) -> Iterator[Decided]:
    model_bytes = sum(len(each.actor.model) for each in subject.bundles)
    if plan.count * model_bytes > MAX_WORK:
        raise TooLargeError(f"a model of this size can be audited in at most {int(MAX_WORK / model_bytes):,} states")
    # ONNX Runtime and NumPy let go of the interpreter while they work. Only a few chunks are ever held.
    under_way: deque[Future[Decided]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for states in state_chunks(subject.plant, plan, subject.rows_at_once):
            under_way.append(pool.submit(subject.decide, states))
            if len(under_way) > THREADS:
                yield under_way.popleft().result()
        yield from (future.result() for future in under_way)


def _notes(subject: Subject, plan: Plan) -> Iterator[str]:
    plant, bundle = subject.plant, subject.bundle
    yield "Each state is decided as a device's first: no rate limit applies, and a fallback starts afresh."
    if bundle is None:
        yield "The plant has no version, so the proposals are the fallback's."
    elif bundle.monitor is None:
        yield f"`{bundle.version}` has no monitor, so states outside its training data cannot be marked."
    for each in subject.bundles:
        if each.actor.memory_size:
            yield f"`{each.version}` has memory. It is empty in every state here; after a history it may act otherwise."
        if "previous" in each.actor.inputs:
            yield f"`{each.version}` reads its previous action, which is taken to be `safe`."
    if bundle and (unread := [name for name in plant.signals if name not in bundle.signals]):
        yield f"`{bundle.version}` does not read {listed(unread)}."
    if external := [name for name in plant.actions if plant.fallback[name] == "external"]:
        whose = "The comparison is with" if subject.against == FALLBACK else "Where the fallback acts, this shows"
        yield f"The fallback of {listed(external)} is external and has no value here. {whose} `safe`."
    if guessed := [axis.signal for axis in plan.layout.axes if signal_range(plant, None, axis.signal).guessed]:
        yield f"The plant file leaves the range of {listed(guessed)} open, so readings may lie beyond the axes."
