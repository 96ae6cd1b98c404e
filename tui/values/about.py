"""The arrays to choose from, and the facts of the chosen one."""

import math

from rich.text import Text

from kprof.trace import text
from kprof.tui.frame import Frame
from kprof.tui.lines import cell, flow, line, spread, wrapped
from kprof.tui.panes.choices import ChoicesPane
from kprof.tui.selection import Go
from kprof.tui.values.viewer import Changed, ValuesPane, number

_ROLE_INKS = {"out": "written", "in": "read", "arg": "both"}


class ArraysPane(ValuesPane, ChoicesPane):
    TITLE = "Arrays"

    def draw(self, frame: Frame) -> None:
        subjects, launch = self.viewer.subjects, frame.launch
        self.set_titles(self.TITLE, f"#{launch.id} {launch.name}" if launch else "")
        self.head = [] if subjects else wrapped("None here.", self.room.width)
        chosen = next((at for at, each in enumerate(subjects) if each is self.viewer.subject), 0)
        self._follow |= chosen != self.chosen
        self._subjects, self.count, self.chosen = subjects, len(subjects), chosen
        self.set_extent(self.count)

    def follow(self, frame: Frame) -> None:
        self.reveal(self.chosen)

    def row(self, index: int) -> Text:
        subject, chosen = self._subjects[index], index == self.chosen
        sample, roles = subject.sample, max(len(each.role) for each in self._subjects)
        left = line(
            ("▶ " if chosen else "  ", "accent"),
            (cell(subject.role, roles + 1), _ROLE_INKS.get(subject.role, "accent")),
            (subject.name, "strong" if chosen else "plain"),
        )
        right = line(("" if not sample else " NaN" if sample.nans else " inf" * bool(sample.infs), "bad"))
        if left.cell_len + right.cell_len + len(subject.type) + 2 <= self.room.width:
            right = line(right, (f" {subject.type}", "muted"))
        return self.lit(spread(left, right, self.room.width), index)

    def choose(self, index: int) -> None:
        subject = self.viewer.subject = self._subjects[index]
        self.post_message(Go(buffer=subject.buffer.id) if subject.buffer else Changed())


class SummaryPane(ValuesPane):
    TITLE = "Summary"

    def draw(self, frame: Frame) -> None:
        subject, values, width = self.viewer.subject, self.viewer.values, self.room.width
        count = text.counted(math.prod(values.shape), "value") if values.array is not None else ""
        if values.sampled and values.array is not None:
            count = f"sample: {values.array.size:,} of {count}"
        self.set_titles(subject.name if subject else self.TITLE, values.type, count)
        self.set_rows(
            [
                *flow(self._figures() + self._axes(), width),
                *wrapped(f"{values.origin} {self.viewer.advice}", width),
            ]
        )

    def _figures(self) -> list[Text]:
        if (summary := self.viewer.values.summary) is None:
            return []
        bounds = {"min": summary.min, "max": summary.max, "mean": summary.mean}
        return [
            *(line((f"{name} ", "muted"), (number(x), "strong")) for name, x in bounds.items() if x is not None),
            *(
                line((f"{name} ", "bad" if count else "muted"), (f"{count:,}", "bad" if count else "strong"))
                for name, count in (("NaN", summary.nans), ("inf", summary.infs))
            ),
        ]

    def _axes(self) -> list[Text]:
        viewer, slicing = self.viewer, self.viewer.slicing
        if viewer.array is None or viewer.array.ndim < 2:
            return []
        shown = {slicing.down: "↓", slicing.across: "→"}
        places = (
            line((f"‹{index}›", "key") if axis == slicing.stepped else (shown.get(axis, str(index)), "strong"))
            for axis, index in enumerate(viewer.place)
        )
        return [line(("slice [", "muted"), line((", ", "muted")).join(places), ("]", "muted"))]
