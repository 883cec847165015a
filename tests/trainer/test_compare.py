import json
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from bumpless.cli import main
from bumpless.trainer.compare.plan import variants
from bumpless.trainer.compare.running import RunResult
from bumpless.trainer.compare.summary import ComparisonSummary
from bumpless.trainer.td3.loop import Learner
from tests.trainer.toys import QUICK, train

ENV = "tests.trainer.toys:make_counter"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(json.dumps({"env": ENV, **QUICK}))


def compare(*options):
    return CliRunner().invoke(main, ["compare", "a.yaml", "--seeds", "2", *options], catch_exceptions=False)


def test_runs_side_by_side_equal_a_run_alone_and_a_failure_costs_only_itself():
    result = compare("--vary", "lr=0.001,1e30", "--jobs", "2", "--json")
    report = json.loads(result.stdout)
    sound, diverged = report["configs"]
    assert result.exit_code == 3
    assert (diverged["mean"], "diverged" in diverged["runs"][0]["error"]) == (None, True)
    assert [run["seed"] for run in sound["runs"]] == [0, 1]

    alone = json.loads(train("--json", env=ENV, seed=1).stdout)["scores"]["policy"]["mean_return"]
    assert sound["runs"][0]["score"] != sound["runs"][1]["score"] == alone
    assert Path(report["report"]).read_text().count("plotly-graph-div") == 3


def test_a_stopped_comparison_goes_on_where_it_was(monkeypatch):
    steps, step = [], Learner.step

    def counted(learner, **options):
        steps.append(learner.config.seed)
        if len(steps) == 100:
            signal.raise_signal(signal.SIGTERM)
        step(learner, **options)

    monkeypatch.setattr(Learner, "step", counted)
    assert "--out runs/comparison-1 --resume" in compare("--jobs", "1").stderr
    again = "--jobs", "1", "--out", "runs/comparison-1", "--resume"
    assert "compares other configs" in compare(*again, "--set", "gamma=0.5").stderr
    plan = Path("runs/comparison-1/plan.json")
    assert '"spread": null,' in plan.read_text()
    plan.write_text(plan.read_text().replace('"spread": null,', ""))  # as a release without that key wrote it
    assert "2 of 2" in compare(*again).stdout
    assert steps == [0] * 60 + [1] * 60


def test_mean_spread_and_interval_are_over_the_seeds_that_finished():
    results = [RunResult(label="a", seed=seed, score=score) for seed, score in enumerate([1, 2, 6])]
    [arm] = ComparisonSummary(["a"], [*results, RunResult(label="a", seed=3, error="diverged")]).as_data()
    assert (arm["mean"], arm["spread"]) == (3, pytest.approx(7**0.5))
    reach = 4.3027 * (7 / 3) ** 0.5  # Student's t with 2 degrees of freedom
    assert arm["interval"] == pytest.approx((3 - reach, 3 + reach), abs=1e-3)


def test_every_combination_of_the_varied_keys_is_tried():
    configs = variants([Path("a.yaml")], ["gamma=0.5"], ["algo=td3,ddpg", "hidden_sizes=[4],[8,8]"], seeds=3)
    assert [(each.algo, each.hidden_sizes, each.gamma) for each in configs.values()] == [
        (algo, sizes, 0.5) for algo in ("td3", "ddpg") for sizes in ([4], [8, 8])
    ]
    assert list(configs)[-1] == "algo=ddpg hidden_sizes=[8, 8]"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--vary", "gamma"], "expected KEY=VALUE,VALUE"),
        (["--vary", "gamma=0.5,2"], "gamma: Input should be less"),
        (["--vary", "seed=1,2"], "use --seeds"),
        (["--vary", "env=Counter-v0,CartPole-v1"], "needs continuous actions"),
        (["a.yaml"], "given twice"),
        (["--seeds", "1001"], "at most 1,000"),
        (["--out", "."], "is not empty"),
        (["--resume"], "needs --out"),
    ],
)
def test_what_is_wrong_is_found_before_any_run(options, message):
    result = compare(*options)
    assert (result.exit_code, message in result.stderr) == (1, True)
    assert not Path("runs").exists()
