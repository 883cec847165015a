"""The protocol's routes. A version in the path must exist, and changes nothing: the rollout assigns versions."""

from fastapi import APIRouter, Request, Response

from bumpless.app import health
from bumpless.app.access.guard import ACT, ScopedActor, TheService
from bumpless.app.act.parsing import parse_each
from bumpless.app.http import INFERENCE, json_body
from bumpless.app.inference.endpoint import Inference
from bumpless.app.inference.protocol import (
    OUTPUTS,
    InferRequest,
    InferResponse,
    ModelMetadata,
    ServerMetadata,
    TensorMetadata,
    output_shape,
)
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.service import Service
from bumpless.errors import BumplessError, NotFoundError

MODEL, VERSION = "/models/{plant}", "/models/{plant}/versions/{version}"
EXAMPLE = {
    "inputs": [
        {"name": "state", "shape": [1, 2], "datatype": "FP64", "data": [41.2, 50]},
        {"name": "device", "shape": [1], "datatype": "BYTES", "data": ["lab-3"]},
    ]
}
INFER_BODY = json_body(InferRequest.model_json_schema(ref_template="#/components/schemas/{model}"), EXAMPLE)
INFER = {"dependencies": [ACT], "response_model": InferResponse, "openapi_extra": INFER_BODY}

router = APIRouter(prefix=INFERENCE, tags=["open inference protocol"])


@router.get("", summary="Describe the server")
async def describe_server(request: Request, _: ScopedActor) -> ServerMetadata:
    return ServerMetadata(name="bumpless", version=request.app.version, extensions=["binary_tensor_data"])


@router.get("/health/live", summary="Alive")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready", summary="Able to decide and record")
async def server_ready(service: TheService) -> dict[str, bool]:
    await health.ready(service)
    return {"ready": True}


@router.get(MODEL, summary="Describe a plant as a model", dependencies=[ACT])
async def describe_model(plant: str, service: TheService) -> ModelMetadata:
    limits = service.catalog.get(plant).plant
    outputs = [
        TensorMetadata(name=name, datatype=output.datatype, shape=output_shape(name, -1, len(limits.actions)))
        for name, output in OUTPUTS.items()
    ]
    return ModelMetadata(
        name=plant,
        versions=[version.name for version in service.versions.by_name.values() if version.plant == plant],
        platform="bumpless",
        inputs=[
            TensorMetadata(
                name="state", datatype="BYTES" if limits.categories else "FP64", shape=[-1, len(limits.signals)]
            ),
            TensorMetadata(name="device", datatype="BYTES", shape=[-1]),
        ],
        outputs=outputs,
        parameters={"signals": list(limits.signals), "actions": list(limits.actions)},
    )


@router.get(f"{MODEL}/ready", summary="Whether a plant is served", dependencies=[ACT])
async def model_ready(plant: str, service: TheService) -> dict[str, str | bool]:
    """With no version promoted it is ready too: the fallback acts."""
    health.check_ready(service, [service.catalog.get(plant)])
    return {"name": plant, "ready": True}


@router.post(f"{MODEL}/infer", summary="Decide for the devices in a tensor", **INFER)  # type: ignore[arg-type]
async def infer(plant: str, request: Request, service: TheService) -> Response:
    """Each row is decided and logged as a request to `/act` is."""
    async with service.admission.body_of(request) as body:
        served, requests = service.catalog.get(plant), []
        inference = Inference(served, service.settings.caller_clock, dict(request.scope["headers"]), body)
        with service.admission.room_for(inference.count):
            for number, each in enumerate(await parse_each(inference.parse_row, inference.rows)):
                if isinstance(each, BumplessError):
                    raise type(each)(f"row {number}: {each}")
                requests.append(each)
            content, headers = inference.reply(await service.batcher.ask(requests))
    return Response(content, headers=dict(headers))


@router.get(VERSION, summary="The same, naming a version", dependencies=[ACT])
async def describe_version(plant: str, version: str, service: TheService) -> ModelMetadata:
    return await describe_model(_plant_with(service, plant, version).name, service)


@router.get(f"{VERSION}/ready", summary="The same, naming a version", dependencies=[ACT])
async def version_ready(plant: str, version: str, service: TheService) -> dict[str, str | bool]:
    await service.rollouts.check_version(_plant_with(service, plant, version), version)
    health.check_ready(service, [])
    return {"name": plant, "ready": True}


@router.post(f"{VERSION}/infer", summary="The same, naming a version", **INFER)  # type: ignore[arg-type]
async def infer_by_version(plant: str, version: str, request: Request, service: TheService) -> Response:
    """The rollout still decides which version each device gets, and the output `version` says which that was."""
    return await infer(_plant_with(service, plant, version).name, request, service)


def _plant_with(service: Service, plant: str, version: str) -> ServedPlant:
    served, found = service.catalog.get(plant), service.versions.by_name.get(version)
    if found is None or found.plant != plant:
        raise NotFoundError(
            f"`{plant}` has no version `{version}`; leave the version out, since the rollout chooses it"
        )
    return served
