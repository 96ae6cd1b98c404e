from triton.runtime import autotuner, jit  # noqa: F401
