"""Which of a model's inputs and outputs is what."""

import math
import re
from dataclasses import dataclass, field
from functools import partial

import onnx

from bumpless.bundle.graph import RANDOM_OPERATORS, Flow, all_nodes
from bumpless.bundle.importing.original import Interview, TensorSpec
from bumpless.control.reading import to_number
from bumpless.errors import BumplessError, listed
from bumpless.plant import Plant

ACTION_OPTION, INPUT_OPTION = "--action-output=", "--input="
ACTION_INPUTS = {"previous": "the last action", "fallback": "the fallback's output, which the model corrects"}
# What tells the two ends of a recurrent state apart: `state_ins` and `state_outs`, `h` and `next_h`, `c0` and `cn`.
DIRECTION = re.compile(r"(?<![a-z])(ins?|input|outs?|output|next|new)(?![a-z])|(?<=^[hc])[0n]$|[^a-z0-9]")


@dataclass
class Wiring:
    """An input that is in none of these has no bearing on the action."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    action: str = ""
    state: list[str] = field(default_factory=list)  # these share out the signals, in order
    given: dict[str, str] = field(default_factory=dict)  # for each, which of `ACTION_INPUTS` it is
    memory: dict[str, str] = field(default_factory=dict)  # the output that is each one's next value
    constants: dict[str, float] = field(default_factory=dict)

    @property
    def signals(self) -> int:
        return sum(self.inputs[name].size for name in self.state)

    @property
    def actions(self) -> int:
        return self.outputs[self.action].size

    @property
    def roles(self) -> dict[str, str]:
        """Of each input that is used, in the words of `--input`."""
        numbers = {name: f"{value:g}" for name, value in self.constants.items()}
        return dict.fromkeys(self.state, "state") | self.given | self.memory | numbers


def wire(
    graph: onnx.GraphProto,
    inputs: dict[str, TensorSpec],
    outputs: dict[str, TensorSpec],
    plant: Plant | None,
    interview: Interview,
) -> Wiring:
    for option in interview.answers:
        if option.startswith(INPUT_OPTION) and (name := option[len(INPUT_OPTION) : -1]) not in inputs:
            raise BumplessError(f"the model has no input `{name}`; it has: {listed(inputs)}")
    wiring, flow = Wiring(inputs, outputs), Flow(graph)
    partners = _partners(wiring, interview)
    wiring.action = _choose_action(wiring, graph, flow, set(partners.values()), plant, interview)
    # Memory may lead to further inputs, so this goes on until all behind the action are settled.
    while unsettled := inputs.keys() & flow.behind([wiring.action, *wiring.memory.values()]) - wiring.roles.keys():
        name = min(unsettled, key=list(inputs).index)
        _settle(wiring, name, _evident_role(wiring, name, unsettled, partners, plant, interview), interview)
    wiring.state.sort(key=list(inputs).index)
    _check(wiring, plant)
    return wiring


def _partners(wiring: Wiring, interview: Interview) -> dict[str, str]:
    """By input: the output that is named for it in an option, or else agrees with it in name and in size."""
    partners = {}
    for name, end in wiring.inputs.items():
        stem = DIRECTION.sub("", name.lower())
        alike = [each for each in _same_size(wiring, end) if stem and DIRECTION.sub("", each.lower()) == stem]
        answer = interview.answers.get(f"{INPUT_OPTION}{name}=", alike[0] if len(alike) == 1 else None)
        if answer in wiring.outputs:
            partners[name] = answer
    return partners if len(partners) < len(wiring.inputs) else {}  # one of them is the state


def _same_size(wiring: Wiring, end: TensorSpec) -> list[str]:
    return [name for name, other in wiring.outputs.items() if other.size == end.size]


def _choose_action(
    wiring: Wiring, graph: onnx.GraphProto, flow: Flow, memory: set[str], plant: Plant | None, interview: Interview
) -> str:
    outputs = wiring.outputs
    sampled = {name for node in all_nodes(graph) if node.op_type in RANDOM_OPERATORS for name in node.output}
    likely = list(outputs)
    for fits in (
        lambda name: plant is None or outputs[name].size == len(plant.actions),
        lambda name: name not in memory,
        lambda name: not flow.behind([name]).isdisjoint(wiring.inputs),
        lambda name: flow.behind([name]).isdisjoint(sampled),
        lambda name: name.lower() in ("action", "actions"),
    ):
        likely = list(filter(fits, likely)) or likely
    if not likely:
        raise BumplessError("none of the model's outputs is a tensor")
    if len(likely) == 1 and not interview.has(ACTION_OPTION):
        return likely[0]

    def known(answer: str) -> str:
        if answer not in outputs:
            raise BumplessError(f"the model has no such output; it has: {listed(outputs)}")
        return answer

    choices = {name: f"{outputs[name].size} number(s)" for name in likely}
    return interview.ask(ACTION_OPTION, "Several of the model's outputs could be the action.", choices, known)


def _evident_role(
    wiring: Wiring, name: str, unsettled: set[str], partners: dict[str, str], plant: Plant | None, interview: Interview
) -> str | None:
    if interview.has(f"{INPUT_OPTION}{name}="):
        return None
    if name in partners:
        return partners[name]
    # Beside another input, one that is named as in a bundle is taken at its word.
    named = {each for each in wiring.inputs.keys() & ACTION_INPUTS if wiring.inputs[each].size == wiring.actions}
    if name in named and len(wiring.inputs) > 1:
        return name
    rivals = [each for each in unsettled - partners.keys() if not interview.has(f"{INPUT_OPTION}{each}=")]
    rivals = [each for each in rivals if each not in named] or rivals
    if plant and len(rivals) > 1:
        rivals = [each for each in rivals if wiring.inputs[each].size == len(plant.signals)]
    has_state = wiring.state or "state" in interview.answers.values()
    return "state" if rivals == [name] and not has_state else None


def _settle(wiring: Wiring, name: str, evident: str | None, interview: Interview) -> None:
    if evident:
        return _assign(wiring, name, evident)
    end = wiring.inputs[name]
    choices = {
        "state": "the signals, or the next part of them",
        **(ACTION_INPUTS if end.size == wiring.actions else {}),
        **dict.fromkeys(_same_size(wiring, end), "recurrent: that output's last value, and zeros at first"),
        "NUMBER": "always that number",
    }
    question = f"The model's input `{name}`, of {end.size} number(s), could be several things."
    return interview.ask(f"{INPUT_OPTION}{name}=", question, choices, partial(_assign, wiring, name))


def _assign(wiring: Wiring, name: str, role: str) -> None:
    end = wiring.inputs[name]
    if role == "state":
        wiring.state.append(name)
    elif role in ACTION_INPUTS and end.size == wiring.actions:
        wiring.given[name] = role
    elif role in _same_size(wiring, end):
        wiring.memory[name] = role
    elif math.isfinite(number := to_number(role)):
        wiring.constants[name] = number
    else:
        raise BumplessError(
            f"expected `state`, a number, or `previous`, `fallback` or an output of {end.size} number(s)"
        )


def _check(wiring: Wiring, plant: Plant | None) -> None:
    if not wiring.state:
        raise BumplessError(f"no input that bears on `{wiring.action}` is the state; name one as --input=NAME=state")
    if "fallback" in wiring.given.values() and (plant is None or "hold" in plant.fallback.values()):
        raise BumplessError("the model corrects a fallback, so it needs a plant file with one other than `hold`")
    if plant is None:
        return
    for verb, size, names in (("reads", wiring.signals, plant.signals), ("gives", wiring.actions, plant.actions)):
        if size != len(names):
            raise BumplessError(f"the model {verb} {size} number(s), and the plant has {len(names)}: {listed(names)}")
