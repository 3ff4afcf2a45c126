"""A finding is counted under another only where that one's advice, written into the script, removes it."""

import re

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

STREAMS = ("main", "side", "third")
SETUP = [
    "third = torch.cuda.Stream()",
    *(f"{name} = torch.ones(4, device='cuda')" for name in "abc"),
    "torch.cuda.synchronize()",
    "def helper():",
    "    with torch.cuda.stream(side): c.mul_(2)",
    "    return a",
    "for turn in range(2):",
]
streams, names = st.sampled_from(STREAMS), st.sampled_from("abc")
statements = st.one_of(
    st.builds("with torch.cuda.stream({}): {}.add_({})".format, streams, names, names),
    st.builds("with torch.cuda.stream({}): {}.sum()".format, streams, names),
    st.builds("with torch.cuda.stream({}): {}[2:].zero_()".format, streams, names),
    st.builds("with torch.cuda.stream({}): {} = torch.ones(4, device='cuda')".format, streams, names),
    st.builds("{}.wait_stream({})".format, streams, streams),
    st.builds("if turn == {}: {}.neg_()".format, st.integers(0, 1), names),
    st.builds("{}.copy_(helper() + c)".format, names),
)


def identity(finding):
    return finding.kind, *((instance.stage, instance.line) for instance in finding.instances)


def repaired(lines, finding):
    """The advice goes on the line that it names, so that no line moves."""
    code = re.search("call `(.*?)`", finding.suggestion)[1]
    if "record_stream" in code:
        side, number = "after", finding.instances[0].line
        used = re.findall(r"\b[abc]\b", lines[number - 2].replace("helper()", "a"))
        calls = (f"{name}.{code[code.index('record_stream') :]}" for name in used)
        code = "; ".join(calls) if "likewise" in finding.suggestion else code
    else:
        side, number = re.search(r"(before|after) line (\d+)$", finding.suggestion).groups()
    changed = list(lines)
    head, body = re.fullmatch(r"( *(?:.*: )?)(.*)", lines[int(number) - 2]).groups()
    changed[int(number) - 2] = head + (f"{code}; {body}" if side == "before" else f"{body}; {code}")
    return changed


@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(statements, min_size=2, max_size=8))
@example(["with torch.cuda.stream(side): a.add_(b)", "a.copy_(helper() + c)", "b.copy_(helper() + c)"])
def test_the_advice_removes_all_that_is_counted_under_it(judge, body):
    lines = [*SETUP, *(f"    {statement}" for statement in body)]
    findings = judge("\n".join(lines)).findings
    for k, lead in enumerate(findings):
        if followers := {identity(finding) for finding in findings if finding.cause == k}:
            assert lead.cause is None
            if "between these two steps" not in lead.suggestion:
                left = judge("\n".join(repaired(lines, lead))).findings
                assert not followers & set(map(identity, left))


@settings(max_examples=30, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(names, min_size=1, max_size=4), st.lists(names, min_size=1, max_size=4))
def test_one_missing_wait_is_one_finding(judge, written, read):
    body = [
        *(f"with torch.cuda.stream(third): {name}.add_(1)" for name in written),
        *(f"{name}.sum()" for name in read),
        "torch.cuda.synchronize()",
    ]
    findings = judge("\n".join([*SETUP, *(f"    {statement}" for statement in body)])).findings
    assert len(findings) == sum(a == b for a in written for b in read)
    assert sum(finding.cause is None for finding in findings) == bool(findings)
