"""New versions for the story, made from a shipped one with no training."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bumpless.bundle import archive, open_bundle, write_bundle
from bumpless.plant import Plant


def with_offsets(original: Path, plant: Plant, version: str, offsets: Mapping[str, float]) -> bytes:
    """A zipped bundle whose policy reads some signals as higher than they are, up to the end of their range."""
    files = archive.read_files(original)
    bundle, model = open_bundle(files), onnx.load_from_string(files[archive.ACTOR])
    graph = model.graph
    for node in graph.node:
        node.input[:] = ["misread" if name == "state" else name for name in node.input]
    constants = {
        "offsets": [offsets.get(name, 0.0) for name in plant.signals],
        "highest": [signal.range[1] for signal in plant.state.values()],
    }
    graph.initializer.extend(
        numpy_helper.from_array(np.array(row, np.float32), name) for name, row in constants.items()
    )
    graph.node.insert(0, helper.make_node("Add", ["state", "offsets"], ["shifted"]))
    graph.node.insert(1, helper.make_node("Min", ["shifted", "highest"], ["misread"]))

    examples = np.array([example.state for example in bundle.manifest.examples])
    about = {"training": {"made_from": bundle.version, "offsets": dict(offsets)}}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, version)
        write_bundle(folder, plant, model.SerializeToString(), bundle.monitor, examples, about, bundle.reference)
        return archive.zip_files(archive.read_files(folder))
