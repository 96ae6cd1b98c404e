import linecache

import pytest

from kprof.trace.advice import advise

FACTOR = 1.6  # between a predicted saving and the real one, either way


@pytest.fixture
def follow(capture):
    """Runs a program and its fixed twin, checks the advice of one kind against both, and returns it."""

    def check(kind, program, *args, factor=FACTOR, **options):
        traces = []
        for fixed in (False, True):
            with capture(**options) as run:
                program(fixed, *args)
            traces.append(run.trace)
        found = [each for each in advise(traces[0]) if each.kind == kind]
        before_ps, after_ps = (1000 * (each.time_ns - each.setup_ns) for each in traces)
        print(
            "\n##",
            program.__name__,
            args,
            options,
            before_ps / 1e6,
            "saved",
            (before_ps - after_ps) / 1e6,
            [[(a.kind, a.saving_ps / 1e6) for a in advise(t)] for t in traces],
        )
        assert found
        assert all(linecache.getline(*each.source).endswith("# blamed\n") for each in found)
        assert 1 / factor <= sum(each.saving_ps for each in found) / (before_ps - after_ps) <= factor
        assert kind not in [each.kind for each in advise(traces[1])]
        return found[0]

    return check
