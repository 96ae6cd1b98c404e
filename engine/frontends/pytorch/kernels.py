"""PyTorch's tensors as the arguments of hand-written kernels, which may read and write any of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.addresses import bytes_at
from kprof.engine.frontends.pytorch import device, install
from kprof.engine.frontends.pytorch.mirror import mirror_of, storage_of
from kprof.engine.frontends.pytorch.ops.table import DTYPES
from kprof.engine.frontends.pytorch.state import plainly
from kprof.engine.tensor.tensor import Tensor


def for_kernel(tensor: Any) -> tuple[Tensor | Array, Callable[[], None]]:
    """Its twin or, if its memory has to stay the host's, an array over that; and what to call after the launch."""
    with plainly():
        if tensor.layout is not torch.strided or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"a kernel takes plain strided tensors, not a {type(tensor).__name__} of {tensor.layout}")
        tensor = tensor.detach() if tensor.dtype in DTYPES else tensor.detach().view(torch.uint8)  # fp8
        mirror = mirror_of(tensor) if install.is_installed() else None
        if mirror and (tensor.is_meta or not mirror.shared):
            return device.twin(tensor), mirror.written_on_device if tensor.numel() else lambda: None
        if mirror:
            mirror.fetch()
            mirror.written_on_host()
        storage, size = storage_of(tensor), tensor.element_size()
        memory, strides = bytes_at(storage.data_ptr(), storage.nbytes()), [stride * size for stride in tensor.stride()]
        offset = tensor.storage_offset() * size if tensor.numel() else 0
        return np.ndarray(tensor.shape, DTYPES[tensor.dtype].dtype, memory, offset, strides), lambda: None
