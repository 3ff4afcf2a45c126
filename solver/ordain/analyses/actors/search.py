"""Runs of a program, from the least sizes up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import islpy as isl

from ordain.algebra.rules import VALUE_RULES, RuleOptions
from ordain.analyses.actors.guessing import Guesser
from ordain.analyses.actors.unrolling import Unroller
from ordain.analyses.traces.judge import judge_trace
from ordain.analyses.traces.rules import trace_rules
from ordain.engines.machine.runs import run_of
from ordain.engines.symbolic.lowering import Lowering
from ordain.engines.symbolic.witness import least
from ordain.model import isl_limits, progress, terms
from ordain.model.errors import UndecidedError
from ordain.model.names import isl_names
from ordain.model.program import Program
from ordain.model.terms import Formula, Op, Var
from ordain.model.trace import TraceData
from ordain.model.verdict import Finding, Verdict

Sizes = tuple[int, ...]

MAX_RUNS = 400
_STEPS_A_RUN = 250
"""A longer run counts as several."""
_LARGEST_SAMPLE, _ENOUGH = 70, 2500


class Runs:
    """Raises UndecidedError once its budget of runs and steps is spent."""

    def __init__(
        self, program: Program, allow: tuple[str, ...], most_runs: int = MAX_RUNS, deny: tuple[str, ...] = ()
    ) -> None:
        self._budget = most_runs * _STEPS_A_RUN
        self._program, self._options = program, RuleOptions(allow=allow, deny=deny)
        self._unroller, self.guesser = Unroller(program), Guesser(program)
        self._lowering = Lowering(isl_limits.context(), program.params, isl_names(program.params))
        self._verdicts: dict[Sizes, Verdict] = {}
        self._steps = 0
        self.surprised = False
        """Whether a clean run has differed from the last guess."""

    def named(self, sizes: Sizes) -> dict[str, int]:
        return dict(zip(self._program.params, sizes))

    def rising(self, doubt: Formula) -> Iterator[Sizes]:
        """The sizes that the program allows and that are in doubt, least first."""
        params, context = list(map(Var, self._program.params)), self._program.context
        left = self._lowering.points(terms.conj(context, doubt), ())[1]
        while not left.is_empty():
            sizes = least(isl.Map.from_range(left)).params
            if terms.substitute(context, self.named(sizes)) is True:
                yield sizes
            else:
                self._spend(_STEPS_A_RUN // 4)
            beyond = self._lowering.points(terms.negate(terms.all_equal(params, sizes)), ())[1]
            left = left.intersect(beyond).coalesce()

    def generic(self) -> Iterator[Sizes]:
        """A few sizes large enough for every ring to wrap twice, at which unrelated terms differ."""
        program, found = self._program, list[terms.Term]()
        for statement in program.statements:
            replace(statement, accesses=()).mapped(lambda term: found.extend(terms.subterms(term)) or term)  # type: ignore[func-returns-value]
        divisors = [part.args[1] for part in found if isinstance(part, Op) and part.op in ("%", "//")]
        reach = min(2 * max([2, *(n for n in divisors if isinstance(n, int))]) + 2, _LARGEST_SAMPLE)
        loops = max(len(s.loops) for s in program.statements)
        reach = reach if loops < 2 else max(4, round(reach ** (2 / (loops + 1))))
        for turn in range(2):
            wanted = [
                terms.le(2 + turn if Var(name) in divisors else reach + (k + turn) % 2, Var(name))
                for k, name in enumerate(program.params)
            ]
            bounds: Formula = True
            for part in wanted:
                bounds = self._also(bounds, part)
            yield next(self.rising(bounds))
            if self._steps > _ENOUGH:
                return

    def _also(self, held: Formula, more: Formula) -> Formula:
        both = terms.conj(held, more)
        return (
            held if self._lowering.points(terms.conj(self._program.context, both), ())[1].is_empty() else both
        )

    def verdict(self, sizes: Sizes) -> Verdict:
        """`proved` says only that this run is clean, and `unknown` that it shows nothing."""
        if sizes not in self._verdicts:
            self._spend(0)
            trace = run_of(self._unroller.trace(self.named(sizes)))
            self._steps += max(len(trace), _STEPS_A_RUN)
            verdict = self._verdicts[sizes] = self._judged(trace, sizes, certify=False)
            if not verdict.findings and trace.run:
                self.surprised |= not self.guesser.learn(self.named(sizes), trace)
        return self._verdicts[sizes]

    def certified(self, sizes: Sizes) -> Verdict:
        return self._judged(self._verdicts[sizes].subject, sizes, certify=True)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > self._budget:
            raise UndecidedError(f"{len(self._verdicts)} sizes were run, and are clean")

    def _judged(self, trace: TraceData, sizes: Sizes, certify: bool) -> Verdict:
        if not len(trace):
            return Verdict("proved", certified=True, subject=trace)
        with progress.watching(on_partial=None, on_advance=None):
            verdict = judge_trace(
                trace, trace_rules(trace, self._options), certify=certify, decided=lambda _: None
            )
        findings = [
            replace(f, params=self.named(sizes), condition=None, count=None)
            for f in verdict.findings
            if not self._is_allowed(trace, f)
            and not (f.rule in VALUE_RULES and f.element and f.element.buffer in self._unroller.unsure)
        ]
        if trace.gaps and (
            "out_of_bounds" in self._options.allow or any(f.rule == "out_of_bounds" for f in verdict.findings)
        ):
            findings = [f for f in findings if f.rule == "out_of_bounds"]  # a step of the run is missing
        doubts = [
            *trace.gaps[: not findings],
            *filter(None, [verdict.reason]),
            *["some accesses depend on data"] * (not findings and not self._unroller.exact),
        ]
        return Verdict.of(
            findings, doubts, certified=verdict.certified and bool(findings or not doubts), subject=trace
        )

    def _is_allowed(self, trace: TraceData, finding: Finding) -> bool:
        """A comment can allow a race, an index or a read. After anything else, the rest is not known."""
        assert trace.run
        numbers = (trace.instances[trace.run.origins[step.number]].number for step in finding.instances)
        allowing = any(finding.rule in self._program.statements[number].allows for number in numbers)
        return allowing and finding.rule in ("race", "out_of_bounds", *VALUE_RULES)


def spelled(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())
