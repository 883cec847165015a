import json
import os
import pty
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node as node

from bumpless.bundle import load_bundle
from bumpless.bundle.importing import importer
from bumpless.plant import load_plant
from tests.support.plants import OVEN, linear_model, onnx_model, write_plant
from tests.support.server import BUMPLESS

REAL = Path(__file__).parents[3] / "shared/data/onnx"
STATES = np.array([[40.0, 50], [50, 50], [62, 50]])
ONE = {"x": [1, 2]}, {"y": [1, 1]}
PROPORTIONAL = {"w": [[-3], [3]], "b": [40]}


def actions(folder, states=STATES, previous=0.0):
    actor = load_bundle(folder / "imported").actor
    return actor.run(states, np.full((len(states), 1), previous))[0].ravel().tolist()


def integers(name, value):
    return node("Constant", [], [name], value=numpy_helper.from_array(np.array(value, np.int64)))


def changed(model, change):
    change(model := onnx.ModelProto.FromString(model))
    return model.SerializeToString()


def to_float64(model):
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.elem_type = TensorProto.DOUBLE
    for weights in model.graph.initializer:
        weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights).astype(float), weights.name))


def to_oldest_format(model):
    model.ir_version, model.opset_import[0].version = 3, 7
    for each in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims))


def into_function(model):
    (gemm,) = model.graph.node
    model.functions.append(onnx.helper.make_function("own", "Net", gemm.input, gemm.output, [gemm], model.opset_import))
    gemm.domain, gemm.op_type = "own", "Net"
    model.opset_import.append(onnx.helper.make_opsetid("own", 1))


def after(*nodes, shapes=ONE):
    """The proportional controller, on what `nodes` make of `x`."""
    return onnx_model(
        [*nodes, node("MatMul", ["z", "w"], ["state"]), node("Add", ["state", "b"], ["y"])], *shapes, **PROPORTIONAL
    )


def unit_policy():
    """tanh of a tenth of the error."""
    return onnx_model([node("MatMul", ["x", "w"], ["sum"]), node("Tanh", ["sum"], ["y"])], *ONE, w=[[-0.1], [0.1]])


SAME = {
    "as it should be": (linear_model([-3, 3], 40), True),
    "other names and a batch of one": (linear_model([-3, 3], 40, "obs", "u", batch=1), True),
    "float64": (changed(linear_model([-3, 3], 40), to_float64), True),
    "opset 7, weights as inputs": (changed(linear_model([-3, 3], 40), to_oldest_format), True),
    "a function": (changed(linear_model([-3, 3], 40), into_function), True),
    "no batch axis": (after(node("Identity", ["x"], ["z"]), shapes=({"x": [2]}, {"y": [1]})), True),
    "a time axis": (after(node("Identity", ["x"], ["z"]), shapes=({"x": [1, 1, 2]}, {"y": [1, 1, 1]})), True),
    "the 1 written into a Reshape": (after(integers("s", [1, -1]), node("Reshape", ["x", "s"], ["z"])), True),
    "rows that would mix": (after(node("ReduceMax", ["x"], ["z"], axes=[0])), False),
}


@pytest.mark.parametrize(("model", "batched"), SAME.values(), ids=SAME)
def test_an_imported_model_gives_its_own_actions(import_model, tmp_path, model, batched):
    assert "It has no monitor" in import_model(model).output
    assert actions(tmp_path) == [70, 40, 4]
    assert load_bundle(tmp_path / "imported").manifest.training["batched"] == batched


def test_sampling_and_other_outputs_are_cut_away(import_model, tmp_path):
    nodes = [
        node("Gemm", ["x", "w", "b"], ["mean"]),
        node("RandomNormalLike", ["mean"], ["noise"]),
        node("Add", ["mean", "noise"], ["sampled"]),
        node("Neg", ["mask"], ["logits"]),
    ]
    model = onnx_model(
        nodes, {"mask": [1, 2], "x": [1, 2]}, {"sampled": [1, 1], "logits": [1, 2], "mean": [1, 1]}, **PROPORTIONAL
    )
    assert "mask=(unused), x=state" in import_model(model).output
    assert actions(tmp_path) == [70, 40, 4]
    assert "samples at random" in import_model(model, "--action-output=sampled", version="other").output


def test_each_open_question_names_its_option_until_all_are_answered(import_model, tmp_path):
    nodes = [
        node("Concat", ["hot", "goal", "last", "gain"], ["all"], axis=1),
        node("MatMul", ["all", "w"], ["u"]),
        node("Neg", ["u"], ["value"]),
    ]
    inputs = dict.fromkeys(("hot", "goal", "last", "gain"), (1, 1))
    model, options = onnx_model(nodes, inputs, {"u": [1, 1], "value": [1, 1]}, w=[[-3], [3], [0.5], [10]]), []
    for answer in ("action-output=u", "input=hot=state", "input=goal=state", "input=last=previous", "input=gain=4"):
        refusal = import_model(model, *options)
        assert (refusal.exit_code, f"--{answer.replace('4', 'NUMBER')}" in refusal.output) == (1, True), refusal.output
        options.append(f"--{answer}")
    assert import_model(model, *options).exit_code == 0
    assert actions(tmp_path, previous=20) == [80, 50, 14]


def test_recurrent_state_becomes_the_devices_memory(import_model, tmp_path):
    rng, hidden = np.random.default_rng(0), (2, 1, 3)  # two directions stand in for two layers
    nodes = [
        integers("shape", [1, 1, 2]),
        node("Reshape", ["x", "shape"], ["sequence"]),
        node(
            "LSTM",
            ["sequence", "W", "R", "", "", "h0", "c0"],
            ["Y", "hn", "cn"],
            hidden_size=3,
            direction="bidirectional",
        ),
        node("Transpose", ["hn"], ["by_device"], perm=[1, 0, 2]),
        node("Flatten", ["by_device"], ["features"]),
        node("Gemm", ["features", "w", "b"], ["y"]),
    ]
    weights = {"W": rng.normal(0, 0.02, (2, 12, 2)), "R": rng.normal(size=(2, 12, 3)), "w": rng.normal(0, 20, (6, 1))}
    ends = {"x": [1, 2], "h0": hidden, "c0": hidden}, {"y": [1, 1], "cn": hidden, "hn": hidden}
    model = onnx_model(nodes, *ends, **weights, b=[50])
    report = import_model(model).output
    assert "x=state, h0=hn, c0=cn" in report
    assert "all devices at once" in report

    actor, session = load_bundle(tmp_path / "imported").actor, onnxruntime.InferenceSession(model)
    memory, h, c, seen = None, np.zeros(hidden, np.float32), np.zeros(hidden, np.float32), set()
    for _ in range(3):
        ours, memory = actor.run(STATES, np.zeros((3, 1)), memory=memory)
        theirs, c, h = session.run(None, {"x": STATES[2:].astype(np.float32), "h0": h, "c0": c})
        assert ours[2] == pytest.approx(theirs[0], abs=1e-3)
        seen.add(round(ours[2, 0], 1))
    assert len(seen) == 3


def test_actions_that_may_be_meant_for_minus_one_to_one_are_never_guessed_at(import_model, tmp_path):
    assert "--action-range=-1..1" in import_model(unit_policy()).output
    assert "--statistics=none" in import_model(unit_policy(), "--action-range=-1..1").output
    assert not (tmp_path / "imported").exists()
    import_model(unit_policy(), "--action-range", "-1..1", "--statistics=none")
    assert actions(tmp_path) == pytest.approx(50 + 50 * np.tanh([1, 0, -1.2]), abs=1e-3)


def test_at_a_terminal_it_asks_until_an_answer_will_do(tmp_path):
    (tmp_path / "model.onnx").write_bytes(unit_policy())
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"percent\nplant\n")
    command = [*BUMPLESS, "import", "model.onnx", "--version", "imported", "--out", "."]
    done = subprocess.run(
        command, cwd=write_plant(tmp_path), stdin=terminal, capture_output=True, text=True, timeout=120
    )
    os.close(keyboard), os.close(terminal)
    assert "expected `plant`, or a range" in done.stdout, done.stderr
    assert actions(tmp_path) == pytest.approx(np.tanh([1, 0, -1.2]), abs=1e-5)


@pytest.mark.parametrize("kind", ["json", "npz"])
def test_statistics_go_inside_the_graph(import_model, tmp_path, kind):
    (tmp_path / "s.json").write_text(json.dumps({"mean": [50, 45], "std": [2, 5], "clip": 4}))
    np.savez(tmp_path / "s.npz", mean=[[50, 45]], var=[3, 24], epsilon=1, clip=4, count=99)
    import_model(linear_model([-0.1, 0.2], 0.25), "--statistics", tmp_path / f"s.{kind}", "--action-range=0..1")
    assert actions(tmp_path) == pytest.approx([85, 45, 5], abs=1e-3)  # the first and the last are clipped at 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mean": [1, 2]}', "either `std` or `var`"),
        ('{"mean": [1, 2], "std": 1, "clip_obs": 5}', "`clip_obs` is none of"),
        ('{"mean": [1, 2, 3], "std": 1}', "for 3 signals"),
        ('{"mean": [1, 2], "std": [1, 2, 3]}', "`std` has 3 numbers"),
        ('{"mean": [1, 2], "var": [1, 0]}', "signal 1 needs"),
        ('{"mean": [null, 2], "std": 1}', "signal 0 needs"),
        ('{"mean": {"a": 1}, "std": 1}', "no statistics that can be read"),
        ("mean,std", "no statistics that can be read"),
    ],
)
def test_statistics_that_will_not_do_are_refused(import_model, tmp_path, text, message):
    (tmp_path / "s.json").write_text(text)
    assert message in import_model(unit_policy(), "--statistics", tmp_path / "s.json").output


def test_a_graph_that_differs_from_the_original_is_not_written(import_model, tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "wrap", lambda *_: linear_model([-3, 3], 41))
    assert "differ from the original by 0.01" in import_model(linear_model([-3, 3], 40)).output
    assert not (tmp_path / "imported").exists()


def test_a_table_of_normal_operation_gives_a_monitor(import_model, tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{target:.2f};{target + rng.normal():.2f}".replace(".", ",") for target in rng.uniform(30, 60, 1000)]
    (tmp_path / "normal.csv").write_text("\n".join(["Oven 3", "", "Target;Temperature", *rows, "45;-9999"]))
    result = import_model(linear_model([-3, 3], 40), "--normal", tmp_path / "normal.csv")
    assert "1 of `temperature`, such as -9999" in result.output
    monitor = load_bundle(tmp_path / "imported").monitor
    usual, strange = monitor.score(
        np.array([[45.0, 45], [30, 60]]), np.zeros((2, monitor.memory_size), np.float32)
    ).score
    assert usual < 1 < strange
    assert (tmp_path / "imported/reference.json").exists()
    assert monitor.response is None


def test_a_table_with_actions_gives_a_response_check_and_its_idle_rows_are_left_out(import_model, tmp_path):
    rng, temperature, rows = np.random.default_rng(0), 45.0, ["temperature,target,power"]
    for power in rng.uniform(20, 80, 40).repeat(25):
        rows.append(f"{temperature},{rng.uniform(40, 60)},{power}")
        temperature += 0.1 * (20 + power / 2 - temperature) + rng.normal(0, 0.05)
    rows[500:500] = ["5,20,0"] * 300
    (tmp_path / "normal.csv").write_text("\n".join(rows))
    plant = OVEN + "active_when: {target: {above: 30}}\n"
    assert import_model(linear_model([-3, 3], 40), "--normal", tmp_path / "normal.csv", plant=plant).exit_code == 0
    bundle = load_bundle(tmp_path / "imported")
    assert bundle.monitor.response.judged == ("temperature",)
    assert bundle.reference.low[0] > 20


def test_a_log_written_newest_first_gives_the_same_monitor_and_reference(import_model, tmp_path):
    rng, temperature, rows = np.random.default_rng(0), 40.0, []
    for step, power in enumerate(rng.uniform(0, 100, 400)):
        rows.append(f"{10 * step},{temperature:.2f},{rng.uniform(40, 50):.2f},{power:.1f}")
        temperature += 0.1 * (20 + power / 2 - temperature)
    for version, lines in (("forwards", rows), ("backwards", rows[::-1])):
        (log := tmp_path / f"{version}.csv").write_text("\n".join(["time,temperature,target,power", *lines]))
        assert import_model(linear_model([-3, 3], 40), "--normal", log, version=version).exit_code == 0
    for name in ("monitor.json", "reference.json"):
        assert (tmp_path / "backwards" / name).read_bytes() == (tmp_path / "forwards" / name).read_bytes()


def test_values_marked_bad_give_the_same_monitor_as_gaps(import_model, tmp_path):
    rows = [f"{one:.2f},{other:.2f},Good" for one, other in np.random.default_rng(0).normal(45, 1, (400, 2))]
    for version, row in (("marked", "20,45,Bad"), ("gaps", ",45,Good")):
        lines = ["temperature,target,temperature_quality", *rows[:200], *[row] * 5, *rows[200:]]
        (log := tmp_path / f"{version}.csv").write_text("\n".join(lines))
        assert import_model(linear_model([-3, 3], 40), "--normal", log, version=version).exit_code == 0
    assert (tmp_path / "marked/monitor.json").read_bytes() == (tmp_path / "gaps/monitor.json").read_bytes()


def test_a_log_that_mixes_devices_row_by_row_is_refused(import_model, tmp_path):
    rows = [f"oven-{row % 2},{20 + 40 * (row % 2) + row / 100},50" for row in range(400)]
    (log := tmp_path / "normal.csv").write_text("\n".join(["device,temperature,target", *rows]))
    assert "mixes several of 'device'" in import_model(linear_model([-3, 3], 40), "--normal", log).stderr


def test_an_empty_table_is_refused_and_not_taken_for_none(import_model, tmp_path):
    (tmp_path / "normal.csv").write_text("target,temperature\n")
    assert import_model(linear_model([-3, 3], 40), "--normal", tmp_path / "normal.csv").exit_code == 1


@pytest.mark.skipif(not REAL.exists(), reason="needs the public data sets")
@pytest.mark.parametrize(
    ("path", "extra"),
    [("mujoco_playground/go1_policy.onnx", {}), ("godot_rl/FlyBy.onnx", {"state_ins": np.zeros(1, np.float32)})],
)
def test_a_published_policy_gets_a_draft_and_then_the_plants_units(import_model, tmp_path, path, extra):
    assert "all devices at once" in import_model(REAL / path, version="robot-v1", plant=None).output
    draft, session = load_plant(tmp_path / "plant.yaml"), onnxruntime.InferenceSession(REAL / path)
    states = np.random.default_rng(1).normal(size=(50, len(draft.signals))).astype(np.float32)
    theirs = np.vstack([session.run(None, {"obs": state[None], **extra})[0] for state in states])
    assert draft.plant == "robot"
    assert load_bundle(tmp_path / "robot-v1").actor.run(states, theirs)[0] == pytest.approx(theirs, abs=1e-4)

    degrees = draft.model_dump(include={"plant", "period_s"}) | {
        "state": {name: {} for name in draft.signals},
        "action": {name: {"min": -10, "max": 30, "safe": 0} for name in draft.actions},
        "fallback": dict.fromkeys(draft.actions, "hold"),
    }
    assert "--action-range" in import_model(REAL / path, plant=json.dumps(degrees)).output
    import_model(REAL / path, "--action-range=-1..1", plant=json.dumps(degrees))
    ours = load_bundle(tmp_path / "imported").actor.run(states, theirs)[0]
    assert ours == pytest.approx(10 + 20 * theirs.clip(-1, 1), abs=2e-3)


def test_a_draft_replaces_no_plant_file_and_hides_none(import_model, tmp_path):
    write_plant(tmp_path / "oven")
    assert "holds a folder for each plant" in import_model(linear_model([-3, 3], 40), plant=None).output
    write_plant(tmp_path)
    import_model(linear_model([-3, 3], 40), plant=None)
    assert ((tmp_path / "plant.yaml").read_text(), load_bundle(tmp_path / "imported").plant) == (OVEN, "oven")


REFUSED = {
    "no model": (b"\x80\x04pickled", [], "not an ONNX file"),
    "width": (linear_model([1, 2, 3], 0), [], "reads 3 number(s), and the plant has 2: temperature, target"),
    "overflow": (linear_model([3e38, 3e38], 0), [], "not finite"),
    "name": (linear_model([1, 2], 0), ["--version=a/b"], "cannot name a version"),
    "unknown input": (unit_policy(), ["--input=obs=state"], "no input `obs`; it has: x"),
    "unknown role": (unit_policy(), ["--input=x=obs"], "--input=x=obs: expected `state`"),
    "no state": (unit_policy(), ["--input=x=0"], "name one as --input=NAME=state"),
    "unknown output": (unit_policy(), ["--action-output=u"], "no such output; it has: y"),
    "range": (unit_policy(), ["--action-range=1..-1"], "a range such as -1..1"),
}


@pytest.mark.parametrize(("model", "options", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_imported_is_refused_and_leaves_nothing_behind(import_model, tmp_path, model, options, message):
    result = import_model(model, *options)
    assert result.exit_code == 1
    assert message in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "plant.yaml"]


def test_what_torch_exports_by_default(import_model, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    network = torch.nn.Sequential(*layers).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (torch.zeros(1, 2),), tmp_path / "actor.onnx")

    result = import_model(tmp_path / "actor.onnx", "--action-range", "plant", "--statistics", "none")
    assert result.exit_code == 0, result.output
    (tmp_path / "actor.onnx.data").unlink()
    assert actions(tmp_path) == pytest.approx(network(torch.tensor(STATES).float()).ravel().tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("location", "length", "cause"),
    [
        ("weights", 8, None),
        ("./weights", None, None),
        ("gone", 8, "no such file beside it"),
        ("../weights", 8, "no such file beside it"),
        ("{outside}", 8, "no such file beside it"),
        ("link", 8, "no such file beside it"),
        ("weights", 12, "shorter than the model says"),
        ("weights", -1, "does not say where"),
    ],
)
def test_weights_are_read_from_beside_the_model_alone(import_model, tmp_path, location, length, cause):
    (folder := tmp_path / "export").mkdir()
    model = onnx.ModelProto.FromString(linear_model([-3, 3], 40))
    weights = model.graph.initializer[0]
    for each in (folder, tmp_path):
        (each / "weights").write_bytes(weights.raw_data)
    (folder / "link").symlink_to(tmp_path / "weights")
    onnx.external_data_helper.set_external_data(weights, location.format(outside=tmp_path / "weights"), length=length)
    weights.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())

    result = import_model(folder / "model.onnx", "--statistics", "none")
    if cause:
        assert (result.exit_code, cause in result.output) == (1, True), result.output
    else:
        assert actions(tmp_path) == [70, 40, 4]


def correction(name):
    """A tenth of the error on top of the input `name`, less half of the last action."""
    nodes = [
        node("MatMul", ["x", "w"], ["error"]),
        node("Mul", ["previous", "half"], ["drag"]),
        node("Sum", ["error", "drag", name], ["y"]),
    ]
    return onnx_model(
        nodes, {"x": [1, 2], "previous": [1, 1], name: [1, 1]}, {"y": [1, 1]}, w=[[-0.1], [0.1]], half=[-0.5]
    )


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("fallback", ["--action-range", "plant"], 30 + 1 - 10),
        ("base", ["--action-range", "plant", "--input", "base=fallback"], 30 + 1 - 10),
        ("fallback", ["--action-range", "-2..2"], 50 + 25 * (-0.8 + 1 + 0.6)),
    ],
)
def test_a_correction_is_given_the_fallback(import_model, tmp_path, name, options, expected):
    result = import_model(correction(name), "--statistics", "none", *options)
    assert "a correction on top of the fallback" in result.output
    actor = load_bundle(tmp_path / "imported").actor
    assert actor.run(STATES[:1], np.array([[20.0]]), fallback=np.array([[30.0]]))[0].item() == pytest.approx(expected)


def test_a_correction_needs_a_fallback_to_correct(import_model):
    result = import_model(correction("fallback"), plant=None)
    assert (result.exit_code, "needs a plant file" in result.output) == (1, True)
