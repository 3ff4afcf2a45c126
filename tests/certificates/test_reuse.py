"""What is kept between calls holds nothing of an earlier input."""

import pytest

import ordain
from ordain.engines.smt import solver
from ordain.engines.smt.smtlib import script
from ordain.model.terms import Var, le


@pytest.mark.parametrize("served", [2, 1000])
def test_the_standing_solver_forgets_each_script(monkeypatch, served):
    monkeypatch.setattr(solver, "_GLANCES", served)
    monkeypatch.setattr(solver, "_STANDING", solver._Standing())
    small, large = le(Var("n"), 0), le(1, Var("n"))
    for formulas, refuted in [([small], False), ([large], False), ([small, large], True), ([large], False)]:
        fresh = solver.Solver()
        fresh.glance(attempt := script(formulas))
        assert (fresh.solve(attempt) is None) == refuted


def test_a_rule_file_leaves_the_built_in_rules_as_they_were(tmp_path):
    (tmp_path / "a.rules").write_text("let mine = instances\nforbid anything = mine\n")
    (tmp_path / "b.rules").write_text("forbid other = mine\n")
    trace = ordain.Trace()
    trace.op("k", "s", writes=["x"])
    assert ordain.check(trace, rules=tmp_path / "a.rules").status == "violated"
    assert ordain.check(trace).status == "proved"
    with pytest.raises(ordain.InputError, match="mine"):
        ordain.check(trace, rules=tmp_path / "b.rules")
