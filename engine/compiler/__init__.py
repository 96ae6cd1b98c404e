"""From the tensor graph to kernel programs, and from kernel programs to PE commands."""
