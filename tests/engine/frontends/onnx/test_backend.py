"""`kprof.onnx.Backend`: its interface, what its runs record, and what it refuses."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import kprof
from kprof.onnx import Backend
from kprof.trace import schema

X = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
WEIGHT = np.random.default_rng(0).standard_normal((4, 4)).astype(np.float32)


@pytest.fixture
def block(parse):
    """A layer norm, a linear layer and GELU, as an exporter of opset 11 writes them."""
    model = parse(
        """(float[n, 4] x) => (float[n, 8] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}, float two = {2}, float eps = {1e-5}> {
            ["/block/norm/ReduceMean"] m = ReduceMean<axes=[-1]>(x)  ["/block/norm/Sub"] s = Sub(x, m)
            ["/block/norm/Pow"] p = Pow(s, two)  ["/block/norm/ReduceMean_1"] v = ReduceMean<axes=[-1]>(p)
            ["/block/norm/Add"] e = Add(v, eps)  ["/block/norm/Sqrt"] r = Sqrt(e)  ["/block/norm/Div"] g = Div(s, r)
            ["/block/fc/MatMul"] h = MatMul(g, w)
            ["/block/act/Div"] a = Div(h, root)  ["/block/act/Erf"] b = Erf(a)  ["/block/act/Add"] c = Add(b, one)
            ["/block/act/Mul"] d = Mul(h, c)  ["/block/act/Mul_1"] y = Mul(d, half)
        }""",
        11,
    )
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT.repeat(2, 1), "w"))
    return model


def test_kernels_are_fused_and_named_and_lie_in_their_nodes_regions(capture, block):
    with capture() as run, kprof.region("mine"):
        Backend.run_model(block, [X])
    found = [(launch.name, launch.region) for launch in run.trace.kernels]
    assert found == [("layer_norm", "mine/block/norm"), ("matmul_gelu", "mine/block/fc")]
    assert run.trace.scalar("SELECT count(*) FROM regions WHERE name = 'block'") == 1


def test_weights_are_uploaded_once_and_only_they_and_the_outputs_are_pinned(capture, block):
    prepared = Backend.prepare(block)
    with capture() as run:
        first, second = prepared.run([X]), prepared.run({"x": X[:2]})
    np.testing.assert_allclose(second["y"], first[0][:2], atol=1e-6)
    buffers = run.trace.rows(schema.Buffer)
    assert sorted(buffer.name for buffer in buffers if buffer.pinned) == ["w", "y", "y"]
    assert [buffer.name for buffer in buffers].count("x") == 2


def test_a_prepared_model_has_values_after_a_run_without_them(capture, block):
    prepared = Backend.prepare(block)
    with pytest.raises(kprof.NoValuesError), capture(values=False):
        prepared.run([X])
    np.testing.assert_array_equal(prepared.run([X]).y, Backend.run_model(block, X).y)


def test_arithmetic_on_shapes_launches_nothing(capture, parse):
    text = """(float[n, 4] x, int64[1] parts) => (y) <int64[1] first = {0}, int64[1] last = {1}> {
        s = Shape(x) n = Gather(s, first) m = Gather(s, last) rows = Mul(n, parts) columns = Div(m, parts)
        shape = Concat<axis=0>(rows, columns) r = Reshape(x, shape) y = Relu(r) }"""
    with capture() as run:
        (y,) = Backend.run_model(parse(text), [X, np.array([2])])
    np.testing.assert_array_equal(y, X.reshape(6, 2).clip(0))
    assert [launch.name for launch in run.trace.kernels] == ["relu"]
    assert (len(run.trace.copies), run.trace.host_fallbacks) == (2, {})


@pytest.mark.parametrize("x", [X, -X])
def test_a_branch_follows_a_condition_that_the_device_computes(capture, parse, x):
    text = """(float[3, 4] x) => (y) <float zero = {0}> { s = ReduceSum<keepdims=0>(x) c = Greater(s, zero)
        y = If<then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (e) { e = Neg(x) }>(c) }"""
    with capture() as run:
        (y,) = Backend.run_model(parse(text), [x])
    np.testing.assert_array_equal(y, x.clip(0) if x.sum() > 0 else -x)
    assert (run.trace.kernel_count, run.trace.host_fallbacks) == (2, {})


def test_what_the_host_chooses_is_a_listed_fallback(capture, parse):
    with capture() as run:
        (y,) = Backend.run_model(parse("(float[3, 4] x) => (y) { r = Relu(x) y = NonZero(r) }"), [X])
    np.testing.assert_array_equal(y, np.nonzero(X > 0))
    assert run.trace.host_fallbacks == {"NonZero": 1}


def test_a_function_of_the_model_takes_its_callers_attributes(parse):
    text = """(float[3, 4] x) => (y, z) { y = local.Leak<slope=0.25>(x) z = local.Leak(x) }
        <domain: "local", opset_import: ["": 17]> Leak <slope: float = 0.5> (a) => (b) {
            b = LeakyRelu<alpha: float = @slope>(a) }"""
    y, z = Backend.run_model(parse(text), [X])
    np.testing.assert_array_equal([y, z], [np.maximum(X, X / 4), np.maximum(X, X / 2)])


def test_an_initializer_is_the_default_of_an_input(parse):
    prepared = Backend.prepare(parse("(float[3, 4] x, float k) => (y) <float k = {2}> { y = Mul(x, k) }"))
    np.testing.assert_array_equal(prepared.run([X]).y, X * 2)
    np.testing.assert_array_equal(prepared.run({"x": X, "k": np.float32(3)}).y, X * 3)


def test_a_node_runs_as_its_opset_defines_it():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((2, 2, 4), np.float32)
    assert np.all(Backend.run_node(node, [x])[0] == 1 / 4)
    assert np.all(Backend.run_node(node, [x], opset_version=11)[0] == 1 / 8)


def test_it_says_what_it_can_run(parse):
    good, bad = (parse(f"(float[3, 3] x) => (y) {{ y = {op}(x) }}") for op in ("Relu", "Det"))
    assert issubclass(kprof.onnx.Backend, onnx.backend.base.Backend)
    assert (Backend.is_compatible(good), Backend.is_compatible(bad)) == (True, False)
    assert (Backend.supports_device("CPU"), Backend.is_compatible(good, "CUDA")) == (True, False)


def test_all_that_is_unsupported_is_listed_at_once(parse):
    text = """(float[3, 3] x, bool c, string[1] words) => (y) {
        a = Det(x) b = Det(x) q = Cast<to=17>(x) g = com.microsoft.FastGelu(x) f = local.Noise(x)
        p = Pad<mode="mirror">(x, x) w = Identity(words)
        y = If<then_branch = t () => (u) { u = Bernoulli(x) }, else_branch = e () => (v) { v = Relu(x) }>(c) }
        <domain: "local", opset_import: ["": 17]> Noise (a) => (b) { b = RandomNormalLike(a) }"""
    with pytest.raises(NotImplementedError) as refusal:
        Backend.prepare(parse(text))
    assert str(refusal.value) == (
        "not supported: Bernoulli, Det (2 times), Pad with mode=mirror, RandomNormalLike, com.microsoft.FastGelu, "
        "dtype float8e4m3fn in Cast, dtype string in Identity"
    )


def test_an_opset_from_the_future_is_refused(parse):
    with pytest.raises(NotImplementedError, match="opset 99"):
        Backend.prepare(parse("(float[3] x) => (y) { y = Relu(x) }", 99))


@pytest.mark.parametrize(
    "nodes, message",
    [
        ("y = Relu(nothing)", "reads 'nothing', which nothing before it defines"),
        ("z = Relu(x)", "nothing defines the output 'y'"),
        ("y = Relu(x) y = Neg(x)", "defines 'y' a second time"),
        ("y = Add(x)", "has 1 inputs, and takes at least 2"),
        ("y = Concat(x, x)", "lacks its attribute axis"),
        ("y = Softmax<axis=1.5>(x)", "must be of the type int"),
        ("y = Squeeze<axes=[0]>(x)", "attribute axes, which that op lacks in opset 17"),
        ("y = Gelu(x)", "opset 17 has no op Gelu"),
        ("d = Cast<to=11>(x) y = Add(x, d)", "must have one type, and have f32 and f64"),
        ("i = Cast<to=7>(x) y = Sqrt(i)", "cannot be a tensor of i64"),
        ('["/fc/MatMul"] y = MatMul(x, x)', r"the MatMul node '/fc/MatMul': .*\(3, 4\) and \(3, 4\)"),
        ("i = Cast<to=7>(x) y = Div(i, i)", "an integer is divided by zero"),
        ("i = Cast<to=7>(x) z = Sub(i, i) n = Constant<value_int=-2>() y = Pow(z, n)", "Pow: .* divided by zero"),
    ],
)
def test_an_invalid_model_names_its_fault(parse, nodes, message):
    with pytest.raises(kprof.KprofError, match=message) as raised:
        Backend.run_model(parse(f"(float[3, 4] x) => (y) {{ {nodes} }}"), [X])
    assert not isinstance(raised.value, NotImplementedError)


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"z": X}, "there is no input 'z'; the model takes x"),
        ({}, "the input 'x' is missing"),
        ([X, X], "2 inputs were given"),
        ([X.T], r"is float32\[4, 3\]; the model expects x: f32\[n, 4\]"),
        ([X.astype(np.float64)], r"is float64\[3, 4\]; the model expects x: f32\[n, 4\]"),
    ],
)
def test_a_wrong_input_names_what_the_model_expects(block, inputs, message):
    with pytest.raises(kprof.KprofError, match=message):
        Backend.run_model(block, inputs)


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize("node", ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)", "ScatterElements(x, i, u)"])
@pytest.mark.parametrize("stored", [False, True])
def test_an_index_out_of_range_is_an_error(capture, parse, node, index, stored):
    text = f"""(float[3, 4] x, int64[1, 1] i) => (y) <int64[1, 1] i = {{{index}}}, float[1, 1] u = {{1}}> {{
        ["pick"] y = {node} }}"""
    with pytest.raises(kprof.KprofError, match=f"(?s)(?=.*pick).*index {index} "), capture():
        Backend.run_model(parse(text), [X] if stored else [X, np.array([[index]])])


def test_without_the_extra_the_import_names_the_install_command():
    code = "import sys; sys.modules['onnx'] = None; import kprof; kprof.onnx"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stderr.endswith("kprof.onnx needs the onnx extra: pip install '.[onnx]'\n")
