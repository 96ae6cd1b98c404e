import itertools
import json

import pytest

from kprof.trace import diff


@pytest.fixture
def report():
    """A report with only the promised keys. A kernel is a name, its nanoseconds, a region and a line."""

    def make(kernels=(("matmul", 1000, "h.0", 3),), **keys):
        starts = [0, *itertools.accumulate(time_ns for _, time_ns, *_ in kernels)]
        return {
            "schema": 1,
            "complete": True,
            "device": "npu",
            "clock": "simulated",
            "time_ns": starts[-1],
            "setup_ns": 0.0,
            "peak_bytes": 4096,
            "compiles": 1,
            "link_bytes": 0,
            "host_fallbacks": [],
            "findings": [],
            "kernels": [
                {"index": at + 1, "name": name, "region": region, "start_ns": starts[at], "duration_ns": time_ns}
                | {"flops": int(time_ns), "bytes": 64, "bound": "compute", "source": {"file": "m.py", "line": line}}
                for at, (name, time_ns, region, line) in enumerate(kernels)
            ],
            **keys,
        }

    return make


@pytest.fixture
def saved(tmp_path, report):
    """The figures of such a report, by way of its file."""

    def load(*kernels, **keys):
        (tmp_path / "saved.json").write_text(json.dumps(report(*kernels, **keys)))
        return diff.load(tmp_path / "saved.json")

    return load
