"""Judges a plant's `expect` rules on a version's own proposals, or for a correction on the whole action."""

from bumpless.arrays import Floats
from bumpless.audit.claims import Claim, Proposer, Region, TrendClaim, claim_of, search
from bumpless.audit.proof.network import UnprovableError
from bumpless.audit.proof.prover import Budget, Prover
from bumpless.audit.result import Finding
from bumpless.audit.words import named_by, rule_in_words
from bumpless.bundle import Bundle
from bumpless.errors import listed
from bumpless.plant import Expectation, Plant
from bumpless.plant.schema import Pid

# In about a nanosecond each, shared equally between a plant's expectations.
SEARCH_WORK = 1e9
PROOF_WORK = 3e9
WRONG_WAY = 0.02  # of an action's range: no network is quite monotonic
FEWEST_STATES, MOST_STATES = 2048, 32_768  # in one search


def judge_expectations(plant: Plant, bundle: Bundle, *, effort: float = 1) -> list[Finding]:
    """A finding for each of `rules_for`. `effort` multiplies the work allowed for proofs."""
    plant = plant.model_copy(update={"expect": rules_for(plant, bundle)})
    proofs = max(1, sum(bool(expectation.then) for expectation in plant.expect))
    policy, work = Proposer.of(plant, bundle), effort * PROOF_WORK / proofs
    claims = [(rule, claim_of(rule, plant, policy)) for rule in plant.expect]
    return [_described(_judge(rule.name, claim, bundle, work), rule, claim.region) for rule, claim in claims]


def rules_for(plant: Plant, bundle: Bundle) -> list[Expectation]:
    return trained_rules(plant) if bundle.manifest.knows_direction else plant.expect


def trained_rules(plant: Plant) -> list[Expectation]:
    """What training teaches, and what a bundle that it wrote must keep. The plant's own rule of a name prevails."""
    own = {rule.name for rule in plant.expect}
    return [*plant.expect, *(rule for rule in direction_rules(plant) if rule.name not in own)]


def direction_rules(plant: Plant) -> list[Expectation]:
    """For each PID fallback, that the action answers its measurement the way that the PID does."""
    rules = []
    for name, action in plant.action.items():
        if isinstance(fallback := plant.fallback[name], Pid):
            gains = fallback.pid
            trend = {"action": name, "with": gains.measure, "tolerance": WRONG_WAY * (action.max - action.min)}
            way = "falls" if gains.kp + gains.ki > 0 else "rises"
            rules.append(Expectation.model_validate({"name": f"{name} {way} as its PID does"[:128], way: trend}))
    return rules


def _described(finding: Finding, rule: Expectation, region: Region) -> Finding:
    """Adds the rule, and what the verdict on a correction takes its base to be."""
    plant, terms = region.plant, []
    corrected = region.base.actions if region.base and not region.is_idle else []
    if any(isinstance(plant.fallback[name], Pid) for name in corrected):
        terms.append("with the PID at its bias")
    if finding.verdict != "violated" and any(name in plant.external for name in corrected):
        terms.append("for every `baseline`" if finding.verdict == "proved" else "with any `baseline`")
    detail = f"{finding.detail} ({' and '.join(terms)})" if terms else finding.detail
    return finding.model_copy(update={"detail": detail, "rule": rule_in_words(rule), "leading": named_by(rule)})


def _judge(name: str, claim: Claim, bundle: Bundle, proof_work: float) -> Finding:
    if claim.region.is_idle:
        return Finding(name=name, verdict="proved", detail="the plant is idle wherever this applies, so no policy acts")
    work_per_state = 50 * len(claim.region.low) + len(bundle.actor.model) / 200
    states = SEARCH_WORK / len(claim.region.plant.expect) / work_per_state
    point, tried = search(claim, int(min(max(states, FEWEST_STATES), MOST_STATES)))
    if point is not None:
        return _violated(name, claim, point)
    held = f"held in {tried:,} states"
    if isinstance(claim, TrendClaim):
        return Finding(name=name, verdict="sampled", detail=f"{held}; a trend is only ever sampled")
    try:
        prover, budget = Prover(claim, bundle), Budget(proof_work)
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
    how = f"boxes examined: {budget.boxes:,}" if budget.boxes else "no correction of the size allowed can break it"
    detail = f"holds over the whole region{within}; {how}"
    return Finding(name=name, verdict="proved", detail=detail)


def _violated(name: str, claim: Claim, point: Floats) -> Finding:
    counterexample, detail = claim.explain(point)
    return Finding(name=name, verdict="violated", counterexample=counterexample, detail=detail)
