"""The part of Triton that runs on the host: tuning, timing, and what a script asks about kernels and the device."""
