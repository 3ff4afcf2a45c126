"""Random programs with actors, and the comparison of their verdicts with every interleaving."""

import itertools
from contextlib import suppress

import ordain
from oracles import actors as oracle
from oracles.sources import parsed
from ordain.analyses.actors.guessing import Guesser
from ordain.analyses.actors.proof import Proof
from ordain.analyses.actors.unrolling import Unroller
from ordain.engines.machine.runs import run_of
from ordain.model import terms

HEAD = (
    "from ordain.lang import actor, arrive, assume, barrier, buffer, collective, commit, group, op, program\n"
)
HEAD += "from ordain.lang import recv, send, size, wait\n"


class Writer:
    def __init__(self, rng):
        self.rng, self.faults = rng, rng.choice([0, 0.04, 0.1])

    def some(self, *choices):
        return self.rng.choice(choices)

    def mostly(self, right, *wrong):
        return self.rng.choice(wrong) if self.rng.random() < self.faults else right

    def lines(self, *lines):
        """Those that are not empty; now and then with one dropped or two exchanged."""
        kept = [line for line in lines if line and self.rng.random() >= self.faults / 3] or ["pass"]
        if len(kept) > 1 and self.rng.random() < self.faults:
            k = self.rng.randrange(len(kept) - 1)
            kept[k : k + 2] = kept[k + 1], kept[k]
        return "\n".join(kept)

    def ring(self):
        depth, readers = self.some(1, 2, 2, 3, "D"), self.some(1, 1, 2)
        nested = depth != "D" and self.rng.random() < 0.2
        carried, lag = nested or self.rng.random() < 0.4, not nested and self.rng.random() < 0.3
        slot = "slot" if carried else f"i % {depth}"
        advance = self.some(
            f"slot = (slot + 1) % {depth}\nphase ^= slot == 0",
            f"slot += 1\nif slot == {depth}:\n    slot = 0\n    phase = 1 - phase",
        )

        def loop(start, body, last=""):
            text = "\n".join([body, advance]) if carried else body
            text = block("for i in range(N):", text)
            if nested:
                text = block("for t in range(T):", "\n".join(filter(None, [text, last])))
            return f"slot, phase = 0, {self.mostly(start, 1 - start)}\n" * carried + text

        def turn(offset):
            if carried:
                return "parity=phase"
            if self.rng.random() < 0.25:
                return f"phase=i // {depth} - {self.mostly(offset, 0, 1, 2)}"
            return f"parity=(i // {depth} + {self.mostly(offset, 1 - offset)}) % 2"

        copy = f'op("load", writes=[x[{self.mostly(slot, 0)}]], signals=full[{slot}], nbytes=2)'
        expect = self.mostly(2, 1, 3, 4)
        fill = self.some(
            [f"arrive(full[{slot}], expect={expect})", copy],
            [copy, f"arrive(full[{slot}], expect={expect})"],
            [f"arrive(full[{slot}], count=0, expect={expect})", copy, f"arrive(full[{slot}])"],
            [f'op("load", writes=[x[{slot}]])', f"arrive(full[{slot}])"],
        )
        use = f'op("use", reads=[x[{slot}]], writes=[y[c]]{", group=g" * lag})'
        release = f"arrive(empty[{slot}])"
        if lag:
            release = f"if i > 0:\n    arrive(empty[(i - 1) % {depth}])"
        pending = ["commit(g)", f"wait(g, pending={self.mostly(1, 0, 2)})"] * lag
        produce = loop(1, self.lines(f"wait(empty[{slot}], {turn(1)})", *fill))
        consume = loop(
            0,
            self.lines(f"wait(full[{slot}], {turn(0)})", use, *pending, release),
            'op("out", writes=[y[c]])',
        )
        return {"N": 5 if readers == 1 else 4} | ({"D": 3} if depth == "D" else {}) | (
            {"N": 2, "T": 3} if nested else {}
        ), [
            f"x, y, p, q = buffer({depth}), buffer(2), actor(), actor(2)",
            f"full, empty = barrier({depth}), barrier({depth}, count={self.mostly(readers, 1, 2, 3)})",
            f"g = group(ordered={self.mostly(True, False)})",
            block("with p:", produce),
            block(f"for c in range({readers}):", block("with q[c]:", consume)),
        ]

    def ranks(self):
        group = self.some("", ", group=g", ", group=g")
        tag = self.some("0", "i", "i")
        slot = self.some("i", "i", "0", "i % 2")
        around = self.rng.random() < 0.4
        right, left = ("(r + 1) % P", "(r - 1) % P") if around else ("r + 1", "r - 1")
        sending = (
            f'send("a", x[r, {slot}], to=rank[{right}], tag={self.mostly(tag, "0", "N - 1 - i")}{group})'
        )
        name, cells, later = self.mostly("a", "b"), self.mostly(slot, ":"), self.some("", "", ", group=h")
        receiving = f'recv("{name}", y[r, {cells}], source=rank[{left}], tag={tag}{later})'
        if not around:
            sending = block(f"if r < P - {self.mostly(1, 2)}:", sending)
            receiving = block("if r > 0:", receiving)
        team = self.mostly("rank", "rank[: r + 1]", "rank[r:]")
        keys = f"tag={self.mostly('i', 'r')}{self.some('', group)}"
        reduce = f'collective("sum", among={team}, writes=[z[r]], {keys})'
        steps = [f'op("make", writes=[x[r, {slot}]])', *self.some([sending, receiving], [receiving, sending])]
        steps += [
            self.some("wait(h)", "wait(h)", ""),
            f'op("use", reads=[y[r, {slot}]])',
            self.some("", "", reduce),
        ]
        steps += [self.some("", "wait(g)", "commit(g)\nwait(g, pending=1)")]
        body = block("for i in range(N):", self.lines(*steps)) + "\nwait(g)"
        return {"P": 4, "N": 4}, [
            "assume(P >= 2)" if around and self.rng.random() < 0.8 else "pass",
            "x, y, z, rank = buffer(P, N + 1), buffer(P, N + 1), buffer(P), actor(P)",
            f"g, h = group(ordered={self.some(True, False)}), group(ordered={self.some(True, False)})",
            block("for r in range(P):", block("with rank[r]:", body)),
        ]

    def batches(self):
        ahead, g = self.some(1, 2, 3), self.some("g[0]", "g[0]", "g[i % 2]")
        depth = ahead + self.some(1, 1, 0)

        def fetch(i):
            commit = self.some(f"commit({g})", f"commit({g})", block(f"if {i} < N:", f"commit({g})"))
            return (
                block(f"if {i} < N:", f'op("load", writes=[x[({i}) % {depth}]], group={g})') + f"\n{commit}"
            )

        use = f'wait({g}, pending={ahead + self.some(0, 0, -1, 1)})\nop("use", reads=[x[i % {depth}]])'
        loops = (
            block(f"for i in range({ahead}):", fetch("i")),
            block("for i in range(N):", self.lines(fetch(f"i + {ahead}"), use)),
        )
        start = f"x, p, g = buffer({depth}), actor(), group(2, ordered={self.some(True, False)})"
        return {"N": 6}, [start, block("with p:", "\n".join(loops))]

    def anything(self):
        def step(i):
            cell, which = self.some("0", "1", f"{i} % 2", i), self.some("0", "0", "1", f"{i} % 2")
            text = self.some(
                f'op("r", reads=[x[{cell}]])',
                f'op("w", writes=[x[{cell}]])',
                f'op("a", {self.some("reads", "writes", "atomics")}=[x[{cell}]], group=g)',
                f'op("c", writes=[x[{cell}]], signals=b[{which}], nbytes={self.some(1, 1, 2)})',
                f"arrive(b[{which}])",
                f"arrive(b[{which}], count={self.some(0, 1, 1, 2)}, expect={self.some(0, 1, 1, 2)})",
                f"wait(b[{which}], parity={self.some(0, 1, f'{i} % 2')})",
                f"wait(b[{which}], phase={self.some(0, i, f'{i} - 1')})",
                self.some("commit(g)", "wait(g)", "wait(g, pending=0)", "wait(g, pending=1)"),
            )
            return (
                block(f"if {self.some(f'{i} > 0', f'{i} % 2 == 0', 'N > 2')}:", text)
                if self.rng.random() < 0.15
                else text
            )

        def steps(i):
            return "\n".join(step(i) for _ in range(self.rng.randint(1, 3)))

        parts = [
            block(f"with {name}:", self.some(steps("1"), block("for i in range(N):", steps("i"))))
            for name in self.some("p", "pq", "pq", "pqp")
        ]
        count, ordered = self.some(1, 1, 2), self.some(True, False)
        start = f"x, b, g = buffer(N + 1), barrier(2, count={count}), group(ordered={ordered})"
        return {"N": 4}, [start, "p, q = actor(), actor()", *parts]


def block(head, body):
    return head + "\n" + "\n".join("    " + line for line in body.split("\n"))


def random_program(rng):
    """Its text, and the greatest value of each parameter to try."""
    writer = Writer(rng)
    box, lines = rng.choice([writer.ring, writer.ranks, writer.anything] * 2 + [writer.batches])()
    head = f"def f({', '.join(f'{name}: size' for name in box)}):"
    return HEAD + "@program\n" + block(head, "\n".join(lines)) + "\n", box


def compare(rng, path, certify=False):
    """The verdict, once it has agreed with the oracle at every size that it speaks of."""
    text, box = random_program(rng)
    path.write_text(text)
    verdict = ordain.check(path, certify=certify)
    assert "disagree" not in (verdict.reason or "").lower(), text
    witness = verdict.findings and dict(verdict.findings[0].params)
    ranges = (range(1, top + 1) for top in box.values())
    for values in sorted(itertools.product(*ranges), key=lambda values: (sum(values), values)):
        sizes = dict(zip(box, values))
        if verdict.status == "unknown" or (
            witness and (sum(values), values) > (sum(witness.values()), (*witness.values(),))
        ):
            break
        try:
            broken = oracle.check(path, sizes)
        except oracle.Excluded:
            continue
        except OverflowError:
            break
        if sizes == witness:
            assert {finding.rule for finding in verdict.findings} <= broken.keys(), (text, sizes, broken)
        else:
            assert not broken or verdict.reason, (text, sizes, broken)
    return verdict


def compare_proof(rng, path):
    """Whether there was a guess to check. Runs find most faults first, so this asks the proof alone."""
    text, box = random_program(rng)
    path.write_text(text)
    program, failing = parsed(text), []
    guesser, unroller = Guesser(program), Unroller(program)
    try:
        for values in itertools.product(*(range(1, top + 1) for top in box.values())):
            sizes = dict(zip(box, values))
            with suppress(oracle.Excluded, OverflowError):
                failing += [sizes] * bool(oracle.check(path, sizes).keys() - {"out_of_bounds"})
                if (trace := run_of(unroller.trace(sizes))).run:
                    guesser.learn(sizes, trace)
        proof = Proof(guesser.guessed(), races=True)
        doubt = terms.conj(proof.doubt(5), proof.doubt(8))
    except ordain.UndecidedError:
        return False
    assert [sizes for sizes in failing if terms.substitute(doubt, sizes) is not True] == [], text
    return True
