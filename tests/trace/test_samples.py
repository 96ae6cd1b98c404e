import json

import numpy as np
import pytest

import kprof
from kprof import Tensor
from kprof.trace import samples, schema
from kprof.trace.spans import Kind


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "bfloat16"])
@pytest.mark.parametrize("shape", [(), (7,), (3, 300, 250)])
def test_a_summary_is_of_all_the_finite_values_and_counts_the_rest(dtype, shape):
    array = np.random.default_rng(0).normal(3, 50, shape).astype(Tensor.empty(0, dtype).dtype)
    array.flat[5:20_000:3], array.flat[100_000::7] = np.nan, -np.inf
    wide = array.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    expected = (finite.min(), finite.max(), finite.mean(), np.isnan(wide).sum(), np.isinf(wide).sum())
    assert samples.summarize(array.T) == pytest.approx(expected, rel=1e-4)


def test_edge_cases_of_summaries():
    assert samples.summarize(np.zeros(0)) == (None, None, None, 0, 0)
    assert samples.summarize(np.full(3, np.nan)) == (None, None, None, 3, 0)
    assert samples.summarize(np.array([True, False])) == (0, 1, 0.5, 0, 0)
    assert samples.summarize(np.full(4, 2**62)).mean == 2**62
    assert samples.summarize(np.full(4, 3e38, np.float32)).mean == pytest.approx(3e38)


def test_each_output_has_a_summary_and_an_even_sample_of_what_was_written(capture):
    array = np.random.default_rng(0).standard_normal((3, 100, 70), np.float32)
    with capture() as run:
        x = Tensor(array)
        root = x.sqrt().realize()
        (root > 0).realize()
        root[1, 5] = 9
    trace = run.trace
    (upload,), (first,), (mask,), (row,) = (
        samples.of_command(trace, each.command_id) for each in (*trace.copies, *trace.kernels)
    )
    steps, kept = samples.values(trace, upload)
    assert kept.size <= samples.ELEMENTS and (kept == array[tuple(slice(None, None, step) for step in steps)]).all()
    assert (first.nans, first.max, first.first_nan) == ((array < 0).sum(), np.sqrt(array.max()), 1)
    assert (mask.dtype, mask.mean) == ("bool", pytest.approx((array > 0).mean()))
    assert samples.values(trace, mask)[1].dtype == bool
    assert (json.loads(row.shape), row.min, row.max, row.nans) == ([70], 9, 9, 0)
    assert [samples.latest(trace, row.buffer_id, at) for at in (0, row.time_ps - 1, row.time_ps)] == [None, first, row]


def test_past_its_budget_a_trace_keeps_summaries_alone(capture, monkeypatch):
    monkeypatch.setattr(samples, "BUDGET_BYTES", 2500)
    with capture() as run:
        for value in range(4):
            Tensor.full(256, float(value)).realize()
    assert [(row.mean, len(row.data)) for row in run.trace.rows(schema.Sample)] == [
        (0, 1024),
        (1, 1024),
        (2, 0),
        (3, 0),
    ]


def test_a_trace_has_each_kernels_tensor_ops_and_each_tiles_life(capture, this_line):
    @kprof.kernel
    def twice(x, tl):
        tl.store(x, tl.load(x, (2, 8)) * 2)

    with capture() as run:
        x, line = (Tensor(np.ones((2, 8), np.float32)) + 1).exp(), this_line()
        twice[1](x)
    trace, (fused, tile) = run.trace, run.trace.kernels
    ops = trace.rows(schema.TensorOp, "WHERE list_id = ?", fused.ops_id)
    assert [(op.op, op.type, trace.location(op.source_id).line) for op in ops] == [
        (name, "f32[2, 8]", line) for name in ("add", "exp")
    ]
    rows, tiles = trace.detail(tile), trace.detail(tile, "tiles")
    assert tiles["end_ps"].tolist() == [rows[rows["kind"] == kind]["end_ps"].item() for kind in (Kind.MATH, Kind.WRITE)]
    assert {(trace.row(schema.Name, op).text, size) for op, size in tiles[["op", "bytes"]].tolist()} == {
        ("f32[2, 8]", 64)
    }
