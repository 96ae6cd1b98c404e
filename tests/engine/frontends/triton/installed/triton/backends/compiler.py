class GPUTarget:
    pass
