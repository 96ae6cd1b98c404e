def triton_key():
    return "installed"
