"""The tutorial's last step: the shipped coil behind a simulated PLC, driven by a connector that is as on Windows."""

import re
import signal
import subprocess
import sys

from tests.connect.loop import Connector, wait
from tests.support.plants import write_plant
from tests.support.server import BUMPLESS, clean_environment

SPEED = "240"
# Our own modules see Windows, and nothing may import NumPy, uvloop or the service.
LIKE_WINDOWS = """
import asyncio, runpy, sys, types
runpy.run_path(sys.argv.pop(1))
sys.modules.update(dict.fromkeys(["numpy", "uvloop", "fastapi", "bumpless.app"]))
import bumpless.connect.connector, bumpless.files
bumpless.connect.connector.sys = bumpless.files.sys = types.SimpleNamespace(platform="win32")
del asyncio.SelectorEventLoop.add_signal_handler
from bumpless.cli import main
main()
"""


def test_the_loop_is_closed_and_handed_back(serve, shipped_policies, tmp_path, request):
    coil, output = shipped_policies / "coil", tmp_path / "plc.log"
    service = serve(write_plant(tmp_path / "coil", (coil / "plant.yaml").read_text()), "--caller-clock")
    with output.open("w") as log:
        plc = subprocess.Popen([*BUMPLESS, "plc", "--port", "0", "--speed", SPEED], stdout=log, env=clean_environment())

    def minutes():
        return re.findall(r"fan (\w+) +supply +(\S+) +target (\S+) +valve +(\S+) % +by (.+)\n", output.read_text())

    try:
        port = wait(lambda: re.search(r"127.0.0.1:(\d+)", output.read_text()))[1]
        (path := tmp_path / "connect.yaml").write_text((coil / "connect.yaml").read_text().replace("5020", port))
        shims = request.config.rootpath / "tests/install/like_windows.py"
        with Connector(
            service, path, "--speed", SPEED, command=[sys.executable, "-c", LIKE_WINDOWS, shims]
        ) as connector:

            def is_on_target():
                fan, supply, target, _, driver = minutes()[-1]
                return (fan, driver) == ("on", "Bumpless") and abs(float(supply) - float(target)) < 1.5

            wait(lambda: minutes() and is_on_target())
            assert connector.end(signal.SIGINT) == 0
        wait(lambda: minutes()[-1][-1] == "the PLC")
    finally:
        plc.send_signal(signal.SIGINT)
        assert plc.wait(60) == 0
    decisions = service.get("/decisions", device="ahu-1")["decisions"]
    assert any((each["state"]["fan"], each["source"]) == ("on", "fallback") for each in decisions)


def test_the_demo_drives_its_coil_over_modbus(tmp_path):
    with (output := tmp_path / "demo.log").open("w") as log:
        command = [*BUMPLESS, "demo", "--port", "0", "--connect", "modbus"]
        demo = subprocess.Popen(command, stdout=log, stderr=log, env=clean_environment(TMPDIR=tmp_path))
    try:
        wait(lambda: demo.poll() is not None or "ahu-1 is driven over Modbus TCP" in output.read_text())
        assert demo.poll() is None, output.read_text()
    finally:
        demo.terminate()
        assert demo.wait(60) == 0
    assert "Traceback" not in output.read_text()
