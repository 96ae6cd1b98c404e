"""Quantities as a datasheet writes them: `"800 GB/s"`, `"1.5 us"`, `"1 MiB"`."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator

_QUANTITY = re.compile(r"\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)\s*(\S*)\s*")
_BYTES = {"B": 1} | {f"{p}B": 1000**n for n, p in enumerate("KMGT", 1)} | {"kB": 1000}
_BYTES |= {f"{p}iB": 1024**n for n, p in enumerate("KMGT", 1)}
_TIMES = {"ps": 1, "ns": 10**3, "us": 10**6, "µs": 10**6, "ms": 10**9, "s": 10**12}
_CLOCKS = {"Hz": 1, "kHz": 10**3, "MHz": 10**6, "GHz": 10**9}


def _parser(units: Mapping[str, int], example: str, least: int) -> Callable[[object], int]:
    def parse(text: object) -> int:
        match = _QUANTITY.fullmatch(str(text))
        if not match or match[2] not in units:
            raise ValueError(f'{text!r} needs a number and one of {", ".join(units)}, as in "{example}"')
        amount = int(Decimal(match[1]) * units[match[2]])
        if amount < least:
            raise ValueError(f"{text!r} must be {'above zero' if least else 'zero or more'}")
        return amount

    return parse


Bytes = Annotated[int, BeforeValidator(_parser(_BYTES, "1 MiB", 1))]
BytesPerSecond = Annotated[
    int, BeforeValidator(_parser({f"{unit}/s": scale for unit, scale in _BYTES.items()}, "800 GB/s", 1))
]
Picoseconds = Annotated[int, BeforeValidator(_parser(_TIMES, "1.5 us", 0))]
Hertz = Annotated[int, BeforeValidator(_parser(_CLOCKS, "1 GHz", 1))]
