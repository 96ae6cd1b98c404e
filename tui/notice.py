"""The line under every view: the one thing about the run, or about the last key, that most needs saying."""

import signal

from rich.text import Text

from kprof.trace import text
from kprof.tui.canvas import Canvas
from kprof.tui.frame import Frame
from kprof.tui.lines import line, spread, wrapped
from kprof.tui.progress import Progress, last_line

_MOST_ROWS = 3


class Notice(Canvas, can_focus=False):
    def __init__(self) -> None:
        super().__init__()
        self._frame: Frame | None = None
        self._message: tuple[str, str] | None = None

    def show(self, frame: Frame) -> None:
        self._frame = frame
        if self._message and self._message[1] == "plain":
            self.forget()  # "no later kernel" stops being true as a live trace grows
        self.redraw()

    def say(self, message: str, ink: str = "plain") -> None:
        """Show a message in place of the run's news, until `forget`, or if it is plain, until the next frame."""
        if self._message != (message, ink):
            self._message = message, ink
            self.redraw()

    def forget(self) -> None:
        self._message = None

    def arrange_rows(self) -> None:
        width, frame = self.room.width, self._frame
        if self._message:
            rows = wrapped(self._message[0], width, self._message[1])
        elif frame and (finding := frame.cursor.finding):
            rows = wrapped(f"✗ {finding.kind}: {' '.join(finding.message.split())}", width, "bad")
        else:
            rows = [spread(*_news(frame.progress), width)] if frame else []
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS - 1 :] = [line(rows[_MOST_ROWS - 1], " …")]
        self.styles.height = max(1, len(rows))
        self.set_rows(rows)


def ending(progress: Progress) -> str:
    """What went wrong with the run, in a sentence; empty if nothing did."""
    if progress.status == "killed":
        number = -(progress.exit_status or 0)
        name = signal.strsignal(number) if number in signal.valid_signals() else number
        return f"The script was killed by a signal: {name}"
    if progress.status == "failed":
        return f"The script failed: {last_line(progress.error) or f'it exited with status {progress.exit_status}'}"
    if progress.status == "interrupted":
        return "The script was interrupted; the trace ends where it stopped."
    if progress.status == "incomplete":
        return "The trace is incomplete: its run was killed, or is still going on."
    return ""


def _news(progress: Progress) -> tuple[Text, Text]:
    """The news, and the key that tells more."""
    if finding := progress.worst_finding:
        return line((f"✗ {finding.kind}: {' '.join(finding.message.split())}", "bad")), _hint("c", "go there")
    if sentence := ending(progress):
        grave = progress.status in ("failed", "killed")
        return line((f"✗ {sentence}", "bad") if grave else (f"! {sentence}", "waiting")), _hint("o", "details")
    output = line(("› ", "accent"), (progress.last_output.expandtabs(4), "muted")) if progress.last_output else Text()
    if progress.status == "running":
        return line((f"● {text.counted(progress.kernels, 'kernel')} so far  ", "accent"), output), Text()
    return output, Text()


def _hint(key: str, action: str) -> Text:
    return line((f" {key}", "key"), (f" {action}", "muted"))
