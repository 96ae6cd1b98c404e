"""What a launch returns in place of Triton's compiled kernel."""

from collections.abc import Callable
from typing import Any, NoReturn

from kprof.engine.frontends.triton.errors import Unsupported
from kprof.engine.frontends.triton.host.driver import REGISTERS
from kprof.engine.frontends.triton.launch import Variant


class CompiledKernel:
    """It is its own `metadata`. A PE has no registers to count, so `n_regs` is nominal."""

    n_regs, n_spills, num_ctas = REGISTERS, 0, 1

    def __init__(self, kernel: Any, variant: Variant, constants: dict[str, Any]) -> None:
        self._kernel, self._variant, self._constants = kernel, variant, constants
        self.name, self.num_warps, self.num_stages = kernel.__name__, variant.warps, variant.stages

    @property
    def metadata(self) -> "CompiledKernel":
        return self

    @property
    def shared(self) -> int:
        """The scratchpad that a program takes. It is never 0, as scripts divide by it."""
        if self._variant.scratchpad_bytes is None:
            raise Unsupported(
                f"kprof learns the scratchpad that {self.name} takes from tensors and a grid, and has had none"
            )
        return max(1, self._variant.scratchpad_bytes)

    @property
    def asm(self) -> NoReturn:
        raise Unsupported(f"kprof runs {self.name} as Python, so it has no `asm`: no IR, PTX or machine code")

    def _init_handles(self) -> None:
        """There is nothing to load."""

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def launch(*args: Any, stream: object = None) -> None:
            """Triton takes the constexprs here since 3.3, and did not before."""
            names = self._kernel.arg_names
            if len(args) != len(names):
                names = [name for name in names if name not in self._constants]
            if len(args) != len(names):
                raise TypeError(f"kernel {self.name} takes {', '.join(names)}, and was given {len(args)} arguments")
            options = {"num_warps": self.num_warps, "num_stages": self.num_stages}
            self._kernel[grid](**options | dict(zip(names, args, strict=True)) | self._constants)

        return launch
