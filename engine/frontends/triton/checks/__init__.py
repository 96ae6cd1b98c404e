"""What `--check` adds to a Triton kernel."""
