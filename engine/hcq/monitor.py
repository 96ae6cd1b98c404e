"""The points at which a check follows the queues. This one does nothing."""

from dataclasses import dataclass

from kprof.engine.core.site import Site
from kprof.engine.hcq import commands
from kprof.engine.hcq.buffers import Buffer, Operand
from kprof.engine.hcq.signal import Signal
from kprof.trace import schema


@dataclass(eq=False)
class Running:
    """A command, from when it is submitted."""

    queue: str
    command: commands.Command
    operands: tuple[Operand, ...]
    row: schema.Command
    user_ordered: bool = False  # kprof does not make it wait for explicit queues
    launch_id: int | None = None  # a launch has these three once it begins
    work: commands.Work | None = None
    failed: bool = False


class Monitor:
    """None of these may change what the run does, or when."""

    def submitted(self, running: Running) -> None:
        """The host has put it on its queue."""

    def began(self, running: Running) -> None:
        """It has read nothing yet."""

    def ended(self, running: Running) -> None:
        """It has written all that it will, and has set no signal yet."""

    def freed(self, buffer: Buffer) -> None:
        """Nothing will use it again, and another may take its bytes."""

    def host_calls(self, site: Site) -> None:
        """The script has run since the last hook, and is about to submit or to wait."""

    def host_resumes(self) -> None:
        """The device has run, and now stands still."""

    def host_sets(self, signal: Signal, value: int) -> None:
        """The signal still has its old value."""

    def host_saw(self, signal: Signal, value: int, exactly: bool) -> None:
        """It has waited for at least that value, or has read it. Waits for room tell the script nothing."""

    def host_saw_idle(self) -> None:
        """It has waited for every queue."""

    def closed(self) -> None:
        """The run is over, and what the script still holds has not been freed."""
