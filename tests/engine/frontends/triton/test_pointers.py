"""Block pointers, descriptors, atomics, and pointers made from addresses."""

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import kprof


def test_a_block_pointer_pads_and_clips_at_the_edges_that_it_checks(triton, tl):
    @triton.jit
    def kernel(x, padded, out, rows, PADDING: tl.constexpr):
        source = tl.make_block_ptr(x, (5, rows), (1, 5), (-1, 0), (8, 4), (0, 1))
        for step in range(2):
            block = tl.load(source, boundary_check=(0, 1), padding_option=PADDING)
            tl.store(tl.make_block_ptr(padded, (8, 8), (8, 1), (0, 4 * step), (8, 4), (1, 0)), block)
            target = tl.make_block_ptr(out, (5, rows), (rows, 1), (-1, 4 * step), (8, 4), (1, 0))
            tl.store(target, block.to(target.dtype.element_ty), boundary_check=(0, 1))
            source = tl.advance(source, (0, 4))

    x, padded, out = np.arange(1.0, 31).reshape(6, 5), np.ones((8, 8)), np.zeros((5, 6), np.float16)
    for option, fill in (("", 0), ("nan", np.nan)):
        kernel[(1,)](x, padded, out, 6, option)
        assert_array_equal(padded, np.pad(x.T, ((1, 2), (0, 2)), constant_values=fill))
        assert_array_equal(out, x.T)


def test_an_edge_that_is_not_checked_must_be_in_the_argument(triton, tl):
    @triton.jit
    def kernel(x):
        tl.load(tl.make_block_ptr(x, (3, 4), (4, 1), (0, 0), (4, 4), (1, 0)), boundary_check=(1,))

    kernel[(1,)](np.zeros(16))
    with pytest.raises(kprof.OutOfBounds, match=r"lane \(3, 0\) .* touches x\[12\]"):
        kernel[(1,)](np.zeros(12))


@pytest.mark.parametrize("wrap", [np.array, torch.tensor, kprof.Tensor])
def test_descriptors_from_the_host_and_from_the_kernel_agree(triton, tl, wrap):
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def kernel(source, out, rows):
        target = tl.make_tensor_descriptor(out, [rows, 12], [12, 1], source.block_shape)
        at = [tl.program_id(0) * source.block_shape[0], tl.program_id(1) * 8]
        tl.store_tensor_descriptor(target, at, source.load(at) + source.shape[0])
        target.atomic_add(at, tl.load_tensor_descriptor(source, at))

    x, out = np.arange(72, dtype=np.float32).reshape(6, 12), np.zeros((6, 12), np.float32)
    kernel[(2, 2)](TensorDescriptor.from_tensor(wrap(x), [4, 8]), out, 5)
    assert_array_equal(out, np.vstack([2 * x[:5] + 6, np.zeros(12)]))
    with pytest.raises(ValueError, match="multiples of 16 bytes"):
        TensorDescriptor.from_tensor(wrap(x[:, :3].copy()), [4, 8])


def test_a_descriptor_gathers_and_scatters_rows(triton, tl):
    @triton.jit
    def kernel(x, out):
        source, target = [tl.make_tensor_descriptor(each, [6, 4], [4, 1], [1, 4]) for each in (x, out)]
        target.scatter(source.gather(tl.arange(0, 4) * 2, 2), 3 - tl.arange(0, 4), 0)

    x, out = np.arange(24.0).reshape(6, 4), np.ones((6, 4))
    kernel[(1,)](x, out)
    assert_array_equal(out, np.vstack([np.pad(x[4::-2, 2:], ((1, 0), (0, 2))), np.ones((2, 4))]))


ATOMICS = {
    "add": np.add,
    "max": max,
    "min": min,
    "xchg": lambda old, new: new,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@pytest.mark.parametrize(
    ("dtype", "count"), [(np.int32, 7), (np.uint64, 7), (np.float32, 4), (np.float16, 1), (bfloat16, 1)]
)
def test_lanes_that_share_an_address_take_turns(triton, tl, dtype, count):
    @triton.jit
    def kernel(memory, places, values, olds, OP: tl.constexpr):
        at = tl.arange(0, 64)
        tl.store(olds + at, OP(memory + tl.load(places + at), tl.load(values + at), mask=at % 7 != 0))

    rng = np.random.default_rng(0)
    for name, combine in list(ATOMICS.items())[:count]:
        for places in (np.arange(64), rng.geometric(0.3, 64)):
            (memory, values), olds = rng.uniform(0, 99, (2, 64)).astype(dtype), np.ones(64, dtype)
            expected, found = memory.copy(), np.zeros(64, dtype)
            for lane in np.flatnonzero(np.arange(64) % 7):
                found[lane] = expected[places[lane]]
                expected[places[lane]] = combine(found[lane], values[lane])
            kernel[(1,)](memory, places, values, olds, getattr(tl, f"atomic_{name}"))
            assert (memory.tolist(), olds.tolist()) == (expected.tolist(), found.tolist()), name


def test_one_lane_wins_a_compare_and_swap(triton, tl):
    @triton.jit
    def kernel(slots, olds):
        at = tl.arange(0, 8)
        tl.store(olds + at, tl.atomic_cas(slots + at // 4, tl.zeros_like(at), at + 1))

    slots, olds = np.array([0, 9], np.int32), np.zeros(8, np.int32)
    kernel[(1,)](slots, olds)
    assert (slots.tolist(), olds.tolist()) == ([1, 9], [0, 1, 1, 1, 9, 9, 9, 9])


def test_a_lock_of_atomics_guards_plain_accesses(triton, tl):
    @triton.jit
    def kernel(lock, total, counter, tickets):
        tl.store(tickets + tl.program_id(0), tl.atomic_add(counter, 1, sem="relaxed"))
        while tl.condition(tl.atomic_cas(lock, 0, 1) == 1):
            pass
        tl.store(total, tl.load(total) + 1)
        tl.atomic_xchg(lock, 0)

    lock, total, counter, tickets = (np.zeros(n, np.int32) for n in (1, 1, 1, 24))
    kernel[(24,)](lock, total, counter, tickets)
    assert (lock[0], total[0], sorted(tickets)) == (0, 24, list(range(24)))
    lock[0] = 1
    with pytest.raises(kprof.Deadlock, match="lock"):
        kernel[(3,)](lock, total, counter, tickets)


def test_a_flag_hands_data_to_an_earlier_program(triton, tl):
    @triton.jit
    def kernel(given: tl.const, passed, out, flag):
        if tl.program_id(0) == 0:
            while tl.atomic_load(flag) == 0:
                pass
            tl.store(out, tl.load(passed))
        else:
            tl.store(passed, tl.load(given).to(tl.core.get_int_dtype(8, signed=False)))
            tl.atomic_store(flag, 1)

    out = np.zeros(1, np.int32)
    kernel[(2,)](np.array([-1]), np.zeros(1, np.int32), out, np.zeros(1, np.int32))
    assert out[0] == 255


def test_a_releasing_atomic_waits_for_earlier_stores(triton, tl):
    @triton.jit
    def kernel(x, flag, SEM: tl.constexpr):
        tl.store(x, 1)
        tl.atomic_xchg(flag, 1, sem=SEM)

    x, flag = np.zeros(1), np.zeros(1, np.int32)
    assert kernel.time_ps(x, flag, "release", grid=(1,)) > kernel.time_ps(x, flag, "relaxed", grid=(1,))
    with pytest.raises(triton.CompilationError, match=r"atomic_xchg works on .*, not on int8"):
        kernel[(1,)](x, np.zeros(1, np.int8), "release")


@pytest.fixture
def doubling(triton, tl):
    @triton.jit
    def kernel(sources, targets, n):
        at = tl.arange(0, 8)
        source = tl.load(sources + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        target = tl.load(targets + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        tl.store(target + at, 2 * tl.load(source + at, at < n), at < n)

    return kernel


def table(tensors):
    return torch.tensor([each.data_ptr() for each in tensors], device="cuda")


def test_a_table_of_addresses_reaches_its_tensors_in_order_with_other_ops(doubling):
    x, whole = torch.arange(6.0, device="cuda"), torch.ones(2, 6, device="cuda") * 3
    inputs, outputs = [x, whole[1]], [torch.empty(6, device="cuda") for _ in range(2)]
    sources, targets = table(inputs), table(outputs)
    for turn in (1, 2):
        x += 1
        doubling[(2,)](sources, targets, 6)
        assert (outputs[0] + outputs[1]).tolist() == [2 * (n + turn) + 6 for n in range(6)]
    with pytest.raises(IndexError, match=r"lane 6 of the load .* outside its 6 fp32 elements"):
        doubling[(1,)](sources, targets, 7)
        outputs[0].tolist()


def test_an_address_in_no_tensor_is_refused_unless_it_is_null_and_unused(triton, doubling):
    nulls = np.zeros(1, np.int64)
    doubling[(1,)](nulls, nulls, 0)
    with pytest.raises(kprof.OutOfBounds, match=r"touches null\[0\]"):
        doubling[(1,)](nulls, nulls, 1)
    with pytest.raises(NotImplementedError, match="cannot tell which tensor"):
        doubling[(1,)](nulls + 4096, nulls, 1)


def test_a_pointer_survives_being_an_integer(triton, tl):
    @triton.jit
    def kernel(x, out, MIXED: tl.constexpr):
        at = tl.arange(0, 4)
        addresses = tl.where((at > 1) & MIXED, out.to(tl.int64), x.to(tl.int64)) + at * at * 8
        tl.store(((out + at).to(tl.uint64) + 8).to(out.dtype), tl.load(addresses.to(x.dtype)))

    x, out = np.arange(10.0), np.zeros(5)
    kernel[(1,)](x, out, False)
    assert out.tolist() == [0, 0, 1, 4, 9]
    with pytest.raises(NotImplementedError, match="several tensors"):
        kernel[(1,)](x, out, True)
