"""`autotune` and `heuristics`. A config is chosen by its simulated time, in trials that change no data."""

import contextlib
import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kprof.engine.core.errors import Fault, NoValuesError, OutOfMemory
from kprof.engine.frontends.triton.arguments import Reinterpreted, is_tensor
from kprof.engine.frontends.triton.errors import AutotunerError, CompileTimeAssertionFailure
from kprof.engine.frontends.triton.jit import KernelInterface
from kprof.engine.runtime import context
from kprof.engine.runtime.runtime import Runtime
from kprof.engine.tensor.base import TensorBase
from kprof.engine.tensor.batch import Batch
from kprof.trace import text

Named = dict[str, Any]
_PS_PER_MS = 10**9


class Config:
    """Values for a kernel's constexprs, with the options of its launch."""

    def __init__(
        self,
        kwargs: Named,
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[Named], object] | None = None,
        **ignored: Any,
    ) -> None:
        self.kwargs, self.num_warps, self.num_stages = kwargs, num_warps, num_stages
        self.num_ctas, self.maxnreg, self.pre_hook = num_ctas, maxnreg, pre_hook

    def all_kwargs(self) -> Named:
        options = {name: getattr(self, name) for name in ("num_warps", "num_ctas", "num_stages", "maxnreg")}
        return self.kwargs | {name: value for name, value in options.items() if value is not None}

    def __repr__(self) -> str:
        shown = self.kwargs | {"num_warps": self.num_warps, "num_stages": self.num_stages}
        return ", ".join(f"{name}: {value}" for name, value in shown.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)

    def __hash__(self) -> int:
        return hash(frozenset(self.kwargs))


class _Decorated(KernelInterface):
    def __init__(self, fn: Any, arg_names: Sequence[str]) -> None:
        self.fn, self.arg_names = fn, list(arg_names)
        self.base_fn: Any = getattr(fn, "base_fn", fn.fn)
        self.__name__ = self.base_fn.__name__

    def _named(self, args: tuple[Any, ...], *others: Named) -> Named:
        named = dict(zip(self.arg_names, args, strict=False))
        for other in others:
            named |= other
        return named


class Heuristics(_Decorated):
    def __init__(self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Callable[[Named], Any]]) -> None:
        super().__init__(fn, arg_names)
        self.values = values

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn.run(*args, **self._completed(args, kwargs))

    def add_to(self, batch: Batch, grid: Any, args: tuple[Any, ...], kwargs: Named) -> None:
        self.fn.add_to(batch, grid, args, self._completed(args, dict(kwargs)))

    def time_ps(self, *args: Any, **kwargs: Any) -> int:
        return int(self.fn.time_ps(*args, **self._completed(args, kwargs)))

    def _completed(self, args: tuple[Any, ...], kwargs: Named) -> Named:
        for name, heuristic in self.values.items():
            kwargs[name] = heuristic(self._named(args, kwargs))
        return kwargs


class Autotuner(_Decorated):
    """Its other options say how to time a real GPU, and change nothing here."""

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Iterable[Config],
        key: Sequence[str],
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Callable[..., object] | None = None,
        post_hook: Callable[..., object] | None = None,
        prune_configs_by: Named | None = None,
        *_: Any,
        **__: Any,
    ) -> None:
        super().__init__(fn, arg_names)
        self.configs, self.keys = list(configs or ()) or [Config({})], list(key)
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        if unknown := [name for name in (*self.reset_to_zero, *self.restore_value) if name not in self.arg_names]:
            raise ValueError(f"autotune: the kernel {self.__name__} has no parameter {unknown[0]!r}")
        self.pre_hook, self.post_hook, pruning = pre_hook, post_hook, prune_configs_by or {}
        self.early_config_prune, self.perf_model = pruning.get("early_config_prune"), pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k") or 1.0
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.configs_timings: dict[Config, list[float]] = {}  # of the last tuning: the median and two quantiles, in ms
        self._tuned_on: weakref.ref[Runtime] | None = None

    def run(self, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> Any:
        if warmup:
            configs = self._pruned(args, kwargs)
            return [self.fn.run(*args, grid=grid, warmup=True, **_joined(kwargs, each)) for each in configs]
        return self.fn.run(*args, grid=grid, warmup=False, **self._configured(args, kwargs, grid))

    def add_to(self, batch: Batch, grid: Any, args: tuple[Any, ...], kwargs: Named) -> None:
        self.fn.add_to(batch, grid, args, self._configured(args, kwargs, grid))

    def _configured(self, args: tuple[Any, ...], kwargs: Named, grid: Any) -> Named:
        """The keywords of a launch with the best config, whose hook has run."""
        self.best_config = config = self._chosen(args, kwargs, grid) if len(self.configs) > 1 else self.configs[0]
        return self._keywords(config, args, kwargs)

    def _keywords(self, config: Config, args: tuple[Any, ...], kwargs: Named) -> Named:
        kwargs = _joined(kwargs, config)
        if config.pre_hook:
            config.pre_hook(self._named(args, kwargs))
        return kwargs

    def _chosen(self, args: tuple[Any, ...], kwargs: Named, grid: Any) -> Config:
        runtime, named = context.current(), self._named(args, kwargs)
        if self._tuned_on and self._tuned_on() is not runtime:  # another run may have another device
            self.cache.clear()
        self._tuned_on = weakref.ref(runtime)
        keyed = {name: _keyed(named[name]) for name in self.keys if name in named}
        key = (*keyed.values(), *(str(value.dtype) for value in named.values() if hasattr(value, "dtype")))
        if key in self.cache:
            return self.cache[key]
        configs = self._pruned(args, kwargs)
        if len(configs) == 1:
            return self.cache.setdefault(key, configs[0])
        with contextlib.ExitStack() as undo:
            # A trial may need what the hooks do, so they are given the true tensors.
            if self.pre_hook or self.post_hook or any(config.pre_hook for config in configs):
                for value in filter(is_tensor, named.values()):
                    undo.callback(_keep(value))
            times_ps = {config: self._tried(config, args, kwargs, grid) for config in configs}
        self.configs_timings = {config: [time_ps / _PS_PER_MS] * 3 for config, time_ps in times_ps.items()}
        best = min(times_ps, key=times_ps.__getitem__)
        if math.isinf(times_ps[best]):
            return best  # its launch says what is wrong
        unfit = sum(map(math.isinf, times_ps.values()))
        verdict = (
            f"autotune of {self.__name__}{''.join(f', {name}={value}' for name, value in keyed.items())}: "
            f"{best} took {text.duration(int(times_ps[best]))}, the least of {len(times_ps)} configs"
            f"{f', of which {unfit} could not run' if unfit else ''}"
        )
        runtime.recorder.note(text.printable(verdict))
        if os.environ.get("TRITON_PRINT_AUTOTUNING") == "1":
            print(verdict)
        # Triton does this after its trials, and a script may count on it.
        if self.pre_hook:
            self.pre_hook(named | best.all_kwargs(), reset_only=True)
        else:
            for name in self.reset_to_zero:
                if named.get(name) is not None:
                    _assign(named[name], 0)
        return self.cache.setdefault(key, best)

    def _tried(self, config: Config, args: tuple[Any, ...], kwargs: Named, grid: Any) -> float:
        joined = _joined(kwargs, config)
        try:
            with self._hooked(config, self._named(args, joined)):
                return int(self.fn.time_ps(*args, grid=grid, **joined))
        except (OutOfMemory, CompileTimeAssertionFailure):
            return math.inf
        except Fault as fault:
            found = fault
        # A GPU would have run this config too. A true launch puts the fault in the trace, where the debugger stops.
        context.current().recorder.note(text.printable(f"autotune of {self.__name__}: the trial of {config} failed"))
        try:
            self.fn.run(*args, grid=grid, warmup=False, **self._keywords(config, args, kwargs))
            context.current().finish_compute(f"a trial of {self.__name__} failed")
        except Fault as fault:
            found = fault
        found.add_note(f"autotune was trying {config}")
        raise found

    @contextlib.contextmanager
    def _hooked(self, config: Config, named: Named) -> Iterator[None]:
        for hook in filter(None, (config.pre_hook, self.pre_hook)):
            hook(named)
        failure = None
        try:
            yield
        except Exception as error:
            failure = error
            raise
        finally:
            if self.post_hook:
                self.post_hook(named, exception=failure)

    def _pruned(self, args: tuple[Any, ...], kwargs: Named) -> list[Config]:
        configs = self.configs
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self._named(args), **kwargs))
            if not configs:
                raise AutotunerError(f"autotune of {self.__name__}: early_config_prune left no config")
        model, most = self.perf_model, self.configs_top_k
        most = max(1, int(len(configs) * most)) if isinstance(most, float) else most
        if model and len(configs) > most:
            configs = sorted(configs, key=lambda each: model(**self._named(args, kwargs, each.all_kwargs())))[:most]
        return configs


def autotune(
    configs: Iterable[Config], key: Sequence[str], prune_configs_by: Named | None = None, *args: Any, **options: Any
) -> Callable[[Any], Autotuner]:
    options |= dict(zip(("reset_to_zero", "restore_value", "pre_hook", "post_hook"), args, strict=False))
    return lambda fn: Autotuner(fn, _parameters(fn), configs, key, prune_configs_by=prune_configs_by, **options)


def heuristics(values: Mapping[str, Callable[[Named], Any]]) -> Callable[[Any], Heuristics]:
    return lambda fn: Heuristics(fn, _parameters(fn), values)


def _parameters(kernel: Any) -> list[str]:
    if not hasattr(kernel, "arg_names"):
        raise TypeError(f"autotune and heuristics go above triton.jit, and {kernel!r} is no kernel")
    return list(kernel.arg_names)


def _joined(kwargs: Named, config: Config) -> Named:
    if twice := sorted(kwargs.keys() & config.kwargs.keys()):
        raise ValueError(f"{', '.join(twice)} cannot be given both at the launch and in autotune's configs")
    return config.all_kwargs() | kwargs


def _keyed(value: Any) -> Any:
    return tuple(value.shape) if is_tensor(value) else value


def _assign(tensor: Any, value: Any) -> None:
    """Autograd does not hear of it, as it does not of a kernel's stores."""
    tensor = tensor.base if isinstance(tensor, Reinterpreted) else tensor
    (tensor if isinstance(tensor, np.ndarray | TensorBase) else tensor.data)[...] = value  # type: ignore[index]


def _keep(tensor: Any) -> Callable[[], None]:
    """Gives the function that puts back its present values."""
    tensor = tensor.base if isinstance(tensor, Reinterpreted) else tensor
    if isinstance(tensor, np.ndarray | TensorBase):
        try:
            before = np.array(tensor)
        except NoValuesError:
            return lambda: None
        return lambda: None if np.array(tensor).tobytes() == before.tobytes() else _assign(tensor, before)
    if 0 in tensor.stride() and tensor.numel() > 1 and not tensor.is_contiguous():  # it cannot be written
        return lambda: None
    copy = tensor.detach().clone()
    return lambda: _assign(tensor, copy)
