"""What a script uses: tensors, tile kernels, queues and signals."""
