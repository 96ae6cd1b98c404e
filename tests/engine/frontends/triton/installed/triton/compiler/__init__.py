class CompiledKernel:
    pass
