"""Judges a plant's `expect` rules on a version's own proposals, before any guard."""

from bumpless.app.audit.claims import Claim, LimitClaim, TrendClaim
from bumpless.app.audit.findings import Finding
from bumpless.app.audit.proof.linear import UnprovableError
from bumpless.app.audit.proof.prover import Budget, Prover
from bumpless.app.audit.region import Region
from bumpless.app.audit.search import search
from bumpless.arrays import Floats
from bumpless.bundle import Bundle
from bumpless.errors import listed
from bumpless.plant import Expectation, Plant

# In about a nanosecond each, shared equally between a plant's expectations.
SEARCH_WORK = 1e9
PROOF_WORK = 3e9


def judge_expectations(plant: Plant, bundle: Bundle, *, effort: float = 1) -> list[Finding]:
    """`effort` multiplies the work allowed for proofs."""
    proofs = max(1, sum(bool(expectation.then) for expectation in plant.expect))
    return [
        _judge(each.name, _claim(plant, bundle, each), SEARCH_WORK / len(plant.expect), effort * PROOF_WORK / proofs)
        for each in plant.expect
    ]


def _claim(plant: Plant, bundle: Bundle, expectation: Expectation) -> Claim:
    region = Region(plant, bundle, expectation.when)
    if trend := expectation.falls or expectation.rises:
        return TrendClaim(region, trend, rises=expectation.rises is not None)
    return LimitClaim(region, expectation.then)


def _judge(name: str, claim: Claim, search_work: float, proof_work: float) -> Finding:
    point, tried = search(claim, search_work)
    if point is not None:
        return _violated(name, claim, point)
    held = f"held in {tried:,} states"
    if isinstance(claim, TrendClaim):
        return Finding(name=name, verdict="sampled", detail=f"{held}; a trend is only ever sampled")
    try:
        prover, budget = Prover(claim), Budget(proof_work)
        point = prover.counterexample(budget)
    except UnprovableError as cause:
        return Finding(name=name, verdict="sampled", detail=f"{held}; not proved, since {cause}")
    if point is not None:
        return _violated(name, claim, point)
    if guessed := {signal: each for signal, each in claim.region.guessed.items() if signal in prover.signals}:
        ranges = listed((f"{signal} in {low:g}..{high:g}" for signal, (low, high, _) in guessed.items()), most=4)
        return Finding(
            name=name, verdict="sampled", detail=f"holds for {ranges}; a proof needs `min` and `max` declared"
        )
    allowance = max(side.allowance for side in claim.sides)
    within = f", to within {allowance:.2g} at an action's own bound" if allowance else ""
    detail = f"holds over the whole region{within}; boxes examined: {budget.boxes:,}"
    return Finding(name=name, verdict="proved", detail=detail)


def _violated(name: str, claim: Claim, point: Floats) -> Finding:
    counterexample, detail = claim.explain(point)
    return Finding(name=name, verdict="violated", counterexample=counterexample, detail=detail)
