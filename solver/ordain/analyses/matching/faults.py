"""What a new version may do wrong by itself. Without these, it computes what its listed order does."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import check_model
from ordain.model.program import Program
from ordain.model.values import integer_range
from ordain.model.verdict import Verdict

_RULES = ("race", "out_of_bounds", "unrecorded_wait", "use_after_free")
_UNORDERED = "its updates run in any order, which changes the rounding; --reductions allows that"


def is_concurrent(program: Program) -> bool:
    return any(s.stream or s.actor or any(loop.parallel for loop in s.loops) for s in program.statements)


def checked(program: Program, allow: tuple[str, ...], certify: bool, deny: tuple[str, ...] = ()) -> Verdict:
    """`check` of the new version, with findings that do not point into the old one."""
    verdict = check_model(
        program,
        RuleOptions(allow=tuple(n for n in allow if n in _RULES), deny=deny),
        certify=certify,
        decided=lambda _: None,
    )
    findings = (
        replace(f, instances=tuple(replace(i, number=-1) for i in f.instances), interleaving=None)
        for f in verdict.findings
    )
    return replace(verdict, findings=tuple(findings), subject=None)


def own_faults(program: Program, overruns: bool, options: RuleOptions, certify: bool) -> Verdict:
    """A race cannot be allowed here: with one, the program has no single result."""
    deny = tuple(name for name in options.deny if name == "uninitialised_read")
    if not (overruns or deny or is_concurrent(program) or any(s.kind == "free" for s in program.statements)):
        return Verdict("proved", certified=True)
    statements = tuple(replace(s, allows=tuple(set(s.allows) - {"race"})) for s in program.statements)
    allow = tuple(name for name in options.allow if name != "race")
    return checked(replace(program, statements=statements), allow, certify, deny)


def unordered_updates(program: Program, reductions: bool, certify: bool) -> Verdict | None:
    """Whether atomic updates may run in any order; None where they keep theirs."""
    operators, types = defaultdict(set), set()
    for statement in program.statements:
        for access in (access for access in statement.accesses if access.mode == "atomic"):
            operators[access.array].add(
                "kernel" if statement.body.kind == "kernel" else statement.body.reduction
            )
            types |= {store.value.type for store in statement.stores}
    if not operators or not is_concurrent(program):
        return None
    plain = (
        replace(s, accesses=tuple(replace(a, mode="write") if a.mode == "atomic" else a for a in s.accesses))
        for s in program.statements
    )
    if ordered := checked(replace(program, statements=tuple(plain)), _RULES[1:], certify):
        return None
    if not all(len(found) == 1 and "" not in found for found in operators.values()):
        return Verdict.of((), ["the order of atomic updates is not modelled"])
    if reductions:
        return Verdict("proved", certified=True)
    if any(map(integer_range, types)) or not {"+", "*"} >= set().union(*operators.values()):
        return Verdict.of((), ["updates run in any order, which only --reductions allows"])
    return replace(
        ordered, findings=tuple(replace(f, remedy=None, suggestion=_UNORDERED) for f in ordered.findings)
    )
