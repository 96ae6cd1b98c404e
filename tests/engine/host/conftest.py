import pytest

from kprof.engine.native import toolchain


@pytest.fixture
def cc():
    command = toolchain.compiler()
    if command is None:
        pytest.skip("there is no C compiler")
    return command


@pytest.fixture(params=["interpreted", "compiled"])
def mode(request):
    if request.param == "compiled":
        request.getfixturevalue("cc")
    return request.param


@pytest.fixture
def run(mode):
    """Links and runs a host function, once in each mode."""

    def link_and_run(function, *args, **variables):
        linked = function.link(args, mode)
        assert linked.compiled == (mode == "compiled")
        return linked(**variables)

    return link_and_run
