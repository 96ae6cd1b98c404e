"""Replacing a framework's attributes for as long as a recording lasts."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

_ABSENT = object()


class Patches(contextlib.ExitStack):
    """Everything that it has changed is put back as it closes."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        own = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if own is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, own)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` is given the original, and then the call's arguments."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.set(owner, name, wrapped)
