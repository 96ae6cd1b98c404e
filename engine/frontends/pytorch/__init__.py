"""PyTorch: its ops are caught as they are dispatched, and run on the device."""
