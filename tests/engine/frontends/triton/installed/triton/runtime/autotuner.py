class Autotuner:
    pass


class Config:
    pass


class OutOfResources(Exception):
    pass
