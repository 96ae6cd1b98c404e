"""The onnx package's own tests of single ops: each passes, or is refused by name."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from kprof.onnx import Backend

pytestmark = pytest.mark.slow


def assert_same(got, want, case):
    if isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair, case)
    elif want is None:
        assert got is None
    else:
        want = onnx.numpy_helper.to_array(want) if isinstance(want, onnx.TensorProto) else np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol  # as onnx's runner does
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, case.atol)


def names_in(model):
    """The ops and the element types that a model has."""
    graphs, found = [model.graph], set()
    for graph in graphs:
        codes = [info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)]
        for node in graph.node:
            found.add(node.op_type)
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        found |= {onnx.TensorProto.DataType.Name(code).lower() for code in codes}
    return found


def test_every_node_test_passes_or_is_refused_by_name():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passed, wrong = 0, {}
    for case in cases:
        try:
            prepared = Backend.prepare(case.model)
            for inputs, outputs in case.data_sets:
                assert_same(list(prepared.run(inputs)), list(outputs), case)
            passed += 1
        except NotImplementedError as refusal:
            if names_in(case.model).isdisjoint(re.findall(r"\w+", str(refusal))):
                wrong[case.name] = f"refused without a name: {refusal}"
        except Exception as error:
            wrong[case.name] = repr(error)[:300]
    print(f"{passed} of {len(cases)} pass")
    assert wrong == {}
    assert passed >= 1900
