"""The bundled examples, and the flags that each needs."""

from pathlib import Path
from typing import NamedTuple


class Demo(NamedTuple):
    module: str
    about: str
    device: str | None = None
    check: bool = False
    no_values: bool = False

    @property
    def path(self) -> Path:
        return Path(__file__).parent / f"{self.module}.py"


DEMOS = {
    "transformer": Demo("transformer", "a small transformer on kprof.Tensor (the default)"),
    "attention": Demo("attention", "attention as a tile kernel"),
    "pipeline": Demo("pipeline", "copy and compute queues that overlap"),
    "parallel": Demo("parallel", "a tensor-parallel block and its all-reduces, on npu-x4", device="npu-x4"),
    "softmax": Demo("softmax", "a tile kernel with a bug, for the tutorial"),
    "out-of-bounds": Demo("faults/out_of_bounds", "a Triton store with no mask"),
    "deadlock": Demo("faults/deadlock", "two queues that wait for each other"),
    "out-of-memory": Demo("faults/out_of_memory", "a loop that keeps its caches", no_values=True),
    "race": Demo("faults/race", "a missing wait that this run's timing hides", check=True),
    "undefined-read": Demo("faults/undefined_read", "a maximum over masked lanes", check=True),
    "overflow": Demo("faults/overflow", "a 32-bit offset that wraps", check=True, no_values=True),
    "nan": Demo("faults/nan", "a softmax of a row that is all padding", check=True),
}
