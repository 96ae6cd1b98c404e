"""Kernel programs as C, for the `cpu` device."""
