"""A little of `benchmarks.bad_input`, on a service whose processes each have a cap on their memory."""

import random
from collections import Counter

import pytest

from tests.support.bad_input import fuzzing, openapi, oversized


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory, postgres):
    plant, url = fuzzing.write_policies(tmp_path_factory.mktemp("spoilt")), postgres.new_database()
    server = serve_for_module(plant, "--caller-clock", database_url=url, command=oversized.CAPPED)
    server.promote("oven-v1")
    return server


def test_oversized_input_is_refused_with_its_cause(server):
    for name, send, words in oversized.cases(server):
        assert words in send(), name
    assert server.act("d", [40, 50])["source"] == "policy"


@pytest.mark.parametrize("parser", fuzzing.PARSERS)
def test_spoilt_input_is_taken_or_refused(server, parser):
    rng = random.Random(0)
    statuses = Counter(parser(server, rng) // 100 for _ in range(int(150 * fuzzing.PARSERS[parser])))
    assert statuses.keys() == {2, 4}


def test_all_that_was_taken_is_stored_and_can_be_read_and_replayed(server):
    server.act("d", [40, 50])
    server.drain()
    stored, replay = server.get("/decisions", limit=10_000)["decisions"], server.get("/log/replay")
    assert (replay["replayed"], replay["different"], replay["failed"]) == (len(stored), 0, 0)


def test_every_operation_answers_as_the_openapi_document_says(server):
    statuses = openapi.try_every_operation(server, examples=4, seed=0)
    assert statuses[200] > statuses.total() / 4
