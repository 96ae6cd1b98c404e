"""The simulated machine: its description, memory, fabric and PEs, and the tile language that runs on them."""
