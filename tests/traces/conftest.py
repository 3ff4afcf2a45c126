import pytest

import ordain
from ordain.engines.indexed import clocks, keys, relations, separation, tally
from ordain.engines.replay import places


@pytest.fixture(scope="session")
def build():
    def trace_of(lines):
        trace = ordain.Trace()
        for line in lines:
            trace.add(line)
        return trace

    return trace_of


@pytest.fixture(scope="module", params=["roomy", "cramped"])
def limits(request):
    """Cramped limits send small traces down the paths that only large ones take."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "cramped":
            patch.setattr(clocks, "MAX_ENTRIES", 8)
            patch.setattr(clocks, "FEW_STREAMS", 0)
            patch.setattr(relations, "BATCH", 40)
            patch.setattr(tally, "SHORT_RANGE", 0)
            patch.setattr(keys, "_MAX_KEYS", 3)
            patch.setattr(separation, "_FEW_PARTS", 0)
            patch.setattr(separation, "_MAX_SETS", 3)
            patch.setattr(places, "_FEW_PARTS", 0)
            patch.setattr(keys, "_SMALL_TABLE", 0)
        yield
