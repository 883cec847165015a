"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.routing import Route

from bumpless.app import health, http
from bumpless.app.access import routes as access
from bumpless.app.access.guard import identify
from bumpless.app.act import routes as act
from bumpless.app.alarms import routes as alarms
from bumpless.app.audit import routes as audit
from bumpless.app.console import routes as console
from bumpless.app.decisions import routes as decisions
from bumpless.app.excite import routes as excite
from bumpless.app.inference import routes as inference
from bumpless.app.inference.protocol import InferenceError
from bumpless.app.plants import routes as plants
from bumpless.app.rollout import routes as rollout
from bumpless.app.scorecard import routes as scorecard
from bumpless.app.service import Service

DESCRIPTION = "Learned controllers on real setpoints, behind limits they cannot change."


def create_app(service: Service) -> FastAPI:
    app = FastAPIOffline(title="Bumpless", description=DESCRIPTION, version=version("bumpless"), redoc_url=None)
    app.state.service = service
    app.router.routes.insert(0, Route("/act", act.act, methods=["POST"]))
    for feature in (inference, act, plants, alarms, excite, rollout, scorecard, audit, decisions, access, health):
        app.include_router(feature.router)
    app.include_router(access.restore_router)
    app.include_router(access.session_router)
    app.include_router(console.router)  # last, since its pages take any name
    app.add_middleware(http.JsonBodies, check_key=identify)
    http.answer_errors_as_problems(app)
    _complete_openapi(app)
    return app


def _complete_openapi(app: FastAPI) -> None:
    """Adds what FastAPI cannot see: the bare `/act` endpoint, bodies that routes read themselves, and the errors."""
    generate = app.openapi
    problem = {http.PROBLEM: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    inference_error = {http.JSON: {"schema": InferenceError.model_json_schema()}}

    def openapi() -> dict[str, Any]:
        document = generate()
        document["paths"] = {"/act": {"post": act.ACT_OPERATION}, **document["paths"]}
        schemas = document["components"]["schemas"]
        for path, operations in document["paths"].items():
            error = inference_error if http.speaks_inference(path) else problem
            for operation in operations.values():
                operation["responses"].pop("422", None)
                operation["responses"]["default"] = {"description": "The cause", "content": error}
                for body in operation.get("requestBody", {}).get("content", {}).values():
                    schemas |= body["schema"].pop("$defs", {})
        for unused in ("HTTPValidationError", "ValidationError"):
            schemas.pop(unused, None)
        return document

    app.openapi = openapi  # type: ignore[method-assign]
