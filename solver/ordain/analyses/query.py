"""The value of a rule expression on a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import islpy as isl

from ordain.algebra.asked import as_asked
from ordain.algebra.expr import Expr
from ordain.algebra.literals import declared_params
from ordain.algebra.rules import RuleOptions, load_rules
from ordain.analyses.check import stream_rules
from ordain.analyses.legal.verdicts import VOCABULARY
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.notation import named
from ordain.engines.symbolic.witness import least
from ordain.model import terms
from ordain.model.errors import InputError, Position, UndecidedError
from ordain.model.facts import UNIT
from ordain.model.files import read_text
from ordain.model.names import isl_names
from ordain.model.program import Program
from ordain.model.program_facts import ProgramFacts
from ordain.model.schedule import NewSchedule
from ordain.model.schedule_facts import ScheduleFacts
from ordain.readers.load import specialised

if TYPE_CHECKING:
    from ordain.model.trace import TraceData


@dataclass(frozen=True)
class Sample:
    """One member. Each side is an isl tuple name and its coordinates; a set's member has no `source`."""

    params: dict[str, int]
    source: tuple[str, tuple[int, ...]] | None
    target: tuple[str, tuple[int, ...]]

    def __str__(self) -> str:
        sides = (
            f"{name}[{', '.join(map(str, index))}]"
            for name, index in filter(None, (self.source, self.target))
        )
        values = ", ".join(f"{name}={value}" for name, value in self.params.items())
        return " -> ".join(sides) + f" at {values}" * bool(values)

    def to_json(self) -> dict[str, Any]:
        source, target = (
            side and {"name": side[0], "index": list(side[1])} for side in (self.source, self.target)
        )
        return {"params": self.params, "source": source, "target": target}


@dataclass(frozen=True)
class Answer:
    """Both bounds in isl notation, which unlike isl's objects can cross between processes and threads."""

    is_set: bool
    lower: str
    upper: str
    context: str = "{ : }"
    doubt: str | None = None
    """Why the bounds differ."""
    posed: tuple[Program, Expr] | None = None
    schedule: NewSchedule | None = None
    sources: str | None = None
    """All the elements of each tuple that the relation leads from."""

    def parsed(self, text: str) -> Any:
        return isl.UnionSet(text) if self.is_set else isl.UnionMap(text)

    def blocks(self, text: str) -> list[Any]:
        found: list[Any] = []
        value = self.parsed(text)
        (value.foreach_set if self.is_set else value.foreach_map)(found.append)
        return found


def answer(
    model: Program | TraceData,
    text: str,
    options: RuleOptions,
    defines: Mapping[str, int | str],
    schedule: NewSchedule | None = None,
) -> Answer:
    if not isinstance(model, Program):
        from ordain.analyses.traces.query import query_trace

        _refuse_gaps(model.gaps)
        value = query_trace(model, text, options)
        return Answer(isinstance(value, isl.UnionSet), str(value), str(value))
    _refuse_gaps(model.gaps)
    model = _with_free_params(model, text, options, defines)
    facts = facts_of(model, schedule)
    if model.synchronises and not schedule:
        from ordain.analyses.actors.judge import matched_facts

        facts = matched_facts(model)
    if schedule:
        rules = load_rules(["legal.rules", "dependences.rules"], VOCABULARY.naming(facts), options)
    else:
        rules = stream_rules(facts, options)
    expr, evaluator = as_asked(rules.expression(text)), Evaluator(facts)
    if not (assumed := evaluator.existing(UNIT)):
        raise InputError(
            f"no values of the parameters satisfy {terms.show(facts.context)}", Position(model.file)
        )
    context = assumed.upper.params()
    union = isl.UnionMap if expr.source else isl.UnionSet
    lower = upper = union.empty(context.get_space())
    sources = isl.UnionSet.empty(context.get_space())
    with evaluator.limited():
        for source, target, bounds in evaluator.blocks(expr):
            lower = lower.union(named(bounds.lower.remove_redundancies(), source, target))
            upper = upper.union(named(bounds.upper.remove_redundancies(), source, target))
            if expr.source and (existing := evaluator.existing(source)):
                sources = sources.union(named(existing.upper, UNIT, source))
        doubt = None if not evaluator.inexact or upper.is_subset(lower) else " and ".join(evaluator.inexact)
        return Answer(
            expr.source is None,
            str(lower),
            str(upper),
            str(context),
            doubt,
            (model, expr),
            schedule,
            str(sources),
        )


def facts_of(program: Program, schedule: NewSchedule | None) -> ProgramFacts:
    return ScheduleFacts(program, schedule) if schedule else ProgramFacts(program)


def _with_free_params(
    program: Program, text: str, options: RuleOptions, defines: Mapping[str, int | str]
) -> Program:
    """With the parameters that only the question's own isl notation declares, at their values as macros."""
    names = declared_params(text, "<expression>", "query")
    for file in options.files:
        names += declared_params(read_text(file), str(file), "file")
    known = isl_names(program.params)
    free = tuple(name for name in dict.fromkeys(names) if name not in known and name not in program.params)
    if not free:
        return program
    taken = [name for name in free if any(name in statement.variables for statement in program.statements)]
    if taken:
        raise InputError(f"the parameter {taken[0]!r} has the name of a loop", Position(program.file))
    (program,) = specialised(
        [replace(program, params=program.params + free)], {n: defines[n] for n in free if n in defines}
    )
    return program


def sample_of(found: Answer) -> Sample | None:
    """The member of the lower bound with the least parameters, then the least names and coordinates."""
    samples = []
    for block in found.blocks(found.lower):
        block = (isl.Map.from_range(block) if found.is_set else block).align_params(
            isl.Set(found.context).get_space()
        )
        if not block.is_empty():
            witness = least(block)
            source = None if found.is_set else (block.get_tuple_name(isl.dim_type.in_), witness.first)
            samples.append(
                (
                    witness.size,
                    witness.params,
                    source,
                    (block.get_tuple_name(isl.dim_type.out), witness.second),
                )
            )
    if not samples:
        return None
    _, params, source, target = min(samples)
    return Sample(dict(zip(found.posed[0].params if found.posed else (), params)), source, target)


def _refuse_gaps(gaps: tuple[str, ...]) -> None:
    if gaps:
        raise UndecidedError("; ".join(gaps))
