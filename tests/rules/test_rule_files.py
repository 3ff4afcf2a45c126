import contextlib
import random
import re

import pytest

import ordain
from oracles.sources import STREAM_CASES, parsed, program_text
from ordain.algebra import rules as loading
from ordain.algebra.vocabulary import STEPS

FIXED, FAULTY = (STREAM_CASES / f"double_buffer_{state}.py" for state in ("fixed", "faulty"))


@pytest.fixture
def judged(tmp_path):
    def check(text, source=FIXED, **options):
        (path := tmp_path / "my.rules").write_text(text, encoding="utf-8")
        return ordain.check(source, rules=path, **options)

    return check


@pytest.mark.parametrize(
    ("term", "case"),
    [
        ("signals | ", "double_buffer"),
        ("stream_order | ", "double_buffer"),
        ("host_order | ", "pinned_inputs"),
        (" | legacy_order", "legacy_stream"),
        (" | joins", "two_producers"),
    ],
)
def test_the_rule_text_is_what_runs(monkeypatch, term, case):
    text = loading.builtin_text
    monkeypatch.setattr(loading, "builtin_text", lambda name: text(name).replace(term, ""))
    verdict = ordain.check(STREAM_CASES / f"{case}_fixed.py")
    assert {finding.rule for finding in verdict.findings} == {"race"}


def test_a_users_rule_is_reported_like_a_built_in_one(judged):
    body = "x, a, b = buffer(2 * N), stream(), stream()\nwith a:\n    x[:N] = 0\nwith b:\n    x[N:] = 1"
    rule = """forbid shared_line kind WAW =
                ((writes ; same_block(64) ; writes^-1) & issued_before) \\ same_stream
              "{first} and {second} both write the line of {element}" """
    source = parsed(program_text(body))
    verdict = judged(rule, source)
    (finding,) = verdict.findings
    assert (finding.rule, finding.kind, finding.params) == ("shared_line", "WAW", {"N": 1})
    assert finding.message == "S0 and S1 both write the line of x[0]"
    assert verdict.certified
    assert judged(rule, source, defines={"N": 128})


@pytest.mark.parametrize(
    ("rule", "when"),
    [
        ("acyclic r = hb | conflict", None),
        ("acyclic r = hb | war^-1", "N >= 3"),
        ('at_most 3 r = [stage("load")] ; hb ; [stage("gemm")]', "N >= 4"),
        ("at_most 1 r = signals", None),
        ("at_most 5 r = writes", "M >= 6"),
        ("forbid r = { load[i] -> gemm[j] : j = i + 7 } & hb", "N >= 8"),
        ("forbid r = [N] -> { load[i] -> gemm[i] : i < N } \\ hb", None),
        ("forbid r = range(writes) & { out[i, j] : j >= 2 }", "M >= 3"),
        ("forbid r = { load[i] -> load[i + 9] } \\ { load[i] -> load[i + 3] }+", None),
        ("forbid r = { load[0] -> load[900] } & { load[i] -> load[i + 3] }+", "N >= 901"),
        ("forbid r = id \\ hb*", None),
    ],
)
def test_each_form_of_rule(judged, rule, when):
    verdict = judged(rule)
    assert verdict.status == ("violated" if when else "proved")
    assert when is None or when in {finding.when for finding in verdict.findings}


def test_a_closure_that_does_not_converge_is_unknown(judged):
    verdict = judged("forbid r = { load[1] -> load[j] : j > 0 and j mod 3 = 0 } & { load[i] -> load[2i] }+")
    assert verdict.status == "unknown"
    assert "does not converge" in verdict.reason


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("forbid r = reads | hb", 12, "type error"),
        ("forbid r = reads ; writes", 12, "type error"),
        ("forbid r = reads+", 12, "type error"),
        ("forbid r = reads & id", 12, "type error"),
        ("acyclic r = reads", 13, "type error"),
        ("forbid r = { load[i] -> gemm[i]; load[i] -> out[i, 0] }", 12, "type error"),
        ("forbid r = conflicts", 12, "did you mean 'conflict'"),
        ('forbid r = stage("gem")', 18, "did you mean 'gemm'"),
        ("forbid r = { lode[i] }", 12, "no stage or buffer 'lode'"),
        ("forbid r = { load[i, j] }", 12, "has 1 coordinates"),
        ("forbid r = [K] -> { load[K] }", 12, "no parameter 'K'"),
        ("forbid r = same_block(0)", 12, "positive"),
        ('forbid r = op_type("Conv")', 12, "no function"),
        ('forbid r = hb "{frist}"', 15, "{frist}"),
        ("forbid r = hb |", 15, "the end"),
        ("forbid r = hb $", 15, "'$'"),
        ('include "absent.rules"', 1, "neither beside"),
        ('include "my.rules"', 1, "includes itself"),
        ("forbid r = hb" + "^-1" * 5000, 12, "deep"),
    ],
)
def test_mistakes_have_a_position(judged, text, column, message):
    with pytest.raises(ordain.InputError, match=re.escape(message)) as caught:
        judged(f"# a comment\r\n{text}")
    assert caught.value.position[1:] == (2, column)


def test_names_that_double_at_each_step_are_refused(judged):
    with pytest.raises(ordain.InputError, match="limit"):
        judged("let a = hb\n" + "let a = a | a\n" * 60)


def test_a_name_may_have_hyphens_as_in_cat(judged):
    assert judged("let on-one = conflict & same_stream\nforbid no-clash = on-one^-1", allow="no-clash")


def test_rules_turn_off_and_on(judged, tmp_path):
    assert ordain.check(FAULTY, allow="race")
    (tmp_path / "more.rules").write_text('include "streams.rules"\noptional forbid größe = conflict')
    assert judged('include "more.rules"')
    assert not judged('include "more.rules"', deny="größe")
    with pytest.raises(ordain.InputError, match="did you mean 'race'"):
        ordain.check(FAULTY, allow="races")


def test_operators_bind_as_documented():
    rules = loading.load_rules(["streams.rules"], STEPS)
    assert rules.expression("raw | war ; waw \\ hb & id^-1+") is rules.expression(
        "raw | (war ; (waw \\ (hb & ((id^-1)+))))"
    )


def test_mutated_rule_files_are_read_or_refused(tmp_path):
    rng, path, read = random.Random(0), tmp_path / "my.rules", 0
    words = re.findall(r'"[^"]*"|\^-1|\w+|\S', re.sub("#.*", "", loading.builtin_text("streams.rules")))
    extras = ["{ }", "{ [i] }", "{ : }", "id", "7", "*", "acyclic", "at_most", "domain", "\0"]
    for _ in range(400):
        mutated = list(words)
        mutated[rng.randrange(len(words))] = rng.choice(rng.choice([words, extras]))
        path.write_text(" ".join(mutated))
        with contextlib.suppress(ordain.InputError):
            read += bool(loading.load_rules([], STEPS, loading.RuleOptions((path,))))
    assert 0 < read < 400
