"""The alert rules and the dashboard, by promtool and against a running service's metrics."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from tests.support.plants import oven
from tests.support.replicas import Valkey
from tests.support.server import clean_environment

FOLDER = Path(__file__).parents[2] / "deploy/monitoring"
RULES = [rule for group in YAML(typ="safe").load(FOLDER / "alerts.yml")["groups"] for rule in group["rules"]]
DASHBOARD = (FOLDER / "grafana/dashboard.json").read_text()

# A sample each minute for half an hour.
HEALTHY = {
    'up{job="bumpless",instance="a"}': "1x30",
    "bumpless_spool_up": "1x30",
    "bumpless_database_up": "1x20 0 0 1x8",  # a restart of the database wakes nobody
    "bumpless_backlog": "900000-20000x30",  # nor does catching up
    "bumpless_disk_left_seconds": "900000x20 9000 9000 900000x8",  # nor does a burst
    "bumpless_records_lost_total": "7x30",
    "bumpless_shed_total": "7x30",
    "bumpless_devices_forgotten_total": "0x30",
    'bumpless_batch_seconds_bucket{le="1"}': "0+100x30",
    'bumpless_batch_seconds_bucket{le="2.5"}': "0+100x30",
    'bumpless_batch_seconds_bucket{le="+Inf"}': "0+100x30",
    "bumpless_memory_up": "1x30",
    'bumpless_judging{instance="a"}': "1x30",
    'bumpless_judging{instance="b"}': "0x30",
    'bumpless_decisions_total{plant="oven",version="v1",source="policy"}': "0+100x30",
    'bumpless_decisions_total{plant="oven",version="v1",source="fallback"}': "0+5x30",
    'bumpless_decisions_total{plant="oven",version="",source="fallback"}': "0+900x30",  # not yet in the rollout
    'bumpless_mode{plant="oven",mode="auto"}': "1x30",
    'bumpless_decisions_total{plant="stopped",version="v2",source="safe"}': "0+100x30",
    'bumpless_mode{plant="stopped",mode="auto"}': "0x30",
    'bumpless_reasons_total{plant="oven",reason="rate_limit"}': "0+9x30",
    'bumpless_devices{plant="oven",state="known"}': "100x30",
    'bumpless_devices{plant="oven",state="silent"}': "3x30",
    'bumpless_devices{plant="oven",state="not_applied"}': "0x25 1x4",
    'bumpless_plant_problems{plant="oven"}': "0x30",
    'bumpless_alarms{plant="oven",alarm="hot",state="active"}': "1x30",  # someone is seeing to it
    'bumpless_alarms{plant="oven",alarm="hot",state="unacknowledged"}': "0x30",
    'bumpless_drift_score{plant="oven",version="v1",signal="t"}': "0.9x30",
}
FAULTS = [
    ("Down", {'up{job="bumpless",instance="a"}': "1x25 0x4"}),
    ("Down", {'up{job="bumpless",instance="a"}': "_x31"}),
    ("SpoolFailing", {"bumpless_spool_up": "1x27 0x2"}),
    ("RecordsLost", {"bumpless_records_lost_total": "7x25 8x4"}),
    ("DatabaseDown", {"bumpless_database_up": "1x20 0x9"}),
    ("DiskFilling", {"bumpless_disk_left_seconds": "90000x30"}),
    ("BacklogGrowing", {"bumpless_backlog": "0+20000x30"}),
    ("Overloaded", {"bumpless_shed_total": "0+1x30"}),
    ("Slow", {'bumpless_batch_seconds_bucket{le="1"}': "0+90x30"}),
    ("ForgettingDevices", {"bumpless_devices_forgotten_total": "0+1x30"}),
    ("SharedMemoryDown", {"bumpless_memory_up": "0x30"}),
    ("NoSingleJudge", {'bumpless_judging{instance="a"}': "0x30"}),
    ("NoSingleJudge", {'bumpless_judging{instance="b"}': "1x30"}),
    ("PolicyStandingAside", {'bumpless_decisions_total{plant="oven",version="v1",source="fallback"}': "0+50x30"}),
    ("PolicyFailing", {'bumpless_reasons_total{plant="oven",reason="policy_error"}': "_x29 1 1"}),
    ("PolicyFailing", {'bumpless_reasons_total{plant="oven",reason="policy_error"}': "1x28 2 2"}),
    ("DevicesSilent", {'bumpless_devices{plant="oven",state="silent"}': "30x30"}),
    ("ActionsNotApplied", {'bumpless_devices{plant="oven",state="not_applied"}': "1x30"}),
    ("Alarm", {'bumpless_alarms{plant="oven",alarm="hot",state="unacknowledged"}': "0x29 1"}),
    ("PlantProblem", {'bumpless_plant_problems{plant="oven"}': "1x30"}),
    ("Drift", {'bumpless_drift_score{plant="oven",version="v1",signal="t"}': "1.1x30"}),
    ("Drift", {'bumpless_reward_drift_score{plant="oven",version="v1"}': "1.1x30"}),
]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def scenario(series, query, alert):
    expected = [{"labels": f'{{alertname="Bumpless{alert}"}}', "value": 1}] if alert else []
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": f"group by (alertname) ({query})", "eval_time": "30m", "exp_samples": expected}],
    }


def test_each_fault_raises_its_alert_alone_and_a_healthy_service_none(tmp_path):
    assert {f"Bumpless{alert}" for alert, _ in FAULTS} == {rule["alert"] for rule in RULES}
    tests = [scenario(HEALTHY | fault, 'ALERTS{alertstate="firing"}', alert) for alert, fault in FAULTS]
    tests.append(scenario(HEALTHY, 'count_over_time(ALERTS{alertstate="firing"}[30m])', None))
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(FOLDER / "alerts.yml")], "tests": tests}))
    run("promtool", "test", "rules", tmp_path / "tests.yml")


def test_one_missed_scrape_raises_no_alert(tmp_path):
    def missing_minute_10(name, values):
        start, step = re.match(r"(\d[\d.]*)([+-]\d+)?", values).groups("0")
        samples = [f"{float(start) + minute * int(step):g}" for minute in range(31)]
        samples[10] = "0" if name.startswith("up{") else "stale"
        return " ".join(samples)

    old_failure = {'bumpless_reasons_total{plant="failed-once",reason="policy_error"}': "3x30"}
    series = {name: missing_minute_10(name, values) for name, values in (HEALTHY | old_failure).items()}
    test = scenario(series, 'count_over_time(ALERTS{alertstate="firing"}[24m])', None)  # once that failure is old
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(FOLDER / "alerts.yml")], "tests": [test]}))
    run("promtool", "test", "rules", tmp_path / "tests.yml")


def test_promtool_takes_the_configuration_the_rules_and_the_dashboards_queries(tmp_path):
    queries = [target["expr"] for panel in json.loads(DASHBOARD)["panels"] for target in panel["targets"]]
    rules = [{"record": f"q{n}", "expr": each.replace("$__rate_interval", "1m")} for n, each in enumerate(queries)]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    run("promtool", "check", "rules", FOLDER / "alerts.yml", tmp_path / "queries.yml")
    run("promtool", "check", "config", "--syntax-only", FOLDER / "prometheus.yml")


@pytest.fixture
def replica(serve, postgres, tmp_path):
    """It has every metric that a lone service has, and more."""
    with Valkey(tmp_path) as valkey:
        server = serve(oven(tmp_path / "oven"), database_url=postgres.new_database(), BUMPLESS_MEMORY_URL=valkey.url)
        yield server
        server.stop()


def test_the_profiles_own_key_reads_every_metric_that_is_named(replica, tmp_path):
    (secrets := tmp_path / "secrets").mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(PATH=path, BUMPLESS_URL=replica.url, BUMPLESS_ADMIN_KEY=replica.key)
    for _ in ("first start", "second start"):
        run("sh", FOLDER / "make-secrets", secrets, env=environment)
    assert [key["role"] for key in replica.get("/keys")["keys"]] == ["admin", "view"]
    assert len((secrets / "grafana-password").read_text()) > 32

    key = (secrets / "prometheus-key").read_text().strip()
    metrics = httpx.get(f"{replica.url}/metrics", headers={"Authorization": f"Bearer {key}"}).text
    run("promtool", "check", "metrics", input=metrics)
    named = set(re.findall(r"bumpless_\w+", DASHBOARD + json.dumps(RULES)))
    assert len(named) > 10
    assert named <= set(re.findall(r"^(?:# TYPE )?(bumpless_\w+)", metrics, re.MULTILINE))
