"""The engine: from lazy tensors through kernels, plans and queues down to simulated PEs."""
