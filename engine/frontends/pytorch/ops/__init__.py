"""ATen ops on tensors. Importing this package fills the table."""

from kprof.engine.frontends.pytorch.ops import (  # noqa: F401
    activations,
    decompositions,
    factories,
    indexing,
    joining,
    losses,
    norms,
    pointwise,
    products,
    reductions,
    upsampling,
    windows,
)
