"""On PyTorch's own samples, each op gives in a run what it gives outside one: values, gradients and errors."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# Called directly on 16-bit floats, they give their statistics in f32, as on a GPU. The CPU rounds those.
WIDE_STATISTICS = {"native_layer_norm", "native_batch_norm", "_native_batch_norm_legit"}


@pytest.mark.parametrize(
    ("dtype", "samples", "fewest_on_device", "may_differ"),
    [
        ("float32", 2, 450, {"native_layer_norm"}),  # over one element the gradient is 0, and PyTorch's is noise
        ("bfloat16", 1, 450, WIDE_STATISTICS),
        ("int64", 1, 300, set()),
        ("mistakes", 1, 100, set()),
    ],
)
def test_pytorchs_samples_give_its_results(tmp_path, dtype, samples, fewest_on_device, may_differ):
    command = [sys.executable, Path(__file__).with_name("aten_sweep.py"), tmp_path / "run.kprof", dtype, str(samples)]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=900).stdout)
    assert {name: text for name, text in report["differences"].items() if name not in may_differ} == {}
    assert len(report["on_device"]) >= fewest_on_device, report["on_host"]
