"""Pointers made from integers. Each belongs to the tensor that its address lies in, and is checked against that.

An address is the device's, from a cast of one of this launch's pointers, or the host's, from a `data_ptr()`.
"""

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.errors import NoValuesError
from kprof.engine.core.site import describe
from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.errors import Unsupported
from kprof.engine.frontends.triton.running import line, refusal, running
from kprof.engine.frontends.triton.types import pointer_type
from kprof.engine.frontends.triton.values import Affine, Argument, Pointer, Tile, tensor


def pointer_at(value: tensor, kind: pointer_type) -> Pointer:
    """Lanes that are in no tensor may be masked, so they are only refused if they are used."""
    if value.dtype not in (types.int64, types.uint64):
        raise refusal(f"a pointer is made from an int64 or a uint64, not from {value.dtype}")
    if (data := value._data) is None:
        raise NoValuesError(f"the address at {describe(line())} needs a value, and the run has none (--no-values)")
    addresses, size = data.astype(np.int64), kind.element_ty.itemsize
    argument, start = _owner(addresses)
    if ((addresses - start) % size)[addresses != 0].any():
        raise refusal(f"an address in {argument.name} is not aligned for {kind.element_ty}")
    if type(value) is Affine:
        strides = tuple(stride // size for stride in value.strides)
        return Pointer(kind, argument, Affine(types.int64, (value.base - start) // size, value.shape, strides))
    return Pointer(kind, argument, Tile(types.int64, value.shape, np.asarray((addresses - start) // size), value._slot))


def _owner(addresses: Array) -> tuple[Argument, int]:
    """The tensor, and the address of its lowest byte. Of views that overlap, it is the largest that has them all."""
    arguments = sorted(running().launch.arguments, key=lambda each: -each.size_bytes)
    places = [(each, start) for each in arguments for start in (each.address, each.host_address) if start]
    held = [_within(each, addresses - start) for each, start in places]
    anywhere = np.any(held, axis=0)
    if anywhere.any():
        for place, lanes in zip(places, held, strict=True):
            if (lanes == anywhere).all():
                return place
        raise refusal(
            "kprof cannot point the lanes of one value into several tensors; take them one by one", Unsupported
        )
    if addresses.any() or not arguments:
        raise refusal(
            "kprof cannot tell which tensor this address is in; it follows a pointer that this launch cast to an "
            "integer, and the data_ptr() of a PyTorch tensor that is still alive",
            Unsupported,
        )
    null = Argument("null", arguments[0].position, arguments[0].mapping, 0, 0)
    null.bytes, null.describe = np.empty(0, np.uint8), "0 elements"
    return null, 0


def _within(argument: Argument, offsets: Array) -> Array:
    inside = np.asarray((offsets >= 0) & (offsets < argument.size_bytes))
    return inside if argument.members is None else np.asarray(inside & argument.members[np.where(inside, offsets, 0)])
