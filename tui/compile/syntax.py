"""Kernel IR and C as lines with inks. kprof writes both, so a pattern for each ink is enough."""

import re

from rich.text import Text

from kprof.tui.lines import line


def _language(**patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{ink}>{pattern})" for ink, pattern in patterns.items()))


IR = _language(
    keyword=r"\b(?:kernel|axis|lanes|grid|loop|end|return|over|if|on|in tiles of)\b",
    good=r"%\d+",
    memory=r"\b(?:b?f\d+|[iu](?:8|16|32|64)|bool|size)\b",
    function=r"\b\w+(?=\()",
    number=r"\b\d[\d.]*(?:e[+-]?\d+)?\b",
)
C = _language(
    comment=r"/\*.*?(?:\*/|$)|^\s*#\s*pragma.*",
    string=r'"[^"]*"',
    keyword=r"#\s*\w+|\b(?:static|inline|INLINE|typedef|const|restrict|for|while|if|else|return|__attribute__)\b",
    memory=r"\b(?:void|int|char|float|double|unsigned|u?int\d+_t)\b",
    function=r"\b[A-Za-z_]\w*(?=\()",
    number=r"\b\d(?:[ep][+-]|[\w.])*",
)


def highlighted(code: str, language: re.Pattern[str]) -> list[Text]:
    rows = [line(row.expandtabs(4)) for row in code.removesuffix("\n").split("\n")]
    for row in rows:
        for match in language.finditer(row.plain):
            row.stylize(match.lastgroup or "plain", *match.span())
    return rows
