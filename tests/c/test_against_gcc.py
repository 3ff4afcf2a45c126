"""Random functions: the model's accesses are those that they make when gcc compiles them."""

from collections import Counter

import pytest

from oracles import compiled, random_c
from ordain.readers.c import read_c
from ordain.readers.execution import bounds


@pytest.mark.parametrize("first", range(0, 90, 30))
def test_random_functions(first, tool, tmp_path):
    tally = Counter(compiled.outcomes(tool("gcc"), range(first, first + 30), tmp_path))
    assert not [outcome for outcome in tally if isinstance(outcome, AssertionError)]
    assert min(tally["equal"], tally["bracketed"]) > 10


def test_a_reader_that_takes_every_unequal_for_a_bound_is_caught(tool, tmp_path, monkeypatch):
    loop = "for (int j = 3; j < 9 && j != n - m; j++) a[j] = 1;"
    function = f"void f0({random_c.ARGUMENTS}) {{\n#pragma scop\n{loop}\n#pragma endscop\n}}\n"
    (tmp_path / "f.c").write_text(random_c.HEAD + function)
    ((log, *_),) = compiled.runs(tool("gcc"), [function], tmp_path)
    sizes = dict(zip("nm", compiled.SIZES[0]))
    assert compiled.compare(read_c(tmp_path / "f.c"), sizes, log) == "equal"
    monkeypatch.setattr(bounds, "_is_unequal", lambda part: False)
    with pytest.raises(AssertionError, match="is not in the model"):
        compiled.compare(read_c(tmp_path / "f.c"), sizes, log)
