"""One test's recording, as the `kprof_run` fixture gives it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import kprof
from kprof.engine.core.errors import Fault
from kprof.engine.frontends.attach import attached
from kprof.engine.runtime import context
from kprof.engine.runtime.runtime import Runtime
from kprof.engine.sim.device import load_device
from kprof.testing.settings import Settings
from kprof.trace.reader import Trace
from kprof.trace.writer import Recorder


class Run:
    """The test function is recorded to `path`. Its fixtures have a device of the same kind, which records nothing."""

    def __init__(self, name: str, settings: Settings, path: Path) -> None:
        self.name, self.settings, self.path = name, settings, path
        self._device = load_device(settings.device, settings.overrides)
        self._recording = contextlib.ExitStack()
        self._trace: Trace | None = None

    def __repr__(self) -> str:
        return f"<kprof run on {self._device.name}>"

    def stop(self) -> None:
        """End the recording, so that the rest of the test, such as working out a reference, is not counted."""
        if not self.started:
            raise RuntimeError("there is no trace yet: the recording begins with the test function, after its fixtures")
        try:
            self._recording.close()
        except Fault as fault:  # in work that the test did not wait for, so it had nowhere to catch this
            if fault.kind not in (*self.settings.expect, *self.settings.allow):
                raise

    @property
    def trace(self) -> Trace:
        """The whole trace. Asking for it ends the recording, as `stop` does."""
        self.stop()
        assert self._trace is not None
        self._trace.refresh()
        return self._trace

    @property
    def started(self) -> bool:
        return self._trace is not None

    @contextlib.contextmanager
    def around_fixtures(self) -> Iterator[None]:
        """`"cuda"` and Triton work in the block, which outlasts what any fixture enters or patches."""
        runtime = Runtime(self._device, Recorder(), "whole" if self.settings.values else "none")
        with attached(until_exit=False), context.using(runtime):
            try:
                yield
            finally:
                with contextlib.suppress(Fault):  # only the test function is judged
                    context.flush()

    @contextlib.contextmanager
    def around_test(self) -> Iterator[None]:
        given = self.settings
        options = {"overrides": given.overrides, "values": given.values, "check": given.check, "detail": given.detail}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._recording:
            captured = self._recording.enter_context(kprof.capture(self.path, given.device, **options))  # type: ignore[arg-type]
            context.current().recorder.describe(target=self.name.replace("/", "-"))  # it is shown as a path would be
            self._trace = captured.trace
            yield
            self.stop()

    def close(self, keep: bool) -> None:
        if self._trace is not None:
            self._trace.close()
            if not keep:
                self.path.unlink(missing_ok=True)
