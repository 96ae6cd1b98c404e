"""The marks of an op's result: those that it passes on, and those that it begins."""

from kprof.engine.sim.marks import floats, rules, wraps
from kprof.engine.sim.marks.codes import Kind, Marks
from kprof.engine.sim.marks.rules import Call, Rule

#: They only hand on numbers that they were given, and so make no NaN and no infinity.
CHOOSING = {"neg", "pos", "abs", "max", "min", "maximum", "minimum", "clamp", "sort", "topk", "where", "gather", "full"}
_FLOAT_KINDS: tuple[Kind, ...] = ("inf", "nan")


def keeps(op: str, marks: Marks) -> bool:
    """The quick test: whether a float result just has the marks of its only operand that has any."""
    return len(marks) == 1 and "undefined-read" in marks and (op not in rules.RULES or op == "mul")


def marks_of(call: Call, rule: Rule, is_odd: bool) -> Marks | None:
    """`is_odd` is whether it may have made a NaN or an infinity."""
    given, found = call.given, Marks()
    if "undefined-read" in given and (mark := rules.passed_on(call, rule, "undefined-read")):
        found["undefined-read"] = mark
    if call.result.dtype.kind == "f":
        for kind in _FLOAT_KINDS:
            if (is_odd or kind in given) and (mark := floats.special(call, rule, kind, is_odd, found)):
                found[kind] = mark
        return found or None
    if mark := wraps.wrapped(call, rules.passed_on(call, rule, "overflow")):
        found["overflow"] = mark
    # A comparison with a NaN has an answer; a cast to an integer has none, and hides it.
    if call.op == "cast" and call.result.dtype.kind in "iu" and (mark := rules.passed_on(call, rule, "nan")):
        found["nan"] = mark
    return found or None
