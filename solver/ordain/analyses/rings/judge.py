"""From a kernel's IR to a verdict on what happens within one of its programs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ordain.algebra.rules import RuleOptions
from ordain.analyses.actors.judge import judge_actors
from ordain.analyses.actors.search import spelled
from ordain.analyses.actors.suggest import with_suggestion
from ordain.analyses.check import rules_of
from ordain.analyses.rings.advice import changes
from ordain.analyses.rings.nests import products_of
from ordain.analyses.rings.persistent import all_proved, proved_as_persistent
from ordain.analyses.rings.stages import stages_of
from ordain.analyses.traces.sources import source_line
from ordain.model import progress, terms
from ordain.model.errors import UndecidedError
from ordain.model.files import PathLike
from ordain.model.launch import Launch
from ordain.model.program import Program
from ordain.model.sync import Sync
from ordain.model.verdict import Finding, Instance, Verdict
from ordain.readers.execution.prover import Prover
from ordain.readers.kernels.ir import place
from ordain.readers.rings.assembly import FAULTS, Rings
from ordain.readers.rings.reader import Kernel
from ordain.readers.rings.steps import Step
from ordain.readers.rings.views import line_of

_NOT_CLAIMED = (
    "within a program, proxy fences, the registers of a dot in flight and the compiler's reuse of memory are "
    "not checked, and no counter of a ring is taken to overflow"
)
_MOST_RUNS, _REFINEMENTS = 120, 12
_NO_OPTIONS = RuleOptions()


def check_rings(launch: Launch, options: RuleOptions = _NO_OPTIONS, certify: bool = True) -> Verdict:
    """For every launch that runs this TTGIR and meets the launch's conditions."""
    kernel = Kernel.parsed(launch.ttgir, f"{launch.kernel}.ttgir")
    return replace(judge_kernel(kernel, {}, launch, options, certify), file=launch.file)


def judge_kernel(
    kernel: Kernel,
    defines: Mapping[str, int],
    launch: Launch | None = None,
    options: RuleOptions = _NO_OPTIONS,
    certify: bool = True,
    smt2: PathLike | None = None,
) -> Verdict:
    try:
        rings = kernel.rings(defines, launch)
        if not rings.steps:
            return Verdict(
                "proved", certified=certify, name=kernel.name, assumptions=rings.program.assumptions
            )
        with progress.watching(on_partial=None):
            verdict = _refined(rings, options, certify, smt2)
    except UndecidedError as error:
        return Verdict("unknown", reason=error.message, name=kernel.name)
    notes = (*rings.program.assumptions, _NOT_CLAIMED) if verdict else ()
    return replace(verdict, name=kernel.name, assumptions=tuple(dict.fromkeys(notes)))


def _refined(rings: Rings, options: RuleOptions, certify: bool, smt2: PathLike | None) -> Verdict:
    """A witness that no inputs give shows how the parameters are related, which is then assumed."""
    program, inputs = rings.program, None
    kept = replace(options, allow=tuple(rule for rule in options.allow if rule != "out_of_bounds"))
    rules = rules_of(_synchronising(program), kept)
    judged = partial(judge_actors, rules=rules, certify=certify, decided=lambda _: None, most_runs=_MOST_RUNS)
    in_parts = not (options.files or smt2)
    if in_parts and len(stages := stages_of(program)) > 1 and (whole := all_proved(map(judged, stages))):
        return replace(whole, subject=program)
    for _ in range(_REFINEMENTS):
        if Prover().implies(program.context, False):
            return Verdict("proved", uncertified="no inputs reach its operations on shared memory")
        if in_parts and (whole := proved_as_persistent(program, rules, certify)):
            return replace(whole, subject=program)
        verdict = judged(program, smt2=smt2)
        if not verdict.findings:
            reason = verdict.reason and "; ".join([*rings.doubts[:1], verdict.reason, *_to_fix(rings)])
            return replace(verdict, reason=reason, subject=program)
        from ordain.analyses.rings.inputs import Inputs  # Z3 loads only when it is needed

        inputs, params = inputs or Inputs(rings), verdict.findings[0].params
        if (values := inputs.least(params)) is None:
            tried = (judged(program.specialise(near)) for near in inputs.near(params))
            if (nearby := next((each for each in tried if each.findings), None)) is not None:
                verdict, params = nearby, nearby.findings[0].params
                values = inputs.least(params)
        if values is None:
            program = replace(program, context=terms.conj(program.context, inputs.excluding(params)))
            continue
        findings = _findings(rings, verdict, values, options)
        doubts = [*rings.doubts, *["the sizes depend on data"] * inputs.depend_on_data, *rings.unmet(values)]
        if doubts:
            at = f" at {spelled(params)}" * bool(params)
            raise UndecidedError(f"{doubts[0]}; so it is open whether{at}, {findings[0].message}")
        if all(step.fault is None for step in rings.steps):
            advised = with_suggestion(program, verdict, rules, partial(changes, rings.steps))
            findings[0] = replace(findings[0], suggestion=advised.findings[0].suggestion)
        return replace(verdict, findings=tuple(findings))
    raise UndecidedError(
        f"no inputs were found that give {spelled(params)}, where {verdict.findings[0].message}"
    )


def _to_fix(rings: Rings) -> list[str]:
    """The inputs behind an inner loop's length, where a ring's counter runs through two loops."""
    lengths = {
        name
        for s in rings.program.statements
        for part in products_of(s)
        for name in terms.variables(part if part.op == "*" else part.args[1]) & rings.meanings.keys()
    }
    inputs = sorted({name for length in lengths for name in terms.variables(rings.meanings[length])})
    return [f"it may be decided with {', '.join(inputs)} fixed"] * bool(inputs)


def _synchronising(program: Program) -> Program:
    """It has the rules of actors, even if it never waits."""
    return replace(program, statements=(replace(program.statements[0], sync=Sync("")),))


def _findings(
    rings: Rings, verdict: Verdict, values: Mapping[str, int], options: RuleOptions
) -> list[Finding]:
    """At the kernel's own lines and inputs. A faulty step was left out, so it hides the rest."""
    trace = verdict.subject

    def step_of(instance: Instance) -> Step:
        run = getattr(trace, "run", None)
        return rings.steps[trace.instances[run.origins[instance.number]].number if run else instance.number]

    def placed(instance: Instance) -> Instance:
        at = place(step_of(instance).op)
        return replace(instance, file=at.file, source=source_line(at.file, at.line))

    def worded(finding: Finding) -> Finding:
        message = finding.message.replace(".barrier", "")
        if finding.element and f"{finding.element.buffer}.barrier" in {a.name for a in rings.program.arrays}:
            message = message.replace(" be reading ", " be signalling ").replace(" reads it", " signals it")
        instances = tuple(map(placed, finding.instances))
        return Finding(finding.rule, instances, message, finding.kind, finding.element, values)

    found = [worded(f) for f in verdict.findings if f.params == verdict.findings[0].params]
    for finding in (f for f in found if f.element and f.element.buffer == FAULTS):
        step = step_of(finding.instances[0])
        assert step.fault
        if not step.fault.rule or step.fault.rule in options.allow:
            raise UndecidedError(f"{line_of(step.op)}: {step.op.name} {step.fault.text}")
        return [
            replace(
                finding,
                rule=step.fault.rule,
                element=None,
                message=f"{finding.instances[0]} {step.fault.text}",
            )
        ]
    distinct = {(f.rule, f.kind, *((i.file, i.line) for i in f.instances)): f for f in reversed(found)}
    return [finding for finding in found if any(finding is each for each in distinct.values())]
