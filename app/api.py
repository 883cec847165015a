"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.routing import Route

from bumpless.app import http
from bumpless.app.access import routes as access
from bumpless.app.act import routes as act
from bumpless.app.act.endpoint import ActEndpoint
from bumpless.app.audit import routes as audit
from bumpless.app.console import routes as console
from bumpless.app.decisions import routes as decisions
from bumpless.app.health import routes as health
from bumpless.app.plants import routes as plants
from bumpless.app.rollout import routes as rollout
from bumpless.app.service import Service

DESCRIPTION = "Learned controllers on real setpoints, behind limits they cannot change."


def create_app(service: Service) -> FastAPI:
    app = FastAPIOffline(title="Bumpless", description=DESCRIPTION, version=version("bumpless"), redoc_url=None)
    app.state.service = service
    app.router.routes.append(Route("/act", ActEndpoint(service), methods=["POST"]))
    for feature in (act, plants, rollout, audit, decisions, access, health, console):
        app.include_router(feature.router)
    app.add_middleware(http.JsonBodies)
    http.answer_errors_as_problems(app)
    _complete_openapi(app)
    return app


def _complete_openapi(app: FastAPI) -> None:
    """Adds what FastAPI cannot see: the bare `/act` endpoint, and that errors are problem documents."""
    generate = app.openapi
    problem = {
        "description": "The cause",
        "content": {http.PROBLEM: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }

    def openapi() -> dict[str, Any]:
        document = generate()
        document["paths"] = {"/act": {"post": act.ACT_OPERATION}, **document["paths"]}
        for path in document["paths"].values():
            for operation in path.values():
                operation["responses"].pop("422", None)
                operation["responses"]["default"] = problem
        for unused in ("HTTPValidationError", "ValidationError"):
            document["components"]["schemas"].pop(unused, None)
        return document

    app.openapi = openapi  # type: ignore[method-assign]
