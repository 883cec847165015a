"""`connect.yaml`, as it is written. What an address means is left to its driver."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import SplitResult, urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, field_validator, model_validator

from bumpless.plant.limits import Category, Name, Number, Positive, Slug
from bumpless.yamlfile import ContradictionError, Section

# The driver for each scheme.
PROTOCOLS = {"modbus": "modbus", "opc.tcp": "opcua", "mqtt": "mqtt", "mqtts": "mqtt", "bacnet": "bacnet"}


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _byte_order(value: Any) -> Any:
    return "ABCD" if _lower(value) == "big" else str(value).strip().upper()


DataType = Literal[
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"
]


class TagConfig(Section):
    """The value is what the device holds, times `scale`, plus `offset`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    address: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4096)]
    type: Annotated[DataType | None, BeforeValidator(_lower)] = None
    scale: Number = 1.0
    offset: Number = 0.0
    values: dict[Category, Category] | None = None  # what each code stands for
    order: Annotated[Literal["ABCD", "CDAB", "BADC", "DCBA"], BeforeValidator(_byte_order)] = "ABCD"
    max_age_s: Positive | None = None
    retained: bool = False

    @model_validator(mode="before")
    @classmethod
    def _address_alone(cls, written: Any) -> Any:
        if written is None:
            raise ValueError("needs an address")
        return written if isinstance(written, dict) else {"address": written}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if abs(self.scale) < 1e-30:
            raise ContradictionError("must not be 0", "scale")
        if self.values and (self.scale, self.offset) != (1, 0):
            raise ContradictionError("a tag with `values` has no `scale` or `offset`", "values")
        if self.retained and self.max_age_s:
            raise ContradictionError("a retained value stands at any age", "max_age_s")
        return self


class DeviceConfig(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    at: Annotated[str, StringConstraints(strip_whitespace=True)]
    read: dict[Name, TagConfig] = Field(min_length=1)
    applied: dict[Name, TagConfig] = Field(default_factory=dict)
    baseline: dict[Name, TagConfig] = Field(default_factory=dict)
    write: dict[Name, TagConfig] = Field(default_factory=dict)
    remote: TagConfig | None = None
    heartbeat: TagConfig | None = None
    group: Name | None = None
    refresh: bool = True  # an unchanged command is written again
    timeout_s: Positive | None = None

    user: str | None = None
    password_env: str | None = None
    certificate: Path | None = None
    private_key: Path | None = None
    trust: Path | None = None
    security: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"] = "Basic256Sha256"
    priority: Annotated[int, Field(ge=7, le=16)] = 10  # BACnet keeps those above for safety and equipment

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, written: Any) -> Any:
        if isinstance(written, dict) and "password" in written:
            raise ContradictionError("keep it out of this file: name its variable in `password_env`", "password")
        for key in ("remote", "heartbeat"):  # a blank must not pass for "there is none"
            if isinstance(written, dict) and key in written and written[key] is None:
                raise ContradictionError("needs an address", key)
        return written

    @field_validator("applied", "baseline", "write", mode="before")
    @classmethod
    def _all_commented_out(cls, tags: Any) -> Any:
        return {} if tags is None else tags

    @field_validator("at")
    @classmethod
    def _is_an_address(cls, at: str) -> str:
        if "@" in at:
            raise ValueError("takes no user or password: use `user` and `password_env`")
        url = urlsplit(at)
        if url.scheme not in PROTOCOLS or not url.hostname:
            raise ValueError(f"expected one of {', '.join(f'{scheme}://HOST' for scheme in PROTOCOLS)}")
        if url.port == 0 or url.query or url.fragment:
            raise ValueError("expected a host, and at most a port and a path")
        return at

    @model_validator(mode="after")
    def _credentials_are_whole(self) -> Self:
        if self.password_env and not self.user:
            raise ContradictionError("needs `user`", "password_env")
        if self.password_env and not self.password:  # not quoted, in case it is the password itself
            raise ContradictionError("the environment has no variable of this name", "password_env")
        if bool(self.certificate) != bool(self.private_key):
            raise ValueError("`certificate` and `private_key` go together")
        return self

    @property
    def url(self) -> SplitResult:
        return urlsplit(self.at)

    @property
    def password(self) -> str | None:
        return os.getenv(self.password_env) if self.password_env else None


class ConnectFile(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    plant: Slug
    devices: dict[Name, DeviceConfig] = Field(min_length=1)
