import io
import json
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from bumpless.bundle import archive, load_bundle, open_bundle
from bumpless.errors import BumplessError
from tests.support.plants import linear_model, onnx_model, oven, write_version, zipped

SHAPES = {"state": ["n", 2]}, {"action": ["n", 1]}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    return oven(tmp_path_factory.mktemp("oven"))


@pytest.fixture
def files(plant):
    return archive.read_files(plant / "oven-v1")


def with_manifest(files, /, **changes):
    return files | {"manifest.json": json.dumps(json.loads(files["manifest.json"]) | changes).encode()}


def with_model(files, model):
    return with_manifest(files | {"actor.onnx": model}, files={"actor.onnx": archive.sha256(model)})


def zip_of(entries, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as file:
        for name, content in entries.items():
            file.writestr(name, content)
    return buffer.getvalue()


def test_a_bundle_loads_from_its_folder_and_from_a_zip_as_a_file_manager_makes_it(plant, files, tmp_path):
    entries = {f"oven-v1/{name}": content for name, content in files.items()} | {"__MACOSX/oven-v1/._actor.onnx": b""}
    (tmp_path / "bundle.zip").write_bytes(zip_of(entries))
    for path in (plant / "oven-v1", tmp_path / "bundle.zip"):
        assert load_bundle(path).actor.run(np.array([[40.0, 50]]), np.zeros((1, 1)))[0].tolist() == [[70]]
    assert zipped(tmp_path / "bundle.zip") == zipped(plant / "oven-v1")


def test_a_version_is_never_overwritten(plant):
    with pytest.raises(BumplessError, match="a version never changes"):
        write_version(plant, "oven-v1", linear_model([0, 0], 1))


def external_weights():
    model = onnx.ModelProto.FromString(linear_model([-3, 3], 40))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    return model.SerializeToString()


def batch_mean():
    nodes = [
        helper.make_node("Gemm", ["state", "w", "b"], ["own"]),
        helper.make_node("ReduceMean", ["own"], ["action"], axes=[0]),
    ]
    return onnx_model(nodes, *SHAPES, w=[[-3], [3]], b=[40])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda files: files | {"actor.onnx": linear_model([0, 0], 1)}, "actor.onnx does not match its hash"),
        (lambda files: files | {"monitor.json": b"{}"}, "monitor.json does not match its hash"),
        (lambda files: {"actor.onnx": files["actor.onnx"]}, "has no manifest.json"),
        (lambda files: files | {"manifest.json": b"{"}, "manifest.json: Invalid JSON"),
        (lambda files: with_manifest(files, format=3), "it has format 3"),
        (lambda files: with_manifest(files, version="../up"), "manifest.json: version"),
        (lambda files: with_manifest(files, signals=["a"]), "each example needs 1 signals"),
        (
            lambda files: with_manifest(
                files, files=json.loads(files["manifest.json"])["files"] | {"monitor.json": "0"}
            ),
            "no monitor",
        ),
        (lambda files: with_model(files, b"not a model"), "not an ONNX file"),
        (lambda files: with_model(files, linear_model([-3, 3], 41)), "does not repeat its examples"),
        (lambda files: with_model(files, linear_model([-3, 3], 40, state="obs")), "it must take `state`"),
        (lambda files: with_model(files, linear_model([-3, 3], 40, action="y")), "lacks the output action"),
        (lambda files: with_model(files, linear_model([-3, 3], 40, batch=1)), "fails when run"),
        (lambda files: with_model(files, batch_mean()), "`action` has the shape"),
        (lambda files: with_model(files, external_weights()), "keeps weights in another file"),
        (
            lambda files: with_model(
                files, onnx_model([helper.make_node("RandomNormalLike", ["state"], ["action"])], *SHAPES)
            ),
            "at random",
        ),
        (
            lambda files: with_model(
                files, onnx_model([helper.make_node("Op", ["state"], ["action"], domain="x")], *SHAPES)
            ),
            "unknown domain",
        ),
    ],
)
def test_a_spoilt_bundle_is_refused_with_the_cause(files, spoil, message):
    with pytest.raises(BumplessError, match=message):
        open_bundle(spoil(files))


def test_a_zip_that_would_unpack_too_large_or_holds_two_bundles_is_refused(files):
    with pytest.raises(BumplessError, match="larger than 128 MB"):
        archive.unzip(zip_of({"actor.onnx": bytes(129 << 20)}))
    with pytest.raises(BumplessError, match="more than one bundle"):
        archive.unzip(zip_of({"a/actor.onnx": b"", "b/actor.onnx": b""}))
    with pytest.raises(BumplessError, match="stored or deflated"):
        archive.unzip(zip_of(files, zipfile.ZIP_BZIP2))


@given(st.data())
def test_a_damaged_zip_is_refused_or_gives_the_same_files(plant, data):
    files = archive.read_files(plant / "oven-v1")
    content = bytearray(zip_of(files))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        bundle = open_bundle(archive.unzip(bytes(content)))
    except BumplessError:
        return
    assert bundle.actor.model == files["actor.onnx"]
