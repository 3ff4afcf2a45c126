"""Compares a verdict on a program with brute force at each of some sizes."""

import islpy as isl

from oracles.programs import execute, violations


def holds_at(condition, params):
    points = isl.Set(condition)
    for name, value in params.items():
        points = points.fix_val(isl.dim_type.param, points.find_dim_by_name(isl.dim_type.param, name), value)
    return not points.is_empty()


def key_of(finding):
    return finding.rule, finding.kind, tuple(instance.line for instance in finding.instances)


def assert_exact(source, verdict, sizes):
    """Conditions hold exactly where brute force finds the fault, and each witness is real and least."""
    assert verdict.status != "unknown", verdict.reason
    findings = {key_of(finding): finding for finding in verdict.findings}
    assert len(findings) == len(verdict.findings)
    for params in sizes:
        if (steps := execute(source, params)) is not None:
            found = violations(steps)
            assert {key for key, f in findings.items() if holds_at(f.condition, params)} == set(found), params
            assert all(_size(findings[key].params) <= _size(params) for key in found), params
    for finding in verdict.findings:
        assert_real(source, finding, least=True)


def assert_sound(source, verdict, sizes, data):
    """Whatever the data, `proved` hides no fault and every finding happens."""
    for params in sizes:
        if verdict.status == "proved" and (steps := execute(source, params, data)) is not None:
            assert not violations(steps), params
    for finding in verdict.findings:
        assert_real(source, finding, data=data)


def assert_real(source, finding, least=False, data=lambda choices: 0):
    cases = violations(execute(source, finding.params, data))[key_of(finding)]
    witness = tuple(i.index for i in finding.instances), (finding.element.buffer, finding.element.index)
    assert witness == min(cases) if least else witness in cases


def _size(params):
    return sum(map(abs, params.values()))
