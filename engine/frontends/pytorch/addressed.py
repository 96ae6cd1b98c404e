"""The tensors whose `data_ptr()` the script has taken. A kernel may reach those through a table of addresses."""

import weakref
from collections.abc import Iterator
from typing import Any

import torch

from kprof.engine.frontends.pytorch.mirror import storage_of
from kprof.engine.frontends.pytorch.state import plainly

# A view may die as soon as it has given its address, so what is kept is its storage and its layout.
_addresses: "weakref.WeakKeyDictionary[Any, dict[tuple[Any, ...], int]]" = weakref.WeakKeyDictionary()


def note(tensor: Any, address: int) -> None:
    with plainly():
        if address and tensor.layout is torch.strided and not tensor.is_nested:
            storage = storage_of(tensor)
            key = storage.nbytes(), tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
            _addresses.setdefault(storage, {})[key] = address


def tensors() -> Iterator[tuple[Any, int]]:
    """Each that is still alive, with its address."""
    for storage, views in list(_addresses.items()):
        for (size_bytes, dtype, *layout), address in list(views.items()):
            if size_bytes == storage.nbytes():  # or else it has moved
                with plainly():
                    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, *layout)
                yield tensor, address


def forget() -> None:
    _addresses.clear()
