"""Host functions: traced from Python, and run compiled to C or interpreted."""
