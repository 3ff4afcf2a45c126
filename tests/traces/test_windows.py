"""Many disjoint windows of one buffer stay cheap to index."""

from itertools import cycle

import pytest

import ordain
from ordain.engines.indexed.steps import Steps


@pytest.mark.parametrize("pitches", [[2 << k for k in range(14)], list(range(17, 31))])
@pytest.mark.parametrize("side_by_side", [False, True])
def test_disjoint_windows_of_many_pitches_take_few_keys(build, pitches, side_by_side):
    lines, start, size = [], 3, 700
    for k, pitch in zip(range(size), cycle(pitches)):
        pitch *= 8 * size if side_by_side else 8
        place = {"buffer": "x", "offset": start, "shape": [5, 8], "strides": [pitch, 1]}
        lines.append({"kind": "op", "name": "k", "stream": f"s{k % 3}", "writes": [place]})
        start += 8 if side_by_side else 5 * pitch
    index = Steps(build(lines)._data).index
    assert not index.loose.any() and len(index.asks.keys) < 40 * size
    assert ordain.check(build(lines)).certified
    (race,) = ordain.check(build([*lines, lines[-1] | {"stream": "late"}])).findings
    assert race.element.index == (place["offset"],)
