"""Simulated ovens that follow their answers, and ask again until they get one."""

import json
import random
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

from tests.support.waiting import eventually

PAUSE_S = 0.1
HALTED = "single-0"  # the device that the operator stops now and then


class Exchange(NamedTuple):
    device: str
    request_id: str
    temperature: float | None
    applied: float | None  # where the request said that the actuator is
    sent: float  # for the first time
    received: float
    answer: dict


class Oven:
    """It overheats at a steady 70%, and its sensor is dead for one reading in fifty.

    Its actuator takes whole steps, and reports its position half a step high.
    """

    def __init__(self, name, seed, tells_applied):
        self.name, self._rng, self._tells_applied = name, random.Random(f"{seed} {name}"), tells_applied
        self._temperature, self._power, self._step = 21.0, 0.0, 0

    def request(self):
        self._step += 1
        reading = None if self._rng.random() < 0.02 else round(self._temperature + self._rng.gauss(0, 0.5), 2)
        body = {"device": self.name, "request_id": str(self._step), "state": {"temperature": reading, "target": 65}}
        body["reward"] = -abs(self._temperature - 65)
        return body | ({"applied": {"power": self._power + 0.5}} if self._tells_applied else {})

    def follow(self, power):
        self._power = round(power)
        self._temperature += 0.1 * (21 + self._power - self._temperature)


class Fleet:
    """Four callers with an oven each, and one that asks for many in a batch. Half of the ovens send `applied`."""

    def __init__(self, server, seed, batch):
        self._server = server
        self.exchanges, self.errors, self.retries = [], [], 0
        self.padding = 0  # bytes added to each single request
        self._pause_s, self._done = PAUSE_S, threading.Event()
        groups = [[Oven(f"single-{n}", seed, n % 2)] for n in range(4)]
        groups.append([Oven(f"batched-{n}", seed, n % 2) for n in range(batch)])
        self._rounds = [0] * len(groups)
        self._callers = [threading.Thread(target=self._call, args=each) for each in enumerate(groups)]
        for caller in self._callers:
            caller.start()

    def stop(self):
        self._done.set()
        for caller in self._callers:
            caller.join()

    def wait_for_answers(self, rounds=2):
        wanted = [count + rounds for count in self._rounds]
        eventually(lambda: all(count >= least for count, least in zip(self._rounds, wanted, strict=True)), 120)

    @contextmanager
    def rushing(self):
        """Without pauses, so that a fault finds requests under way."""
        self._pause_s = 0
        self.wait_for_answers()
        yield
        self._pause_s = PAUSE_S

    def _call(self, number, ovens):
        with closing(HTTPConnection("127.0.0.1", self._server.port, timeout=30)) as connection:
            while not self._done.wait(self._pause_s):
                requests, sent = [oven.request() for oven in ovens], time.time()
                if (answers := self._ask(connection, requests)) is None:
                    return
                received = time.time()
                for oven, request, answer in zip(ovens, requests, answers, strict=True):
                    applied = request.get("applied", {}).get("power")
                    asked = request["request_id"], request["state"]["temperature"], applied
                    self.exchanges.append(Exchange(oven.name, *asked, sent, received, answer))
                    oven.follow(answer["action"]["power"])
                self._rounds[number] += 1

    def _ask(self, connection, requests):
        single = len(requests) == 1
        body = json.dumps(requests[0]) + " " * self.padding if single else json.dumps({"requests": requests})
        headers = {"Authorization": f"Bearer {self._server.key}"}
        while not self._done.is_set():
            try:
                connection.request("POST", "/act" if single else "/act/batch", body.encode(), headers)
                response = connection.getresponse()
                content = response.read()
            except ConnectionRefusedError:
                pass
            except (ConnectionError, HTTPException):
                self.retries += 1
            except TimeoutError:
                self.errors.append("no answer within 30 s")
            else:
                if response.status == 200:
                    return [json.loads(content)] if single else json.loads(content)["decisions"]
                self.errors.append(f"{response.status}: {content.decode()}")
            connection.close()
            time.sleep(PAUSE_S)
        return None
