"""The points at which a check follows the queues. This one does nothing."""

from dataclasses import dataclass

from kprof.engine.hcq import commands
from kprof.engine.hcq.buffers import Buffer, Operand
from kprof.trace import schema


@dataclass(eq=False)
class Running:
    """A command, from when it is submitted."""

    queue: str
    command: commands.Command
    operands: tuple[Operand, ...]
    row: schema.Command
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
