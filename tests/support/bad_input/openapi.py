"""Schemathesis on the service's own OpenAPI document."""

from collections import Counter

import hypothesis
import schemathesis
from hypothesis import strategies
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]

schemathesis.serializer.alias("application/zip", "application/octet-stream")


def try_every_operation(server, examples, seed):
    """Counts the statuses. Made-up names seldom get past a 404, so half of the cases name what is really there."""
    real = {"plant": "oven", "version": "oven-v2", "id": server.act("a", [40, 50])["id"]}
    statuses = Counter()
    config = schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}})
    for found in schemathesis.openapi.from_dict(server.get("/openapi.json"), config=config).get_all_operations():
        cases = strategies.one_of(
            [found.ok().as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
        )

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=examples,
            deadline=None,
            database=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(cases, strategies.booleans())
        def attempt(case, with_real_names):
            for parameters in (case.path_parameters, case.query, case.body):
                if with_real_names and isinstance(parameters, dict):
                    parameters.update({name: real[name] for name in real.keys() & parameters.keys()})
            response = case.call(timeout=60, base_url=server.url, headers={"Authorization": f"Bearer {server.key}"})
            statuses[response.status_code] += 1
            case.validate_response(response, checks=CHECKS)

        attempt()
    return statuses
