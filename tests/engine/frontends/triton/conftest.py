import pytest


@pytest.fixture
def recording(capture):
    """A capture around the test, inside which `import triton` gives kprof's."""
    with capture() as run:
        yield run


@pytest.fixture
def triton(recording):
    import triton

    return triton


@pytest.fixture
def tl(triton):
    import triton.language

    return triton.language
