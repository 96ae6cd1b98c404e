"""`kprof.jit`: a function's device work, captured once and then replayed without running its Python."""

import functools
import inspect
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

from kprof.engine.core import symbolic
from kprof.engine.core.site import describe, here, warn
from kprof.engine.graph.storage import Storage, watching
from kprof.engine.runtime import context, tape
from kprof.engine.runtime.runtime import NoRoom, Runtime
from kprof.engine.runtime.tape import Tape
from kprof.engine.tensor.base import TensorBase
from kprof.engine.tensor.bindings import Callee
from kprof.engine.tensor.captured import Capture, Unrepeatable, keep, mapped
from kprof.engine.tensor.inputs import as_inputs
from kprof.engine.tensor.reach import PLAIN, Reach, Snapshot

_KEPT = 32  # captures of one function
_PATIENCE = 8  # captures in a row, none of them replayed, after which the user is told why


@dataclass
class _History:
    """What a jit has learnt on one device."""

    captures: deque[Capture] = field(default_factory=lambda: deque(maxlen=_KEPT))
    unconfirmed: deque[tuple[list[object], list[object]]] = field(default_factory=lambda: deque(maxlen=_KEPT))
    misses: int = 0
    refusals: int = 0


class Jit(Callee):
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = str(getattr(function, "__name__", type(function).__name__)).strip("<>")
        self._reach, self._lock = Reach(), threading.RLock()
        self._told = False
        try:
            self._parameters = list(inspect.signature(function).parameters)
        except ValueError:
            self._parameters = []

    def __repr__(self) -> str:
        return f"<kprof jit {self.name}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        names = [*self._parameters, *(f"argument {at + 1}" for at in range(len(self._parameters), len(args)))]
        with as_inputs([*zip(names, args, strict=False), *kwargs.items()]) as (given, uploaded):
            values = [value for _, value in given]

            def call() -> Any:
                result = self.function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
                for name, (storage, node) in uploaded.items():
                    if storage.node is not node:
                        raise TypeError(
                            f"{self.name} writes into {name}, a NumPy array that the jit uploaded; pass a Tensor"
                        )
                return result

            if tape.current.get():
                return call()  # it becomes part of its caller's capture
            with self._lock:
                return self._run(context.current(), [("the arguments", (len(args), *kwargs)), *given], call)

    def _run(self, runtime: Runtime, arguments: list[tuple[str, Any]], call: Callable[[], Any]) -> Any:
        history = runtime.kept.get(self)
        if not isinstance(history, _History):
            history = runtime.kept[self] = _History()
        now = self._reach.snapshot(self.function, arguments)
        for capture in reversed(history.captures):
            if capture.facts == now.facts and (found := capture.match(now)):
                history.misses = history.refusals = 0
                try:
                    return capture.run(runtime, now, *found)
                except NoRoom:  # for the variables' largest values; there may be for these
                    break
        else:
            return self._capture(runtime, history, arguments, call)
        return call()

    def _capture(
        self, runtime: Runtime, history: _History, arguments: list[tuple[str, Any]], call: Callable[[], Any]
    ) -> Any:
        """Run the function, and keep what it did if doing that again is sure to be the same as running it."""
        taped = Tape()
        with symbolic.conditions() as conditions, watching(taped.watch), runtime.taping(taped):
            before = self._reach.snapshot(self.function, arguments)
            result = call()
            leaves: list[Any] = []
            mapped(result, leaves.append)
            returned = [leaf._storage for leaf in leaves if isinstance(leaf, TensorBase)]
            plain = [repr(leaf) for leaf in leaves if isinstance(leaf, PLAIN)]
            written = [storage for storage in taped.watch.alive(new=False) if storage.node.kind != "freed"]
            runtime.realize([storage.node for storage in (*returned, *written)])
        after = self._reach.snapshot(self.function, arguments)
        refusal = taped.refusal or _side_effect(runtime, taped, before, after, returned)
        if not refusal and (taped.uploads or before.uncertain):
            # Only a second call can show whether data from the host is the same each time.
            identity = [
                taped.identity,
                [before.inputs.get(s, ref) if (s := ref()) else None for ref in taped.outside.values()],
                plain,
            ]
            seen = [earlier for facts, earlier in history.unconfirmed if facts == before.facts]
            if not seen or any(earlier != identity for earlier in seen):
                history.unconfirmed.append((before.facts, identity))
                refusal = "it gives the device other data or other kernels on each call" if seen else ""
                return self._refused(history, refusal, result) if seen else self._missed(history, before, result)
        try:
            if not refusal:
                capture = keep(runtime, self.name, taped, before, list(conditions), result)
                self._missed(history, before, None)
                history.captures.append(capture)
                return result
        except Unrepeatable as reason:
            refusal = str(reason)
        return self._refused(history, refusal, result)

    def _refused(self, history: _History, reason: str, result: Any) -> Any:
        history.refusals += 1
        if history.refusals > 1:  # a first call may well set things up
            self._tell(f"cannot be replayed, so its Python runs on every call: {reason}")
        return result

    def _missed(self, history: _History, now: Snapshot, result: Any) -> Any:
        history.misses += 1
        if history.misses >= _PATIENCE:
            last = history.captures[-1].facts if history.captures else history.unconfirmed[0][0]
            cause = (
                "a variable is used as a plain number" if last == now.facts else f"{now.first_difference(last)} differs"
            )
            self._tell(
                f"has been captured {history.misses} times in a row, the last time because {cause}. "
                "Pass what changes as a tensor, or as a bound kprof.Variable"
            )
        return result

    def _tell(self, problem: str) -> None:
        if not self._told:
            self._told = True
            warn(f"the jitted function {self.name} {problem}", here())


def jit(function: Callable[..., Any]) -> Jit:
    """Capture what a function gives the device, and replay that on new tensors and new values of variables.

    It is captured again when anything else that it depends on has changed.
    """
    if not callable(function):
        raise TypeError(f"jit needs a function, not {type(function).__name__}")
    return Jit(function)


def _side_effect(runtime: Runtime, taped: Tape, before: Snapshot, after: Snapshot, returned: list[Storage]) -> str:
    """What the call did to the script's own objects, if anything; a replay would leave that undone."""
    if before.facts != after.facts:
        return f"it changes {after.first_difference(before.facts)}; return the new value, or write into a tensor"
    if list(before.inputs) != list(after.inputs):
        return "it replaces a tensor inside an argument; return the new one, or write into the old"
    if drawn := [name for (name, at), state in before.streams.items() if after.streams.get((name, at)) != state]:
        return f"it draws numbers from {drawn[0]}; draw them outside, and pass them in"
    if before.unseen:
        return before.unseen
    if any(storage.node.kind == "freed" for storage in before.inputs):
        return "it frees an argument"
    for attempt in range(2):
        lines = [s.node.site.line for s in taped.watch.alive(new=True) if s not in returned and s.node.kind != "freed"]
        if lines and not attempt:
            runtime.collector.collect()  # it may be only a cycle that holds them
    return f"it keeps a tensor made at {describe(lines[0])}; return it, or write into an older one" if lines else ""
