"""One connector, many Modbus devices with a connection each: the time from a device's read to its command.

    python -m benchmarks.connect [--devices 1000] [--period 1] [--seconds 70]

The times are taken in the servers (libmodbus, on this machine), from the first request of a cycle to the write.
"""

import argparse
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from tests.support.modbus import Request, build_server, setting
from tests.support.plants import OVEN, oven
from tests.support.server import BUMPLESS, Server, clean_environment
from tests.support.waiting import eventually, free_port

UNITS = 250  # of one server
WARM_UP_PERIODS = 8
READ_COILS, COMMAND = 1, 10
TAGS = """\
    read:
      temperature: {address: "holding:0", type: float32}
      target: {address: "holding:2", type: int16, scale: 0.1}
    applied: {power: {address: "holding:4", type: float32}}
    write: {power: {address: "holding:10", type: float32}}
    remote: "coil:0"
    heartbeat: "holding:20"
"""


def start_server(stack, folder, port):
    with (folder / f"{port}.requests").open("w") as log:
        server = subprocess.Popen([build_server(folder), str(port)], stdin=subprocess.PIPE, stdout=log, text=True)
    stack.enter_context(server)  # it ends with its input
    for unit in range(UNITS):
        readings = setting(unit, 0, "f", 49 + unit / UNITS), setting(unit, 2, "h", 500), setting(unit, 4, "f", 41)
        print(f"{unit} c 0 1", *readings, sep="\n", file=server.stdin, flush=True)


def delays(log, start, end):
    """A cycle's first request reads `remote`, and so does the one just before the write."""
    reads = {}
    for request in map(Request.parse, log.read_text().splitlines()[1:]):
        if request.function == READ_COILS:
            reads[request.unit] = [*reads.get(request.unit, [])[-1:], request.time]
        elif request.written and request.address == COMMAND and start <= request.time < end:
            yield request.time - reads[request.unit][0]


def main(devices, period, seconds):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, ports = Path(scratch), [free_port() for _ in range(0, devices, UNITS)]
        service = Server(oven(folder / "oven", OVEN.replace("period_s: 10", f"period_s: {period}")), folder / "data")
        stack.callback(service.start().stop)
        service.promote("oven-v1")
        for port in ports:
            start_server(stack, folder, port)
        first, *others = (f"modbus://127.0.0.1:{ports[each // UNITS]}/{each % UNITS}" for each in range(devices))
        lines = "".join(f'  d{number}: {{<<: *first, at: "{at}"}}\n' for number, at in enumerate(others, 1))
        (path := folder / "connect.yaml").write_text(
            f"plant: oven\ndevices:\n  d0: &first\n    at: {first}\n{TAGS}{lines}"
        )

        with (output := folder / "connect.log").open("w") as log:
            environment = clean_environment(BUMPLESS_URL=service.url, BUMPLESS_KEY=service.key)
            connector = psutil.Popen([*BUMPLESS, "connect", path], env=environment, stderr=log)
        try:
            eventually(lambda: "driven" in output.read_text(), timeout_s=120)
            time.sleep(WARM_UP_PERIODS * period)
            start, cpu_s = time.monotonic(), sum(connector.cpu_times()[:2])
            time.sleep(seconds)
            end, cpu_s = time.monotonic(), sum(connector.cpu_times()[:2]) - cpu_s
            peak_kb = Path(f"/proc/{connector.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        finally:
            connector.terminate()
            connector.wait()
        taken = np.array([each for port in ports for each in delays(folder / f"{port}.requests", start, end)])
        if not taken.size:
            raise SystemExit(f"no command was written:\n{output.read_text()[-2000:]}")
        median, p99, longest = 1000 * np.percentile(taken, [50, 99, 100])
        due = devices * (end - start) / period
        print(f"{devices} devices every {period:g} s: {len(taken)} commands, of {due:.0f} due")
        print(f"read to write: median {median:.0f} ms, p99 {p99:.0f} ms, longest {longest:.0f} ms")
        print(f"connector: {1000 * cpu_s / due:.2f} ms of CPU a cycle, {int(peak_kb) * 1024 / 1e6:.0f} MB at its peak")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--period", type=float, default=1.0)
    parser.add_argument("--seconds", type=float, default=70, help="over a minute, to take in a refresh of the limits")
    main(**vars(parser.parse_args()))
