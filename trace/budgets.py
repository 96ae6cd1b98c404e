"""Budgets as people write them, and whether a figure keeps to one. The arithmetic is exact."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

# A comma is a decimal one, unless three digits follow it: `1,000%` may be either.
_PERCENT = re.compile(r"\+?(?P<number>[0-9]{1,20}(?:\.[0-9]{0,20}|,[0-9]{1,20})?|\.[0-9]{1,20})\s*(?P<unit>%?)")


@dataclass(frozen=True)
class Budget:
    """How much a figure may grow."""

    percent: Decimal

    def __str__(self) -> str:
        return f"{self.percent:f}%"

    def allows(self, old: int, new: int) -> bool:
        """A change of exactly the budget is allowed. No share of zero is more than zero."""
        return (new - old) * 100 <= old * Fraction(self.percent)


@dataclass(frozen=True)
class Check:
    """A figure of two runs, and the budget for it if there is one."""

    old: int
    new: int
    budget: Budget | None = None

    @property
    def exceeded(self) -> bool:
        return self.budget is not None and not self.budget.allows(self.old, self.new)

    @property
    def percent(self) -> float | None:
        """The change; `None` for growth from zero."""
        return (self.new - self.old) * 100 / self.old if self.old else None if self.new else 0.0

    @property
    def change(self) -> str:
        """`+2.31%`, with the digits that it takes to tell it from zero, and from a budget that it exceeds."""
        if self.old == self.new:
            return "0%"
        if not self.old:
            return "up from zero"
        exact = Decimal(self.new - self.old) * 100 / self.old
        margin = abs(exact - self.budget.percent if self.budget and self.exceeded else exact)
        return f"{exact:+,.{max(2, -math.floor(math.log10(margin or 1)))}f}%"


def parse(text: str) -> Budget:
    """A budget from `2%`, `2 %` or `0.5%`. Anything else is a `ValueError` that says what to write."""
    word = text.strip()
    match = _PERCENT.fullmatch(word)
    if not match:
        if word.startswith(("-", "\N{MINUS SIGN}")):
            raise ValueError(f"{text!r} is negative; a budget is the growth to allow, and 0% allows none")
        raise ValueError(f"{text!r} is not a budget: write a percentage, as in 2% or 0.5%")
    number = match["number"]
    percent = Decimal(number.replace(",", "."))
    if not match["unit"]:
        share = f", or {(percent * 100).normalize():f}% if it is a fraction" if 0 < percent < 1 else ""
        raise ValueError(f"{text!r} is ambiguous without a unit: write {percent:f}%{share}")
    if re.fullmatch("[1-9][0-9]{0,2},[0-9]{3}", number):
        raise ValueError(f"{text!r} is ambiguous: write {number.replace(',', '')}% or {percent:f}%")
    return Budget(percent)
