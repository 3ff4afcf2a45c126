import pickle
import random
import re

import pytest

import ordain
from oracles.random_programs import random_program
from oracles.sources import STREAM_CASES, parsed
from ordain import lang
from ordain.lang import buffer, op, parallel, program, size

TWO_STREAMS = "x, a, b, e = buffer(N), stream(), stream(), event()\n"
OFFSET = 1


def found(verdict):
    return [(f.rule, f.kind, [i.line for i in f.instances], f.when) for f in verdict.findings]


@pytest.mark.parametrize(
    ("body", "line", "column", "advice"),
    [
        ("for i in range(N):\n    x = buffer(2)", 5, 13, "cannot be in a loop"),
        (
            "x, t = buffer(N), 0\nfor i in range(N):\n    x[t] = 1\n    t = 2 * t + 1",
            6,
            11,
            "one iteration to the next",
        ),
        ("x = buffer(N)\nfor i in range(N):\n    pass\nx[i] = 1", 7, 7, "loop that has ended"),
        ("s = stream(2)\nwith s:\n    pass", 5, 10, "name one, as in s[0]"),
        (TWO_STREAMS + "x[0] = 1", 5, 5, "with host"),
        (TWO_STREAMS + "with host:\n    record(e)", 6, 9, "host cannot record"),
        (TWO_STREAMS + "with host:\n    wait(e)", 6, 9, "synchronize"),
        (TWO_STREAMS + "with a:\n    for i in parallel(N):\n        record(e)", 7, 13, "parallel"),
        (TWO_STREAMS + "for i in parallel(N):\n    with a:\n        pass", 6, 9, "parallel"),
        (TWO_STREAMS + "with a:\n    record(b)", 6, 16, "not a declared event"),
        ("while N:\n    pass", 4, 5, "range"),
        ("x = buffer(N)\nx[0, 0] = 1", 5, 5, "x has 1 axis"),
        ("x = buffer(N)\nx[N / 2] = 1", 5, 7, "//"),
        ("x = buffer(N)\nx[N // 0] = 1", 5, 7, "zero"),
        ("x = buffer(N)\nx[::0] = 1", 5, 9, "zero"),
        ("x = buffer(N)\nop('k', write=[x])", 5, 13, "unexpected argument `write`"),
        ("x = buffer(N)\nop('k', reads=[N])", 5, 20, "not memory"),
        ("x = buffer(N)\nkernel(x)", 5, 5, "op("),
        ("x = buffer(N)\nx[0] = x.fill_(0)", 5, 12, "pure function"),
        ("x = buffer(N)\nx[0] = f(1, out=x)", 5, 12, "only reads"),
        ("s = buffer()\ns = s + 1", 5, 5, "s[()]"),
        ("x = buffer(N, 2)\nv = view(x, shape=(2,), strides=(1,))", 5, 14, "one-dimensional"),
        ("x = buffer(N)\nx[M] = 1", 5, 7, "`M` is not defined"),
        ("for i in range(N):\n    assume(N > 2)", 5, 9, "outside any loop"),
        ("x = buffer(N)\nif x[0] > 0:\n    t = 1\nelse:\n    t = 0\nx[t] = 1", 9, 7, "condition on data"),
        ("x = buffer(2 ** 500 * 2 ** 500)", 4, 16, "limit"),
        ("t = N\n" + "t = t + t\n" * 40, 16, 9, "limit"),
        ("größe = buffer(N)\ngröße[M] = 1", 5, 11, "`M` is not defined"),
        ("x = buffer(N", 4, 15, "never closed"),
    ],
)
def test_what_is_outside_the_language_is_refused_with_its_place(written, body, line, column, advice):
    with pytest.raises(ordain.InputError, match=re.escape(advice)) as caught:
        ordain.check(written(body))
    assert caught.value.position[1:] == (line, column)


def test_assumptions_that_nothing_meets_prove_nothing(written):
    with pytest.raises(ordain.InputError, match="no values"):
        ordain.check(written("assume(N < 0)"))
    with pytest.raises(ordain.InputError, match="contradicts"):
        ordain.check(written("pass"), defines={"N": 0})
    with pytest.raises(ordain.InputError, match="no parameter 'M'"):
        ordain.check(written("pass"), defines={"M": 1})


@pytest.mark.parametrize(
    "use",
    [
        "y[i] = x[i - 1] if i > 0 else 0",
        "if i > 0 and x[i - 1] > 0:\n        y[i] = 1",
        "if i == 0 or x[i - 1] > 0:\n        y[i] = 1",
        "t = 0\n    if i:\n        t = i - 1\n    y[i] = x[t]",
        "y[i] = x[(i or 1) - 1]",
        "y[i] = x[abs(i - N + 1)]",
    ],
)
def test_a_read_that_python_would_skip_is_not_out_of_bounds(written, use):
    assert ordain.check(written(f"x, y = buffer(N), buffer(N)\nfor i in range(N):\n    {use}"))


def test_an_index_from_data_may_be_anywhere(written):
    gather = written("x, k, y = buffer(N), buffer(N), buffer(N)\nfor i in parallel(N):\n    y[i] = x[k[i]]")
    assert "`k[i]` (line 6) depends on data" in ordain.check(gather).reason
    assert ordain.check(gather, allow="out_of_bounds")
    scatter = written("k, y = buffer(N), buffer(4)\nfor i in parallel(N):\n    t = k[i]\n    y[t % 4] = 1")
    verdict = ordain.check(scatter)
    assert verdict.status == "unknown"
    assert "race" in verdict.reason and "out_of_bounds" not in verdict.reason


def test_the_reason_starts_with_what_the_undecided_statement_depends_on(written):
    body = "x, y = buffer(N), buffer(4)\n" + "".join(f"y[x[0] % {k}] = 0\n" for k in (2, 3, 4) * 2)
    assert "as `y[3]` (line 11)" in ordain.check(written(f"{body}x[y[3]] = 1")).reason


def test_a_record_that_only_may_happen_hides_the_one_before(written):
    body = """
        with a:
            x[0] = 1
            record(e)
        with b:
            {}
                record(e)
        with host:
            synchronize(e)
            op("use", reads=[x])
    """
    text = "x, flag, a, b, e = buffer(N), buffer(), stream(), stream(), event()" + body.replace(
        "\n        ", "\n"
    )
    assert ordain.check(written(text.format("if flag[()] > 0:"))).status == "unknown"
    assert found(ordain.check(written(text.format("if N > 4:")))) == [("race", "RAW", [6, 13], "N >= 5")]


def test_a_statement_under_data_keeps_its_place_on_its_stream(written):
    assert ordain.check(written("x = buffer(N)\nfor i in range(N):\n    if x[i] > 0:\n        x[0] += 1"))


def test_a_step_that_only_may_happen_on_the_legacy_stream_orders_nothing(written):
    body = """
        x, flag = buffer(N), buffer()
        main, a, b = default_stream(), stream(blocking=True), stream(blocking=True)
        with a:
            x[0] = 1
        with host:
            if flag[()] > 0:
                with main:
                    op("between")
        with b:
            x[0] = 2
    """
    assert ordain.check(written(body)).status == "unknown"
    assert ordain.check(written(body.replace("flag[()]", "N")))


def test_an_alloc_revives_only_its_own_cells(written):
    body = "x = buffer(8)\nfree(x)\nalloc(x[:4])\nop('use', reads=[x[:N]])"
    (finding,) = ordain.check(written(body), allow="out_of_bounds").findings
    assert (finding.rule, finding.when, str(finding.element)) == ("use_after_free", "N >= 5", "x[4]")


@pytest.mark.parametrize("count", ["4", "16", "N"])
def test_order_passes_along_an_array_of_streams(written, count):
    body = f"""
        x, lanes = buffer(), stream({count})
        for i in range({count}):
            with lanes[i]:
                if i > 0 and i != k:
                    wait(lanes[i - 1])
                x[()] += 1
    """
    path = written(body, "N: size, k: int")
    assert ordain.check(path, defines={"k": 0}, certify=False)
    assert {f.params["k"] for f in ordain.check(path, certify=False).findings} == {1}


def test_order_passes_round_sixteen_streams(written):
    body = """
        x, lanes, e = buffer(), stream(16), event()
        for i in range(N):
            with lanes[i % 16]:
                if i > 0:
                    wait(e)
                x[()] += 1
                record(e)
    """
    assert ordain.check(written(body), certify=False)


def test_the_least_witness_counts_absolute_values(written):
    path = written("x = buffer(9)\nx[k + 2 * N] = 0", "N: size, k: int")
    assert ordain.check(path).findings[0].params == {"N": 1, "k": -3}


@pytest.mark.parametrize("condition", ["N % 64 >= 1", "N % 3 == 0", "N >= M + 2", "M >= 2 and N >= 3"])
def test_a_condition_reads_as_one_would_write_it(written, condition):
    path = written(f"x = buffer(1)\nif {condition}:\n    x[1] = 0", "N: size, M: size")
    assert ordain.check(path).findings[0].when == condition


def test_names_that_isl_would_misread_are_fine(written):
    body = "größe = buffer(mod)\nfor floor in parallel(mod + 1):\n    op('aten.mm', writes=[größe[floor]])"
    (finding,) = ordain.check(written(body, "mod: size")).findings
    assert finding.message == "aten.mm (floor=1) uses größe[1], which is out of bounds"
    assert finding.params == {"mod": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_other_systems_save_them(tmp_path, encoding):
    text = (STREAM_CASES / "double_buffer_faulty.py").read_text().replace("    ", "\t").replace("\n", "\r\n")
    (path := tmp_path / "ohne Endung ü").write_bytes(text.encode(encoding))
    assert found(ordain.check(path)) == [("race", "WAR", [17, 13], "N >= 3")]


def test_a_file_is_never_executed_and_may_hold_several_programs(tmp_path):
    path, mark = tmp_path / "two.py", tmp_path / "ran"
    second = "@ol.program\ndef bad(M: ol.size):\n    x = ol.buffer(WIDTH)\n    x[M] = 0\n"
    path.write_text(
        f"import ordain.lang as ol\nopen({str(mark)!r}, 'w')\nHALF = 4\nWIDTH = 2 * HALF\n"
        f"@ol.program\ndef good(N: ol.size):\n    pass\n{second}"
    )
    assert ordain.check(f"{path}::good")
    verdict = ordain.check(path)
    assert [part.status for part in verdict.parts] == ["proved", "violated"]
    assert verdict.findings[0].when == "M >= 8"
    assert ordain.check(path, defines={"M": 7})
    assert not mark.exists()
    with pytest.raises(ordain.InputError, match="good, bad"):
        ordain.query(path, "hb")


def test_a_constant_that_the_module_changes_is_refused(tmp_path):
    (path := tmp_path / "p.py").write_text(
        "K = 2\nif big:\n    K = 9\n@program\ndef p():\n    x = buffer(K)\n"
    )
    with pytest.raises(ordain.InputError, match="more than once"):
        ordain.check(path)


def test_a_decorated_function_sees_the_integers_around_it():
    def shifted(distance):
        @program
        def shift(N: size):
            x = buffer(N + distance + OFFSET)
            for i in parallel(N):
                op("move", reads=[x[i + distance]], writes=[x[i]])

        return shift

    assert ordain.check(shifted(0))
    (finding,) = ordain.check(pickle.loads(pickle.dumps(shifted(5)))).findings
    assert (finding.when, finding.instances[0].file) == ("N >= 6", __file__)
    assert 'op("move"' in finding.instances[0].source
    for call in (shifted(0), lang.stream):
        with pytest.raises(ordain.OrdainError, match="program"):
            call()


def test_only_a_proof_is_true(written):
    unknown = ordain.check(written("x = buffer(N)\nx[x[0]] = 1"))
    assert not unknown
    with pytest.raises(ordain.UndecidedError, match="depends on data"):
        unknown.raise_for_status()
    with pytest.raises(ordain.ViolationError, match=r"p\.py:5"):
        ordain.check(written("x = buffer(N)\nx[N] = 1")).raise_for_status()


def test_mutated_programs_are_read_or_refused():
    rng, refused = random.Random(0), 0
    for _ in range(1500):
        words = re.findall(r"\w+|\s+|.", random_program(rng, data=True, products=True))
        for _ in range(rng.randint(1, 2)):
            at = rng.choice([k for k, word in enumerate(words) if not word.isspace()])
            words[at] = rng.choice(
                [rng.choice(words).strip(), rng.choice(words).strip(), "", "[]", "1.5", "...", "None"]
            )
        try:
            parsed("".join(words))
        except ordain.InputError as error:
            assert error.position.line
            refused += 1
    assert 0 < refused < 1500
