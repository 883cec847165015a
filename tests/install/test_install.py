"""Bumpless as it is installed: outside the checkout, with no torch."""

import json
import re
import shlex
import signal
import subprocess
import sys
import venv
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from tests.support.postgres import Postgres, query
from tests.support.server import clean_environment
from tests.support.waiting import eventually, free_port

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
COMPOSE = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """What the Dockerfile copies and installs, with a folder in place of the image."""
    image = tmp_path_factory.mktemp("image")
    (image / "source").mkdir()
    for name in re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        run("cp", "-RP", ROOT / name, image / "source")
    venv.create(image / "venv", with_pip=True, symlinks=True)
    program, *arguments = shlex.split(re.search(r"^RUN (pip install .*)$", DOCKERFILE, re.MULTILINE)[1])
    run(image / "venv/bin" / program, *arguments, "--no-compile", cwd=image / "source")
    return image


def start(command, log, **options):
    with log.open("w") as output:
        return subprocess.Popen(command, stdout=output, stderr=output, **options)


def test_the_images_own_commands_serve_on_postgres_with_the_password_that_compose_makes(image, request):
    assert not list((image / "venv").glob("lib/*/site-packages/torch"))
    (image / "secrets").mkdir()

    def inside(text):
        return re.sub(r"(?<![\w/])/(source|secrets)", rf"{image}/\1", text).replace("0.0.0.0", "127.0.0.1")

    run(*map(inside, COMPOSE["password"]["entrypoint"]))
    password = Path(inside(COMPOSE["postgres"]["environment"]["POSTGRES_PASSWORD_FILE"])).read_text()
    postgres = Postgres(password)
    request.addfinalizer(postgres.remove)
    query(postgres.url("postgres"), "CREATE DATABASE bumpless")

    url = inside(COMPOSE["bumpless"]["environment"]["BUMPLESS_DATABASE_URL"])
    environment = clean_environment(
        BUMPLESS_DATABASE_URL=url.replace("@postgres/", f"@127.0.0.1:{postgres.port}/"), BUMPLESS_DATA=image / "data"
    )
    *_, health_check, arguments = map(json.loads, re.findall(r"CMD (\[.*\])", DOCKERFILE))
    port, log = free_port(), image / "serve.log"
    command = [image / "venv/bin/bumpless", *map(inside, arguments), "--port", str(port)]
    with start(command, log, env=environment, cwd=image) as service:
        try:
            eventually(lambda: "serving coil, heater, setpoint" in log.read_text(), timeout_s=120)
            run(image / "venv/bin" / health_check[0], *(part.replace("8000", str(port)) for part in health_check[1:]))
            key = json.loads((image / "data/keys.json").read_text())["act"]
            body = {"plant": "heater", "device": "d", "state": [40, 50]}
            httpx.post(f"http://127.0.0.1:{port}/act", json=body, headers={"Authorization": f"Bearer {key}"})
        finally:
            service.terminate()
    assert service.returncode == 0
    assert query(postgres.url("bumpless"), "SELECT device FROM decisions") == [("d",)]


def built_wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)  # by way of the sdist
    return next(folder.glob("*.whl"))


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    return f"git+file://{ROOT}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_demo_prints_a_curl_line_that_works(image, tmp_path, source):
    run(image / "venv/bin/pip", "install", "--force-reinstall", "--no-deps", source(tmp_path))
    log = tmp_path / "demo.log"
    with start(
        [image / "venv/bin/bumpless", "demo", "--port", "0"], log, env=clean_environment(), cwd=tmp_path
    ) as demo:
        try:
            line = eventually(lambda: re.search(r"^ *(curl .*)\n", log.read_text(), re.MULTILINE), timeout_s=120)[1]
            assert json.loads(run("sh", "-c", line))["source"] == "policy"
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0, log.read_text()
