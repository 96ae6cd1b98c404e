"""Python source as lines with inks."""

import contextlib
import itertools
import keyword
import tokenize

from rich.text import Text

from kprof.tui.lines import line

_INKS = {"STRING": "string", "NUMBER": "number", "COMMENT": "comment"}
_INKS |= {f"FSTRING_{part}": "string" for part in ("START", "MIDDLE", "END")}


def highlighted(source: str) -> list[Text]:
    """One line for each of the file's. What follows a syntax error stays plain."""
    # Not `splitlines`, which also breaks at characters that Python does not count as ending a line.
    rows = [line(row.expandtabs(4).strip("\f")) for row in source.removesuffix("\n").split("\n")]
    # The tokenizer reads the text as it is shown, so that its columns are those of the screen.
    shown = (row.plain + "\n" for row in rows)
    with contextlib.suppress(tokenize.TokenError, SyntaxError, UnicodeError):
        for token, following in itertools.pairwise(tokenize.generate_tokens(lambda: next(shown, ""))):
            if ink := _ink(token, following):
                (first, start), (last, end) = token.start, token.end
                for number in range(first, min(last, len(rows)) + 1):
                    rows[number - 1].stylize(ink, start if number == first else 0, end if number == last else None)
    return rows


def _ink(token: tokenize.TokenInfo, following: tokenize.TokenInfo) -> str | None:
    if token.type != tokenize.NAME:
        return _INKS.get(tokenize.tok_name[token.type])
    if keyword.iskeyword(token.string):
        return "keyword"
    return "function" if following.string == "(" else None
