"""The protocol's JSON messages. Fields and parameters that mean nothing here are passed over, as it asks."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FP16", "FP32", "FP64", "BYTES"
]
Size = Annotated[int, Field(ge=0, le=1 << 40)]
Short = Annotated[str, Field(max_length=256)]


class TensorParameters(BaseModel):
    binary_data_size: Size | None = Field(None, description="The tensor's bytes follow the JSON, in place of `data`.")


class Tensor(BaseModel):
    name: Short
    shape: list[Size] = Field(max_length=2)
    datatype: Datatype
    parameters: TensorParameters | None = None
    data: list[Any] | None = Field(None, description="Flat in row order, or a list for each row.")


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class OutputWanted(BaseModel):
    name: Short
    parameters: OutputParameters | None = None


class RequestParameters(BaseModel):
    binary_data_output: bool = False
    dry_run: bool = Field(False, description="Preview the decisions: nothing is remembered or logged.")


class InferRequest(BaseModel):
    id: Short | None = Field(None, description="Comes back in the answer. Retries go by the input `request_id`.")
    parameters: RequestParameters | None = None
    inputs: list[Tensor] = Field(max_length=32)
    outputs: list[OutputWanted] | None = Field(None, max_length=32, description="By default all.")


class InferResponse(BaseModel):
    model_name: str
    model_version: str | None = Field(None, description="Present if every device has the same version.")
    id: str | None = None
    parameters: dict[str, float] = Field(description="`valid_for_s`")
    outputs: list[Tensor]


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata] = Field(description="Those that every request needs.")
    outputs: list[TensorMetadata]
    parameters: dict[str, list[str]] = Field(description="The columns' names: `signals` and `actions`.")


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class InferenceError(BaseModel):
    error: str
