"""The points at which a debugger can follow the queues. This one does nothing."""

from kprof.engine.hcq import commands
from kprof.engine.hcq.buffers import Operand
from kprof.engine.hcq.signal import Signal
from kprof.trace import schema


class Watcher:
    """None of these may change what the run does; they only say where it should stand still."""

    armed = False  # `between_events` has to be called
    stood_ns = 0  # the real time for which the run has stood still, which no measurement should count

    def between_events(self, host_wakes: bool) -> None:
        """Before each event of the simulation, and as the host's wait ends. The run stands still while this blocks."""

    def launching(
        self, command: commands.Launch, work: commands.Work, operands: tuple[Operand, ...], row: schema.Launch
    ) -> None:
        """A launch has begun, and its programs have not."""

    def starting(self, command: commands.Command, operands: tuple[Operand, ...]) -> None:
        """Any other command has begun."""

    def changed(self, signal: Signal, old: int) -> None:
        """A signal was set."""

    def made_nan(self, command: schema.Command, launch_id: int | None) -> bool:
        """A command that is ending wrote a NaN and read none. True to have `between_events` called before it ends."""
        return False
