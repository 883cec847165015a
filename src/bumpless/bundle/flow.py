"""Which of a graph's values are computed from which."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import onnx


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {each.name for each in graph.initializer}  # old exporters list these as inputs too
    return [each for each in graph.input if each.name not in weights]


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from all_graphs(body)


def all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for each in all_graphs(graph) for node in each.node]


class Flow:
    """Follows values into loops and branches, and through no operator of `ending_at`. The nodes' order is no matter."""

    def __init__(self, graph: onnx.GraphProto, ending_at: Collection[str] = ()) -> None:
        self._sources: defaultdict[str, set[str]] = defaultdict(set)
        for node in all_nodes(graph):
            if node.op_type in ending_at:
                continue
            results = [end.name for body in bodies(node) for end in body.output]
            whole = f"\0{len(self._sources)}"  # stands for the node, so that the links are as many as its ends
            self._sources[whole] = {*node.input, *results}
            for name in node.output:
                self._sources[name].add(whole)
            for body in bodies(node):
                self._enter(node, body, whole)
        self._sources.pop("", None)  # the name of an end that is left out

    def behind(self, names: Iterable[str]) -> set[str]:
        """These values, and all that they are computed from."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self._sources.get(name, ())
        return found

    def _enter(self, node: onnx.NodeProto, body: onnx.GraphProto, whole: str) -> None:
        if node.op_type != "Loop":
            for end in body.input:
                self._sources[end.name].add(whole)
            return
        # Each carried value starts as an input and comes round as an output. The round's number comes from nowhere.
        for position, end in enumerate(body.input[1:]):
            self._sources[end.name].update(node.input[position + 1 : position + 2])
            self._sources[end.name].update(each.name for each in body.output[position : position + 1])
