"""`triton.testing`. Times are the simulated device's."""

import csv
import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kprof.engine.runtime import context

_MODES = ("min", "max", "mean", "median", "all")
_PS_PER_MS = 10**9


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    fast_flush: bool = True,
) -> Any:
    """In milliseconds. The device has no noise, so one call is timed, after one that uploads and tunes."""
    if return_mode not in _MODES:
        raise ValueError(f"return_mode is one of {', '.join(_MODES)}, not {return_mode!r}")
    if not all(0 <= quantile <= 1 for quantile in quantiles or ()):
        raise ValueError(f"quantiles are from 0 to 1, not {quantiles}")
    _finished_ps(fn())
    for each in grad_to_none or ():
        each.grad = None
    start_ps = _finished_ps()
    time_ms = (_finished_ps(fn()) - start_ps) / _PS_PER_MS
    if quantiles is not None:
        return time_ms if len(quantiles) == 1 else [time_ms] * len(quantiles)
    return [time_ms] if return_mode == "all" else time_ms


def do_bench_cudagraph(fn: Callable[[], object], rep: float = 20, *args: Any, **options: Any) -> Any:
    return do_bench(fn, 0, rep, *args, **options)


def _finished_ps(result: object = None) -> int:
    """A lazy tensor is computed only while something holds it, as `result` does."""
    context.flush()
    runtime = context.current()
    runtime.synchronize("do_bench")
    return runtime.driver.now_ps


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    atol, rtol = (each(x.dtype) if callable(each) else each for each in (1e-2 if atol is None else atol, rtol or 0))
    np.testing.assert_allclose(_array(x), _array(y), rtol=rtol, atol=atol, equal_nan=True, err_msg=err_msg)


def _array(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    array = np.asarray(value)
    return array if array.dtype.kind in "biufc" else array.astype(np.float32)


@dataclass
class Benchmark:
    x_names: list[str]
    x_vals: list[Any]
    line_arg: str
    line_vals: list[Any]
    line_names: list[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Any = None


class Mark:
    """It gives tables, and draws no plots."""

    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn, self.benchmarks = fn, benchmarks

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str | None = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **kwargs: Any,
    ) -> Any:
        pandas = importlib.import_module("pandas") if return_df else None
        if show_plots:
            print("kprof: perf_report draws no plots, and prints their tables", file=sys.stderr)
        frames, given = [], self.benchmarks
        for benchmark in [given] if isinstance(given, Benchmark) else given:
            unit = f" ({benchmark.ylabel})" if benchmark.ylabel else ""
            header = [*benchmark.x_names, *(f"{name}{unit}" for name in benchmark.line_names)]
            rows = [self._row(benchmark, x, kwargs) for x in benchmark.x_vals]
            if diff_col and len(benchmark.line_vals) == 2:
                header, rows = [*header, "Diff"], [[*row, row[-1] - row[-2]] for row in rows]
            cells = [header, *([_cell(value, save_precision) for value in row] for row in rows)]
            if print_data or show_plots:
                widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
                print(f"{benchmark.plot_name}:", *("  ".join(map(str.rjust, row, widths)) for row in cells), sep="\n")
            if save_path:
                Path(save_path).mkdir(parents=True, exist_ok=True)
                with Path(save_path, f"{benchmark.plot_name}.csv").open("w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows(cells)
            if pandas:
                frames.append(pandas.DataFrame(rows, columns=header))
        return None if not pandas else frames[0] if isinstance(given, Benchmark) else frames

    def _row(self, benchmark: Benchmark, x: Any, kwargs: dict[str, Any]) -> list[Any]:
        names = benchmark.x_names
        row = list(x) if isinstance(x, list | tuple) else [x] * len(names)
        if len(row) != len(names):
            raise ValueError(f"{benchmark.plot_name}: {x} is not one value for each of {', '.join(names)}")
        given = dict(zip(names, row, strict=True)) | benchmark.args | kwargs
        results = [self.fn(**given, **{benchmark.line_arg: line}) for line in benchmark.line_vals]
        return row + [result[0] if isinstance(result, list | tuple) else result for result in results]


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    return lambda fn: Mark(fn, benchmarks)


def _cell(value: Any, precision: int) -> str:
    return f"{value:.{precision}f}" if isinstance(value, float) else str(value)
