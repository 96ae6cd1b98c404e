"""Sizes that may hold variables.

A size is an `int` or a `Sym`: a polynomial with integer coefficients. Arithmetic keeps one canonical form
and gives a plain `int` whenever no variable is left, so `==` tells whether two sizes are always equal.

A jit replays what Python did for one value of the variables with other values. So whatever Python learns of
a value, through `value` or `at_most`, is noted as a condition while one is being captured.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias


class Atom(NamedTuple):
    """A variable. Bindings of one name to two values are two atoms, so they can meet in one graph."""

    name: str
    low: int
    high: int
    bound: tuple[int, ...] = ()  # its value, if it has one


Size: TypeAlias = "int | Sym"
Evaluate = Callable[[Size], int]
_Terms = tuple[tuple[tuple[Atom, ...], int], ...]

_conditions: "ContextVar[dict[Sym, None] | None]" = ContextVar("kprof_conditions", default=None)


class Sym:
    __slots__ = ("terms",)

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sym) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __repr__(self) -> str:
        parts = [
            "*".join(([str(factor)] if factor != 1 or not atoms else []) + [atom.name for atom in atoms])
            for atoms, factor in reversed(self.terms)
        ]
        return parts[0] if len(parts) == 1 else f"({' + '.join(parts)})"

    def __bool__(self) -> bool:
        return not (all(atom.bound for atom in atoms(self)) and at_most(0, self, 0))

    def __le__(self, other: Size) -> bool:
        return at_most(self, other)

    def __lt__(self, other: Size) -> bool:
        return at_most(self + 1, other)

    def __ge__(self, other: Size) -> bool:
        return at_most(other, self)

    def __gt__(self, other: Size) -> bool:
        return at_most(other + 1, self)

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Sym):
            return NotImplemented
        return _collect(self.terms + _terms(other))

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Sym):
            return NotImplemented
        return _collect((tuple(sorted(a + b)), x * y) for a, x in self.terms for b, y in _terms(other))

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


class Variable(Sym):
    """A size between `low` and `high`, both included. Kernels that use it are compiled once for all values."""

    __slots__ = ("_atom",)

    def __init__(self, name: str, low: int, high: int) -> None:
        if not 0 <= operator.index(low) <= operator.index(high):
            raise ValueError(f"variable {name!r} needs 0 <= low <= high, not {low} and {high}")
        self._atom = Atom(str(name), int(low), int(high))
        super().__init__((((self._atom,), 1),))

    def bind(self, value: int) -> Sym:
        """This variable with a value, for use in a shape or a slice."""
        name, low, high, _ = self._atom
        if not low <= operator.index(value) <= high:
            raise ValueError(f"variable {name!r} runs from {low} to {high}, and cannot be {value}")
        bound = of_atom(self._atom._replace(bound=(int(value),)))
        _pin(bound)  # a jit cannot tell it from an argument that has the same value
        return bound


def of_atom(atom: Atom) -> Sym:
    return Sym((((atom,), 1),))


def atoms(size: Size) -> list[Atom]:
    return [atom for product, _ in _terms(size) for atom in product]


def substitute(size: Size, replace: Callable[[Atom], Size]) -> Size:
    if isinstance(size, int):
        return size
    total: Size = 0
    for factors, coefficient in size.terms:
        total += product(map(replace, factors)) * coefficient
    return total


def value(size: Size, variables: Mapping[str, int] | None = None) -> int:
    """The size with each variable at its bound value, or at the one given for its name."""
    if isinstance(size, int):
        return size
    return _pin(size) if variables is None else evaluate(size, lambda atom: variables[atom.name])


def at_most(*sizes: Size) -> bool:
    """Whether each size is at most the next, with the variables at their bound values."""
    for gap in map(operator.sub, sizes[1:], sizes):
        holds = peek(gap) >= 0
        _require(gap if holds else -1 - gap)
        if not holds:
            return False
    return True


def peek(size: Size) -> int:
    """Its bound value, for code that also keeps the size itself and so can follow another value."""
    return size if isinstance(size, int) else evaluate(size, _bound_value)


def evaluate(size: Size, lookup: Callable[[Atom], int]) -> int:
    return sum(math.prod(map(lookup, factors)) * coefficient for factors, coefficient in _terms(size))


@contextlib.contextmanager
def conditions() -> Iterator[dict[Sym, None]]:
    """Collects sizes. The block would have done the same for any values that leave none of them negative."""
    found: dict[Sym, None] = {}
    token = _conditions.set(found)
    try:
        yield found
    finally:
        _conditions.reset(token)


def _pin(size: Sym) -> int:
    found = peek(size)
    _require(size - found)
    _require(found - size)
    return found


def _require(size: Size) -> None:
    if isinstance(size, Sym) and (noted := _conditions.get()) is not None and bounds(size)[0] < 0:
        noted[size] = None


def _bound_value(atom: Atom) -> int:
    if not atom.bound:
        raise ValueError(f"variable {atom.name!r} has no value; use {atom.name}.bind(value)")
    return atom.bound[0]


def bounds(size: Size) -> tuple[int, int]:
    """A least and a greatest value between which the size always lies."""
    if isinstance(size, int):
        return size, size
    ends = [
        sorted((math.prod(a.low for a in factors) * scale, math.prod(a.high for a in factors) * scale))
        for factors, scale in size.terms
    ]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def divide(size: Size, by: Size) -> "Size | None":
    """The exact quotient, or `None` if there is none that holds for every value of the variables."""
    if isinstance(size, int) and isinstance(by, int):
        return size // by if by and size % by == 0 else None
    if by == 0:
        return None
    quotient: Size = 0
    lead_atoms, lead = _terms(by)[-1]
    while size != 0:
        factors, coefficient = _terms(size)[-1]
        rest = list(factors)
        for atom in lead_atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % lead:
            return None
        step = _collect([(tuple(rest), coefficient // lead)])
        quotient, size = quotient + step, size - step * by
    return quotient


def _terms(size: Size) -> _Terms:
    return size.terms if isinstance(size, Sym) else (((), size),)


def _collect(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Size:
    sums: dict[tuple[Atom, ...], int] = {}
    for factors, coefficient in terms:
        sums[factors] = sums.get(factors, 0) + coefficient
    # By degree first, so that the last term leads and `divide` ends.
    kept = sorted((term for term in sums.items() if term[1]), key=lambda term: (len(term[0]), term[0]))
    if not kept or not kept[-1][0]:
        return sums.get((), 0)
    return Sym(tuple(kept))
