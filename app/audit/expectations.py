"""Judges a plant's `expect` rules on a version's own proposals, before any guard."""

from bumpless.app.audit.claims import Claim, LimitClaim, TrendClaim
from bumpless.app.audit.findings import Finding
from bumpless.app.audit.region import Region
from bumpless.app.audit.search import search
from bumpless.bundle import Bundle
from bumpless.plant import Expectation, Plant


def judge_expectations(plant: Plant, bundle: Bundle) -> list[Finding]:
    return [_judge(expectation.name, _claim(plant, bundle, expectation)) for expectation in plant.expect]


def _claim(plant: Plant, bundle: Bundle, expectation: Expectation) -> Claim:
    region = Region(plant, bundle, expectation.when)
    if trend := expectation.falls or expectation.rises:
        return TrendClaim(region, trend, rises=expectation.rises is not None)
    return LimitClaim(region, expectation.then)


def _judge(name: str, claim: Claim) -> Finding:
    point, tried = search(claim)
    if point is not None:
        counterexample, detail = claim.explain(point)
        return Finding(name=name, verdict="violated", counterexample=counterexample, detail=detail)
    return Finding(name=name, verdict="sampled", detail=f"held in {tried:,} states")
