"""Tile kernels by name."""

from collections.abc import Iterator
from typing import Generic, TypeVar

Kernel = TypeVar("Kernel")


class Registry(Generic[Kernel]):
    def __init__(self) -> None:
        self._kernels: dict[str, Kernel] = {}

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            known = ", ".join(self._kernels) or "none"
            raise KeyError(f"no kernel is registered as {name!r}; registered: {known}")
        return self._kernels[name]

    def __contains__(self, name: object) -> bool:
        return name in self._kernels

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def register(self, name: str, kernel: Kernel, replace: bool = False) -> None:
        if name in self._kernels and not replace:
            raise ValueError(f"a kernel named {name!r} is already registered; use @kprof.kernel(name=...) for this one")
        self._kernels[name] = kernel

    def clear(self) -> None:
        self._kernels.clear()
