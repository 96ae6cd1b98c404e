"""A device is data: the fields of its TOML file, checked."""

import contextlib
import difflib
import os
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from kprof.engine.core.errors import DeviceError
from kprof.engine.sim.units import Bytes, BytesPerSecond, Hertz, Picoseconds

MAX_PES = 65_536
Count = Annotated[int, Field(gt=0, strict=True)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Link(_Section):
    bandwidth: BytesPerSecond
    latency: Picoseconds


class Host(Link):
    submit: Picoseconds
    in_flight: Count


class Hbm(Link):
    capacity: Bytes


class QueueCosts(_Section):
    launch: Picoseconds
    command: Picoseconds


class CopyEngine(_Section):
    bandwidth: BytesPerSecond


class Dma(_Section):
    bandwidth: BytesPerSecond
    burst: Bytes


class Gemm(_Section):
    rows: Count
    columns: Count
    passes: Annotated[
        dict[Literal["8", "16", "32", "64"], Annotated[float, Field(gt=0, allow_inf_nan=False)]], Field(min_length=4)
    ]


class Vector(_Section):
    lanes: Count
    special_cycles: Count


class Pe(_Section):
    clock: Hertz
    dispatch_cycles: Annotated[int, Field(ge=0, strict=True)]
    scratchpad: Bytes
    dma: Dma
    gemm: Gemm
    vector: Vector


class Device(_Section):
    """Times are in picoseconds, sizes in bytes and bandwidths in bytes a second."""

    name: str
    description: str = ""
    chips: Count
    cubes: Count
    pes: Count
    host: Host
    queue: QueueCosts
    copy_engine: CopyEngine = Field(alias="copy")
    pe: Pe
    hbm: Hbm
    cube_link: Link
    chip_link: Link

    @property
    def pe_count(self) -> int:
        return self.chips * self.cubes * self.pes

    @model_validator(mode="after")
    def _within_limits(self) -> "Device":
        if self.pe_count > MAX_PES:
            raise ValueError(f"chips × cubes × pes is {self.pe_count:,}, and the limit is {MAX_PES:,}")
        return self


def bundled_names() -> list[str]:
    folder = resources.files(__package__) / "devices"
    return sorted(file.name.removesuffix(".toml") for file in folder.iterdir() if file.name.endswith(".toml"))


def device_text(name: str | os.PathLike[str]) -> str:
    """The TOML of a bundled device, or of a file."""
    if name in bundled_names():
        return (resources.files(__package__) / "devices" / f"{name}.toml").read_text(encoding="utf-8")
    path = Path(name)
    if not os.path.exists(path) and not path.suffix:
        raise DeviceError(f"unknown device {str(name)!r}: give one of {', '.join(bundled_names())}, or a TOML file")
    try:
        raw = path.read_bytes()
        return raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise DeviceError(f"cannot read the device file {path}: {getattr(error, 'strerror', error)}") from None


def load_device(name: str | os.PathLike[str], overrides: Mapping[str, object] | None = None) -> Device:
    """A device by name or path. `overrides` replaces fields by dotted key, such as `pe.scratchpad`."""
    try:
        fields = tomllib.loads(device_text(name))
    except tomllib.TOMLDecodeError as error:
        raise DeviceError(f"{name} is not valid TOML: {error}") from None
    for key, value in (overrides or {}).items():
        _override(fields, key, value)
    try:
        return Device.model_validate(fields)
    except ValidationError as error:
        raise DeviceError(f"device {name}: {'; '.join(map(_explain, error.errors()))}") from None


def _override(fields: dict[str, Any], key: str, value: object) -> None:
    *sections, last = key.split(".")
    for section in sections:
        if not isinstance(fields.get(section), dict):
            raise DeviceError(_unknown(key))
        fields = fields[section]
    if isinstance(value, str) and last not in ("name", "description"):
        with contextlib.suppress(tomllib.TOMLDecodeError):  # a quantity needs no quotes on a command line
            value = tomllib.loads(f"value = {value}")["value"]
    fields[last] = value


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return _unknown(key)
    if error["type"] == "missing":
        return f"{key} is missing"
    cause = error["msg"].removeprefix("Value error, ")
    return f"{key}: {cause[0].lower()}{cause[1:]}" if key else cause


def _unknown(key: str) -> str:
    nearest = difflib.get_close_matches(key, _keys(Device), n=1, cutoff=0.4)
    return f"unknown key {key}" + (f" (did you mean {nearest[0]}?)" if nearest else "")


def _keys(model: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        key, inner = field.alias or name, field.annotation
        nested = isinstance(inner, type) and issubclass(inner, BaseModel)
        keys += [f"{key}.{rest}" for rest in _keys(inner)] if nested else [key]  # type: ignore[arg-type]
    return keys
