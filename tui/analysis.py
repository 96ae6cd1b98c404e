"""Work that grows with the run, done off the screen's thread."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from textual.widget import Widget

from kprof.trace.errors import TraceError
from kprof.trace.reader import Trace
from kprof.tui.canvas import Canvas
from kprof.tui.progress import Progress

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_REST = 4  # as a trace grows, the same question takes at most one part in five of the time


class Analysis(Generic[Question, Answer]):
    """Answers the latest question, through a connection of its own. The last answer stands until the next has come."""

    def __init__(
        self, owner: Widget, trace: Trace, work: Callable[[Trace, Question], Answer], done: Callable[[], None]
    ) -> None:
        self._owner, self._path, self._work, self._done = owner, trace.path, work, done
        self._verdict = trace.verdict
        self.answer: Answer | None = None
        self.question: Question | None = None  # the one that `answer` is to
        self.error = ""  # why there is no answer
        self._asked: tuple[Question, Progress] | None = None
        self._urgent = asyncio.Event()
        self._running = False
        self._rested = 0.0

    @property
    def behind(self) -> bool:
        """The answer is to an earlier question."""
        return self._asked is not None and self._asked[0] != self.question

    def ask(self, question: Question, progress: Progress) -> None:
        """Another `progress` means that the trace has grown."""
        if self._asked and self._asked[0] == question and self._asked[1] is progress:
            return
        self._asked = question, progress
        if self.behind or progress.status != "running":
            self._urgent.set()
        if not self._running:
            self._running = True
            self._owner.run_worker(self._catch_up)  # type: ignore[arg-type]  # a coroutine would warn if never begun

    async def _catch_up(self) -> None:
        answered = None
        try:
            while self._asked is not None and answered is not self._asked:
                if not self._urgent.is_set():
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._urgent.wait(), max(0, self._rested - time.monotonic()))
                self._urgent.clear()
                asked, began = self._asked, time.monotonic()
                try:
                    self.answer, self.error = await asyncio.to_thread(self._answer, asked[0]), ""
                except _Unwanted:
                    continue
                except TraceError as error:
                    self.answer, self.error = None, str(error)
                    self._owner.post_message(Canvas.Unreadable(error))
                answered, self.question = asked, asked[0]
                self._rested = time.monotonic() + _REST * (time.monotonic() - began)
                self._done()
        finally:
            self._running = False

    def _answer(self, question: Question) -> Answer:
        with _Reader(self._path, self._verdict) as trace:
            trace.wanted = lambda: self._running and self._asked is not None and self._asked[0] == question
            return self._work(trace, question)


class _Unwanted(Exception):
    """The question has changed, or the debugger is closing and would wait for the thread."""


class _Reader(Trace):
    wanted: Callable[[], bool] | None = None

    def select(self, sql: str, *params: object) -> list[Any]:
        if self.wanted and not self.wanted():
            raise _Unwanted
        return super().select(sql, *params)
