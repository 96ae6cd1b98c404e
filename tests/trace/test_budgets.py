from decimal import Decimal

import pytest

from kprof.trace.budgets import Check, parse


@pytest.mark.parametrize(
    ("written", "percent"),
    [("2%", "2"), ("2 %", "2"), (" 2\u00a0% ", "2"), ("0.5%", "0.5"), (".5%", "0.5"), ("2,5%", "2.5"), ("0%", "0")],
)
def test_a_percentage_is_read(written, percent):
    assert parse(written).percent == Decimal(percent)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        *((bare, "ambiguous") for bare in ("2", "0", "0.02", "1,000%")),
        ("-1%", "negative"),
        *((odd, "not a budget") for odd in ("nan%", "inf%", "", "%", "2%%", "2ms", "1_0%", "٣%", "9" * 5000 + "%")),
    ],
    ids=lambda each: each[:12],
)
def test_anything_else_is_refused_with_its_cause(written, cause):
    with pytest.raises(ValueError, match=cause):
        parse(written)


@pytest.mark.parametrize(
    ("budget", "old", "most"),
    [("0%", 10**18, 10**18), ("7%", 100, 107), ("0.1%", 10**18, 10**18 + 10**15), ("50%", 0, 0)],
)
def test_a_change_of_exactly_the_budget_is_the_most_that_passes(budget, old, most):
    assert parse(budget).allows(old, most)
    assert not parse(budget).allows(old, most + 1)


def test_a_change_has_the_digits_that_show_why_it_failed():
    assert Check(10**9, 10**9 + 1, parse("0%")).change == "+0.0000001%"
    assert Check(10**6, 1_020_001, parse("2%")).change == "+2.0001%"
    assert Check(200, 150).change == "-25.00%"
    assert (Check(0, 5).change, Check(0, 5).percent) == ("up from zero", None)
