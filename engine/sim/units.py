"""Quantities as a datasheet writes them: `"800 GB/s"`, `"1.5 us"`, `"1 MiB"`."""

import re
import reprlib
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator

_QUANTITY = re.compile(r"\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)\s*(\S*)\s*")
_LONGEST = 100  # characters
_BYTES = {"B": 1} | {f"{p}B": 1000**n for n, p in enumerate("KMGT", 1)} | {"kB": 1000}
_BYTES |= {f"{p}iB": 1024**n for n, p in enumerate("KMGT", 1)}
_TIMES = {"ps": 1, "ns": 10**3, "us": 10**6, "µs": 10**6, "ms": 10**9, "s": 10**12}
_CLOCKS = {"Hz": 1, "kHz": 10**3, "MHz": 10**6, "GHz": 10**9}


def _parser(units: Mapping[str, int], example: str, least: str, most: str) -> Callable[[object], int]:
    """The limits are far beyond any real chip, and keep a run's picoseconds within 64 bits."""

    def amount_of(text: object) -> int:
        match = isinstance(text, str) and len(text) <= _LONGEST and _QUANTITY.fullmatch(text)
        if not match or match[2] not in units:
            shown = "this" if isinstance(text, dict | list) else reprlib.repr(text)
            raise ValueError(f'{shown} needs a number and one of {", ".join(units)}, as in "{example}"')
        return int(Decimal(match[1]) * units[match[2]])

    def parse(text: object) -> int:
        if not amount_of(least) <= amount_of(text) <= amount_of(most):
            raise ValueError(f"{text!r} must be from {least} to {most}")
        return amount_of(text)

    return parse


parse_bytes = _parser(_BYTES, "1 MiB", "1 B", "1024 TiB")
Bytes = Annotated[int, BeforeValidator(parse_bytes)]
BytesPerSecond = Annotated[
    int,
    BeforeValidator(_parser({f"{unit}/s": scale for unit, scale in _BYTES.items()}, "800 GB/s", "1 MB/s", "1e9 TB/s")),
]
Picoseconds = Annotated[int, BeforeValidator(_parser(_TIMES, "1.5 us", "0 s", "1 s"))]
Hertz = Annotated[int, BeforeValidator(_parser(_CLOCKS, "1 GHz", "1 kHz", "1000 GHz"))]
