"""A result as a dict of NumPy columns, which `pandas.DataFrame` takes as it is."""

import warnings
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kprof.trace.errors import QueryError
from kprof.trace.query import catalog, running
from kprof.trace.reader import Trace

Columns = dict[str, NDArray[Any]]

_EXACT = 1 << 53  # a float64 holds every integer up to this
_DTYPES: dict[type, type] = {int: np.int64, float: np.float64}


def whole(table: str) -> str:
    """The SQL for all of a table."""
    catalog.entry(table)
    return f"SELECT * FROM {table}"


def columns(trace: Trace, sql: str, params: Sequence[object], named: Mapping[str, object]) -> Columns:
    if params and named:
        raise QueryError("give a query's parameters either in order, for ?, or by name, for :name")
    bound: running.Params = {key: _plain(value) for key, value in named.items()} or [*map(_plain, params)]
    with running.run(trace, sql, bound) as result:
        found = {name: _Column() for name in result.columns}
        for batch in result.batches():
            for column, cells in zip(found.values(), zip(*batch, strict=True), strict=True):
                column.add(cells)
        for sentence in result.missing_detail():
            warnings.warn(sentence, stacklevel=3)
    declared = {each.name: each.type for table in reversed(result.tables) for each in catalog.TABLES[table].columns}
    return {name: found.pop(name).array(declared.get(name, object)) for name in result.columns}


def _plain(value: object) -> object:
    """SQLite would take a NumPy integer for a blob, which equals no number."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value


class _Column:
    """SQLite types each value and not each column, so the dtype is known only at the end."""

    def __init__(self) -> None:
        self._parts: list[NDArray[Any]] = []
        self._types: set[type] = set()
        self._fits_float = True

    def add(self, cells: Sequence[Any]) -> None:
        types = set(map(type, cells))
        self._types |= types
        if int in types:
            whole_numbers = cells if len(types) == 1 else [cell for cell in cells if type(cell) is int]
            self._fits_float &= max(max(whole_numbers), -min(whole_numbers)) <= _EXACT
        if types <= {str, NoneType}:  # a few words, many times over
            cells = list(map(dict(zip(cells, cells, strict=True)).get, cells))
        self._parts.append(np.array(cells, _DTYPES.get(types.pop(), object) if len(types) == 1 else object))

    def array(self, declared: type) -> NDArray[Any]:
        """`declared` decides where there is no value to go by."""
        types = self._types if self._types - {NoneType} else self._types | {declared}
        is_numeric = types <= {int, float, NoneType} and self._fits_float
        dtype = np.int64 if types == {int} else np.float64 if is_numeric else object
        return np.concatenate([np.empty(0, dtype), *(part.astype(dtype, copy=False) for part in self._parts)])
