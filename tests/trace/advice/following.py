import linecache

from kprof.trace.advice import advise

FACTOR = 1.6  # between a predicted saving and the real one, either way


def follow(capture, kind, program, *args, **options):
    """Run a program and its fixed twin, check the advice of one kind against both, and return it."""
    traces = []
    for fixed in (False, True):
        with capture(**options) as run:
            program(fixed, *args)
        traces.append(run.trace)
    found = [each for each in advise(traces[0]) if each.kind == kind]
    before_ps, after_ps = (1000 * (each.time_ns - each.setup_ns) for each in traces)
    assert found
    assert all(linecache.getline(*each.source).endswith("# blamed\n") for each in found)
    assert 1 / FACTOR <= sum(each.saving_ps for each in found) / (before_ps - after_ps) <= FACTOR
    assert advise(traces[1]) == []
    return found[0]
