"""Servers from other implementations than the connector's, each in a process that can be hung or killed.

Each holds an oven's tags and no logic. `put` sets a tag, and `on_write` hears of what a client wrote.
"""

import json
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import paho.mqtt.client as paho

from tests.support.modbus import Request, build_server, setting
from tests.support.waiting import eventually, free_port

SERVERS = Path(__file__).with_name("servers")


class Peer:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.on_write = lambda name, value: None
        self._sending, self._is_hung = threading.Lock(), False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def device(self, **changes):
        """Its section of connect.yaml."""
        temperature, target, output, command, remote, heartbeat = self.tags
        mapped = {"read": {"temperature": temperature, "target": target}, "applied": {"power": output}}
        mapped |= {"write": {"power": command}, "remote": remote, "heartbeat": heartbeat, "timeout_s": 0.5}
        section = {"at": self.at.format(self.port), **mapped, **changes}
        return {key: value for key, value in section.items() if value is not None}

    def start(self):
        command, ready = list(map(str, self.command())), threading.Event()
        self.process = process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._listening = threading.Thread(target=self._listen, args=(process.stdout, ready))
        self._listening.start()
        eventually(lambda: ready.is_set() or process.poll() is not None, timeout_s=120)
        assert ready.is_set()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._listening.join()
        with self._sending, suppress(OSError):
            self.process.stdin.close()

    def hang(self):
        self._is_hung = True
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        """With the present values. From a backlog it would serve old ones as new, which no client could tell."""
        self._is_hung = False
        time.sleep(0.2)
        self.process.send_signal(signal.SIGCONT)

    def send(self, line):
        with self._sending, suppress(OSError, ValueError):  # it is down
            if not self._is_hung:
                print(line, file=self.process.stdin, flush=True)

    def put(self, name, value):
        self.send(f"{name} {float(value)}")

    def hear(self, line):
        match line.split():
            case ["command" | "heartbeat" | "small" as name, value]:
                self.on_write(name, float(value))

    def _listen(self, lines, ready):
        with lines:
            for line in lines:
                ready.set() if line == "ready\n" else self.hear(line)


class Libmodbus(Peer):
    at = "modbus://127.0.0.1:{}/1"
    tags = (
        {"address": "holding:0", "type": "float32"},
        {"address": "holding:2", "type": "int16", "scale": 0.1},
        {"address": "holding:4", "type": "float32"},
        {"address": "holding:10", "type": "float32"},
        "coil:0",
        "holding:20",
    )

    def command(self):
        self.requests = []
        return [build_server(self.folder), self.port]

    def put(self, name, value):
        if name == "remote":
            self.send(f"1 c 0 {int(value)}")
        elif name == "target":
            self.send(setting(1, 2, "h", round(value * 10)))
        else:
            self.send(setting(1, {"temperature": 0, "output": 4, "command": 10}[name], "f", value))

    def hear(self, line):
        self.requests.append(request := Request.parse(line))
        if request.written and (request.unit, request.address) in ((1, 10), (1, 20)):
            name, code = ("command", ">f") if request.address == 10 else ("heartbeat", ">H")
            self.on_write(name, *struct.unpack(code, request.written))


class NodeOpcua(Peer):
    at = "opc.tcp://127.0.0.1:{}"
    tags = tuple(
        f"nsu=urn:oven;s={name}" for name in ("temperature", "target", "output", "command", "remote", "heartbeat")
    )

    def command(self):
        return ["node", SERVERS / "opcua.js", self.port, self.folder]


class RustyBacnet(Peer):
    """A relinquished command is heard as NaN."""

    at = "bacnet://127.0.0.1:{}/7"
    tags = ("analog-input:1", "AI:2", "analogInput,3", "analog-output:1", "binary-input:1", "analog-value:1")

    def command(self):
        return [sys.executable, SERVERS / "bacnet.py", self.port]


class Mosquitto(Peer):
    """`more` is further configuration, such as listeners."""

    at = "mqtt://127.0.0.1:{}"
    tags = ("oven/temperature", "oven/target#value", "oven/output", "oven/set#power", "oven/remote", "oven/heartbeat")
    more, client = "", None

    def start(self):
        settings = self.folder / "mosquitto.conf"
        plain = f"listener {self.port} 127.0.0.1\nallow_anonymous true"
        settings.write_text(
            f"user root\nlog_dest none\nper_listener_settings true\nset_tcp_nodelay true\n{plain}\n{self.more}"
        )
        self.process = subprocess.Popen([shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", settings])
        eventually(self._is_listening)
        self.messages, subscribed = [], threading.Event()
        self.client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe([("oven/set", 1), ("oven/heartbeat", 1)])
        client.on_subscribe, client.on_message = lambda *_: subscribed.set(), self._receive
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        assert subscribed.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.disconnect()
        self.client.loop_stop()

    def put(self, name, value):
        if name != "command":
            payload = {"target": json.dumps({"value": value}), "remote": "ON" if value else "OFF"}.get(name, value)
            self.client.publish(f"oven/{name}", payload)

    def _receive(self, client, _, message):
        self.messages.append(message)
        value = json.loads(message.payload)
        self.on_write(*(("command", value["power"]) if message.topic == "oven/set" else ("heartbeat", value)))

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
