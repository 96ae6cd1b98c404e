from types import SimpleNamespace


class dtype:
    def __init__(self, name):
        self.name = name


class constexpr:
    def __init__(self, value):
        self.value = value


class tensor:
    pass


def view():
    pass


def novelty():
    pass


int32, math = dtype("int32"), None
core, extra = SimpleNamespace(view=view), SimpleNamespace()
