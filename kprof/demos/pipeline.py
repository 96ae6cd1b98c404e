"""Double buffering with explicit queues: one batch uploads while another is computed and a third returns."""

from typing import Any

import numpy as np

import kprof
from kprof import Queue, Signal, Tensor

BATCHES, ROWS, WIDTH, PROGRAMS = 6, 512, 512, 16
BLOCK = ROWS // PROGRAMS


@kprof.kernel
def project(x: Any, w: Any, y: Any, tl: Any) -> None:
    at = tl.program_id(0) * BLOCK * WIDTH * 4
    rows = tl.load(x + at, (BLOCK, WIDTH))
    product = tl.composite(op="gemm", a=rows, b=tl.ref(w, (WIDTH, WIDTH)), out_ptr=y + at)
    tl.wait(product)


def main() -> None:
    rng = np.random.default_rng(0)
    batches = rng.standard_normal((BATCHES, ROWS, WIDTH), np.float32)
    matrix = rng.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    results = np.full_like(batches, np.nan)

    w = Tensor(matrix)
    inputs = [Tensor.empty((ROWS, WIDTH), name=f"input{side}") for side in range(2)]
    outputs = [Tensor.empty((ROWS, WIDTH), name=f"output{side}") for side in range(2)]
    upload, worker, download = Queue("copy", "upload"), Queue("compute", "worker"), Queue("copy", "download")
    loaded, computed, saved = Signal("loaded"), Signal("computed"), Signal("saved")

    for n in range(BATCHES):
        x, y = inputs[n % 2], outputs[n % 2]
        with kprof.region(f"batch {n}"):
            if n >= 2:  # batch n - 2 had these buffers
                upload.wait(computed, n - 1)
                worker.wait(saved, n - 1)
            upload.copy(x, batches[n]).signal(loaded, n + 1).submit()
            worker.wait(loaded, n + 1).launch(project, PROGRAMS, x, w, y).signal(computed, n + 1).submit()
            download.wait(computed, n + 1).copy(results[n], y).signal(saved, n + 1).submit()

    try:
        kprof.synchronize()
        print(f"largest difference from NumPy: {np.abs(results - batches @ matrix).max():.1e}")
    except kprof.NoValuesError:
        print("nothing to compare: the run has no values")


if __name__ == "__main__":
    main()
