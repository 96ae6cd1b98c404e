"""`torch.cuda.default_generators[0]`, from which hand-written kernels take a seed and an offset for Philox."""

import zlib
from typing import Any

import numpy as np
import torch

from kprof.engine.frontends.pytorch.placement import CUDA


class DefaultGenerator(torch.Generator):  # type: ignore[misc]
    """The CPU's generator draws for it. Each state of that has a seed and an offset, which are a GPU's whole state."""

    device = CUDA

    def __init__(self) -> None:
        self._states: dict[tuple[int, int], bytes] = {}  # the CPU's, for those that were handed out or set
        self._last = b"", (0, 0)

    def _place(self) -> tuple[int, int]:
        state = torch.get_rng_state().numpy().tobytes()
        if state != self._last[0]:
            self._last = state, (torch.initial_seed(), 4 * zlib.crc32(state))
        self._states[self._last[1]] = state
        return self._last[1]

    def _move(self, seed: int, offset: int) -> None:
        if (seed, offset) not in self._states:
            # The state begins with its seed, which stays whatever the numbers are drawn from.
            drawn = torch._C.Generator().manual_seed(hash((seed, offset)) % 2**32).get_state().numpy().tobytes()
            self._states[seed, offset] = np.uint64(seed).tobytes() + drawn[8:]
        self._last = self._states[seed, offset], (seed, offset)
        torch.set_rng_state(torch.frombuffer(bytearray(self._last[0]), dtype=torch.uint8))

    def get_state(self) -> Any:
        return torch.from_numpy(np.array(self._place(), np.uint64).view(np.uint8))

    def set_state(self, new_state: Any) -> "DefaultGenerator":
        if new_state.numel() == 16:
            self._move(*new_state.cpu().numpy().view(np.uint64).tolist())
        else:  # from `torch.cuda.get_rng_state`
            torch.set_rng_state(new_state.cpu())
        return self

    def get_offset(self) -> int:
        return self._place()[1]

    def set_offset(self, offset: int) -> "DefaultGenerator":
        self._move(torch.initial_seed(), offset)
        return self

    def manual_seed(self, seed: int) -> "DefaultGenerator":
        torch.default_generator.manual_seed(seed)
        return self

    def seed(self) -> int:
        return int(torch.default_generator.seed())

    def initial_seed(self) -> int:
        return int(torch.initial_seed())
