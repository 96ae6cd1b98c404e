import json
import warnings

import pytest


@pytest.fixture
def races(capture):
    """Runs a function under the check. Gives each race, with the numbers of its lines."""

    def run(script, *args, **options):
        with capture(check=True, **options) as recording, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "a queue may still be writing")
            script(*args)
        lines = dict(recording.trace.select("SELECT id, line FROM sources"))
        found = [finding for finding in recording.trace.findings if finding.kind == "race"]
        return [(finding, [lines[id] for id in json.loads(finding.source_ids)]) for finding in found]

    return run


@pytest.fixture
def severities(races):
    return lambda *args, **options: sorted(finding.severity for finding, _ in races(*args, **options))
