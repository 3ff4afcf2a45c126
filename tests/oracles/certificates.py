"""Outside checks on certificates: cvc5, a replay of interleavings, and pipelines that are nearly right."""

import ast
import itertools

import cvc5
from hypothesis import strategies as st

from oracles.agreement import assert_real, key_of
from oracles.programs import execute, happens_before, violations


def cvc5_says(text):
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("strict-parsing", "true")
    solver.setOption("rlimit-per", "2000000")
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, text, "obligation")
    output = ""
    while not (command := parser.nextCommand()).isNull():
        output += command.invoke(solver, parser.getSymbolManager())
    return output.strip()


def each_program(path):
    """{name: a file with only that program}"""
    text = path.read_text()
    functions = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    return {
        f.name: f"from ordain.lang import *\n@program\n{ast.get_source_segment(text, f)}\n" for f in functions
    }


def assert_possible(source, finding):
    """A race's interleaving runs every step once, keeps every order, and has the pair the wrong way round."""
    steps = execute(source, finding.params)
    waiting = {}
    for k, step in enumerate(steps):
        waiting.setdefault((step.line, step.index), []).append(k)
    order = [waiting[step.line, step.index].pop(0) for step in finding.interleaving]
    assert sorted(order) == list(range(len(steps)))
    before, done = happens_before(steps), 0
    for k in order:
        assert not before[k] & ~done
        done |= 1 << k
    first, second = map(finding.interleaving.index, finding.instances)
    assert second < first


def assert_agrees(source, verdict, values=(1, 2, 3, 4)):
    """Every fault at small sizes has a finding, and each finding is real, least and possible."""
    findings = {key_of(finding): finding for finding in verdict.findings}
    arguments = ast.parse(source).body[-1].args.args
    ranges = [values if argument.annotation.id == "size" else range(-3, 4) for argument in arguments]
    for point in itertools.product(*ranges):
        steps = execute(source, {argument.arg: value for argument, value in zip(arguments, point)})
        for key in violations(steps or []):
            assert key in findings, (key, point)
            assert sum(map(abs, findings[key].params.values())) <= sum(map(abs, point)), (key, point)
    for finding in verdict.findings:
        assert_real(source, finding)
        if finding.rule == "race" and verdict.certified:
            assert_possible(source, finding)


def pipelines(symbolic):
    return st.randoms(use_true_random=True).map(lambda random: random_pipeline(random, symbolic))


def random_pipeline(random, symbolic):
    """A ring pipeline in one of many styles. Each detail is right, but for a small chance."""

    def slip(right, *wrong):
        return random.choice(wrong) if random.random() < 0.07 else right

    depth = random.choice(("D", "D", "(D + 1)", "(2 * D)") if symbolic else "1235")
    stages, flat = random.choice((2, 2, 3)), random.random() < 0.3
    loop, i = random.choice([("i in range(N)", "i")] * 2 + [("i in range(N, 0, -1)", "(N - i)")])
    lanes = random.choice((f"{i} % {depth}", f"{i} % 2", "0", "0"))
    head = [f"s = stream({stages}, {depth} + 1)", "out = buffer(N)"]
    body = []

    def slot():
        return slip(f"{i} % {depth}", f"({i} + 1) % {depth}", "0", f"{i} % 2")

    def cells(k):
        return f"r{k}[2 * ({slot()}) : 2 * ({slot()}) + {slip(2, 3)}]" if flat else f"r{k}[{slot()}]"

    release, signal = [], []
    for k in range(stages - 1):
        head.append(f"r{k}, full{k} = buffer({2 if flat else 1} * {depth}), event({depth})")
        style = random.choice(("ring", "ring", "each", "stream" if lanes == "0" else "ring"))
        head.append(f"empty{k} = event({'N' if style == 'each' else depth})")
        back = slip(depth, f"{depth} + 1", "1")
        waited = {
            "ring": f"empty{k}[{slot()}]",
            "each": f"empty{k}[{i} - ({back})]",
            "stream": f"s[{k + 1}, 0]",
        }
        wait = random.choice(("wait", "wait", "wait", "synchronize"))
        release.append((f"if {i} >= {back}: {wait}({waited[style]})", i if style == "each" else slot()))
        signal.append(random.choice((f"full{k}[{slot()}]", f"s[{k}, {lanes}]")))
    for k in range(stages):
        last = k == stages - 1
        lines = [f"wait({signal[k - 1]})"] if k else []
        lines += [] if last else [release[k][0]]
        lines += [
            f'op("k{k}", reads=[{cells(k - 1) if k else ""}], writes=[{f"out[{i}]" if last else cells(k)}])'
        ]
        lines += [f"record(empty{k - 1}[{release[k - 1][1]}])"] if k else []
        lines += [] if last else [f"record(full{k}[{slot()}])"]
        lines = slip(lines, lines[::-1], lines[1:] or lines)
        body += [
            f"with s[{k}, {lanes}]:",
            *(f"    {line}".replace(": ", ":\n" + " " * 16, line.startswith("if")) for line in lines),
        ]
    lines = [*head, f"for {loop}:", *(f"    {line}" for line in body)]
    signature = f"def pipeline(N: size{', D: size' * symbolic}):"
    return "\n".join(
        ["from ordain.lang import *", "@program", signature, *(f"    {line}" for line in lines), ""]
    )
