"""Whichever way a script looks at a tensor, or shares its memory, it sees what plain PyTorch shows."""

import copy
import ctypes
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import kprof


def saved(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue())).tolist()


def in_a_thread(tensor):
    found = []
    worker = threading.Thread(target=lambda: found.append((tensor + 1).tolist()))
    worker.start()
    worker.join()
    return found


READS = {
    "tolist": lambda t: t.tolist(),
    "numpy": lambda t: t.numpy().tolist(),
    "asarray": lambda t: np.asarray(t).tolist(),
    "repr": repr,
    "format": lambda t: f"{t[1]:.2f} {t}",
    "item": lambda t: t[2].item(),
    "conversions": lambda t: (float(t[1]), int(t[2]), bool(t[0]), complex(t[1]), "abcdefg"[t.long()[1]]),
    "iteration": lambda t: [each.item() for each in t],
    "list of floats": lambda t: torch.tensor([t[1], t[2]]).tolist(),
    "list of integers": lambda t: torch.tensor([[t.long()[1]], [t.long()[2]]]).tolist(),
    "list of bools": lambda t: torch.tensor([t[0] > 1, t[2] > 1]).tolist(),
    "NumPy's list": lambda t: np.array([t[1], t[2]]).tolist(),
    "pickle": lambda t: pickle.loads(pickle.dumps(t)).tolist(),
    "save": saved,
    "deepcopy": lambda t: copy.deepcopy(t).tolist(),
    "dlpack": lambda t: np.from_dlpack(t).tolist(),
    "address": lambda t: list((ctypes.c_float * 3).from_address(t.data_ptr())),
    "storage": lambda t: t.untyped_storage().tolist(),
    "bits": lambda t: t.view(torch.int16).add(1).tolist(),
    "equal": lambda t: (torch.equal(t, t + 0), torch.allclose(t, t + 1)),
    "C++": lambda t: [part.shape for part in torch.ones(9).tensor_split(t.long())],
    "thread": in_a_thread,
}


@pytest.mark.parametrize("name", READS)
def test_a_read_sees_pending_ops_and_writes(capture, name):
    def program():
        made, changed = torch.tensor([0.0, 1, 2]) * 2, torch.tensor([0.0, 1, 2])
        changed.mul_(3)
        return READS[name](made), READS[name](changed)

    with capture() as run:
        found = program()
    assert found == program()
    assert "mul" in run.trace.kernels[0].name


def test_a_seed_set_between_pending_ops_means_the_same(as_pytorch):
    def program():
        a = torch.rand(5) * 2
        torch.manual_seed(7)
        b = torch.nn.functional.dropout(a + 1, 0.5)
        torch.manual_seed(7)
        return a, b, torch.randn_like(b) + b, (a * 2).normal_(), (a * 2)[1:3].uniform_()._base, torch.randperm(9)

    as_pytorch(program)


@pytest.mark.parametrize("share", [torch.from_numpy, torch.as_tensor, torch.from_dlpack])
def test_an_op_sees_a_shared_array_as_it_was_at_its_line(as_pytorch, share):
    def program():
        array = np.arange(6, dtype=np.float32)
        x = share(array)
        before = x * 2
        array[:] = 9
        after = x * 2
        x[1:3].add_(before[1:3])
        return before, after, array.copy(), x + 1

    as_pytorch(program)


def test_the_array_of_a_result_stays_its_memory(as_pytorch):
    def program():
        x = torch.arange(6.0) * 2
        array = x.numpy()[1:]
        x += 1
        seen = array.copy()
        array[0] = -5
        y = x * 3
        array[1] = -6
        del array
        return seen, y, x * 3

    as_pytorch(program)


def test_a_write_through_an_address_is_seen(as_pytorch):
    def program():
        x, blank = torch.arange(8.0) * 2, torch.empty(8)
        ctypes.memmove(blank.data_ptr(), x.data_ptr(), 32)
        ctypes.memset(x.data_ptr(), 0, 8)
        return x + blank

    as_pytorch(program)


def test_one_element_is_downloaded_alone(capture):
    with capture() as run:
        assert (torch.ones(100, 100) * 2)[3, 4].item() == 2
    assert [copy.bytes for copy in run.trace.copies if copy.direction == "download"] == [4]


def test_tensors_are_plain_after_a_capture(capture):
    weight, methods = torch.ones(4), dict(vars(torch.Tensor))
    with capture():
        result = weight.cuda() * 2
        weight += 1
    assert (result.device.type, result.tolist(), weight.tolist()) == ("cpu", [2] * 4, [2] * 4)
    assert dict(vars(torch.Tensor)) == methods
    weight += 1
    with capture():
        assert (weight * 2).tolist() == [6] * 4


def test_tensors_cross_into_an_inner_capture(capture):
    with capture() as outer:
        x = torch.ones(4).exp()
        with capture() as inner:
            y = x.log()
        assert (y + 1).tolist() == pytest.approx([2] * 4)
    assert [[k.name for k in run.trace.kernels] for run in (outer, inner)] == [["fill", "exp", "add"], ["log"]]


def test_without_values_a_read_names_the_flag(capture):
    with capture(values=False) as run:
        x = torch.linalg.inv(torch.randn(4, 4) * 2) + 1
        assert (torch.arange(4) * 2).tolist() == [0, 2, 4, 6]
        with pytest.raises(kprof.NoValuesError, match="--no-values"):
            x.tolist()
    assert x.isnan().all()
    assert "aten.linalg_inv_ex" in run.trace.host_fallbacks


def test_a_sparse_tensor_and_its_values_see_each_others_writes(as_pytorch):
    def program():
        sparse = torch.eye(3).to_sparse()
        before = sparse.values() * 2
        sparse.div_(4)
        after = sparse._values() * 2
        sparse._values().add_(1)
        return before, after, sparse.to_dense()

    as_pytorch(program, fallbacks=["aten.to_sparse", "aten.div_", "aten.to_dense"])


def test_a_pool_of_threads_works_before_during_and_after_a_capture(capture):
    def add(pool, x):
        return pool.submit(lambda: (x + 1).tolist()).result()

    with ThreadPoolExecutor(1) as older, ThreadPoolExecutor(1) as newer:
        assert add(older, torch.ones(2)) == [2, 2]
        for _ in range(2):
            with capture() as run:
                assert [add(pool, torch.ones(2).mul_(2)) for pool in (older, newer)] == [[3, 3]] * 2
            assert sum("add" in kernel.name for kernel in run.trace.kernels) == 2
            assert [add(pool, torch.ones(2)) for pool in (older, newer)] == [[2, 2]] * 2


def test_a_fill_that_is_refused_leaves_the_values(as_pytorch):
    def program():
        x = torch.arange(4.0) * 2
        with pytest.raises(RuntimeError, match="std"):
            x.normal_(0, -1)
        return x + 1

    as_pytorch(program)
