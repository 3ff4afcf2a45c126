"""`ordain.query` and the `Relation` that it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import islpy

from ordain.algebra.rules import RuleOptions
from ordain.analyses.query import Answer, Sample, answer, facts_of, sample_of
from ordain.api.inputs import Paths, model_of, rule_options
from ordain.api.limits import limited_or_undecided
from ordain.api.loaded import Loaded, candidate_of, schedule_of
from ordain.model.errors import InputError, UndecidedError, nearest
from ordain.model.names import isl_names
from ordain.model.verdict import JSON_VERSION
from ordain.readers.load import Defines

if TYPE_CHECKING:
    from ordain.regions import Region


class Relation:
    """A set or a relation over instances and cells, known exactly or between two bounds."""

    def __init__(self, found: Answer) -> None:
        self._answer = found

    @property
    def exact(self) -> bool:
        return self._answer.doubt is None

    @property
    def lower(self) -> Any:
        """What surely belongs, as an isl UnionMap, or a UnionSet for a set."""
        return self._answer.parsed(self._answer.lower)

    @property
    def upper(self) -> Any:
        """What may belong."""
        return self._answer.parsed(self._answer.upper)

    @property
    def isl(self) -> Any:
        """The relation itself. Raises UndecidedError where only its bounds are known."""
        if not self.exact:
            raise UndecidedError(f"only a lower and an upper bound are known, as {self._answer.doubt}")
        return self.lower

    def sample(self) -> Sample | None:
        """The least sure member, or None where there is none."""
        return sample_of(self._answer)

    def count(self, *, timeout: float | None = None) -> Any:
        """The exact number of members, as a sympy expression in the parameters. Raises UndecidedError."""

        def work() -> Any:
            from ordain.engines.counting import count

            return count(self.isl, islpy.Set(self._answer.context))

        return limited_or_undecided(work, timeout)

    def count_each(self, *, timeout: float | None = None) -> dict[str, Any]:
        """The members of each source: for a tuple such as "S0[i, j]", an expression in `i` and `j` too."""
        if self._answer.is_set:
            raise InputError("a set has no sources to count for; give a relation")

        def work() -> dict[str, Any]:
            from ordain.engines.counting import count_each

            return count_each(self.isl, islpy.UnionSet(self._answer.sources or str(self.isl.domain())))

        return limited_or_undecided(work, timeout)

    def region(self, buffer: str) -> Region:
        """The cells of one buffer in this set, or in this relation's range."""
        from ordain.regions import Region

        cells = self.isl if self._answer.is_set else self.isl.range()
        sets: list[Any] = []
        cells.foreach_set(sets.append)
        found = {part.get_tuple_name(): part for part in sets}
        if self._answer.posed:
            program = self._answer.posed[0]
            fixed = {
                name
                for name, param in zip(isl_names(program.params), program.params)
                if param in dict(program.fixed)
            }
            found = {name: _without_params(part, fixed) for name, part in found.items()}
            for array, name in zip(program.arrays, program.tuple_names[len(program.statements) :]):
                if buffer in (array.name, name):
                    return Region.from_isl(found[name]) if name in found else Region.empty(len(array.shape))
        elif buffer in found:
            return Region.from_isl(found[buffer])
        raise InputError(f"this holds no cells of a buffer {buffer!r}{nearest(buffer, found)}")

    def to_z3(self, context: Any = None) -> Any:
        """A Z3 formula over the parameters and the coordinates `x.0`, `x.1`, ... and `y.0`, `y.1`, ...."""
        from ordain.engines.smt.export import to_z3
        from ordain.engines.symbolic.evaluator import Evaluator

        if self._answer.posed is None:
            raise UndecidedError("a formula exists for loop programs; for a trace, use .isl")
        program, expr = self._answer.posed
        if program.synchronises:
            raise UndecidedError(
                "a formula exists for programs without barriers, groups or messages; use .isl"
            )
        return to_z3(Evaluator(facts_of(program, self._answer.schedule)), expr, context)

    def to_json(self) -> dict[str, Any]:
        found, sample = self._answer, self.sample()
        return {
            "version": JSON_VERSION,
            "exact": self.exact,
            "relation": found.lower if self.exact else None,
            "lower": found.lower,
            "upper": found.upper,
            "sample": sample and sample.to_json(),
            **({"reason": found.doubt} if found.doubt else {}),
        }

    def __str__(self) -> str:
        found = self._answer
        return found.lower if self.exact else f"at least {found.lower}\nat most {found.upper}"

    def __repr__(self) -> str:
        return f"<Relation {self}>"


def _without_params(points: Any, names: set[str]) -> Any:
    kind = islpy.dim_type.param
    for k in reversed(range(points.dim(kind))):
        if points.get_dim_name(kind, k) in names:
            points = points.project_out(kind, k, 1)
    return points


def query(
    source: Any,
    expression: str,
    *,
    apply: str | Sequence[str] | None = None,
    schedule: Any = None,
    defines: Defines | None = None,
    include_dirs: Paths = (),
    rules: Paths = None,
    timeout: float | None = None,
) -> Relation:
    """The value of an expression over the rules' names, such as `conflict \\ hb`.

    With steps to `apply`, a `schedule` or an `ordain.Schedule`, the names are those of `legal` and `deps`.
    """
    if apply is not None and schedule is not None:
        raise InputError("give one new order: a schedule, or steps to apply")

    def work() -> Answer:
        if apply is None and schedule is None and not isinstance(source, Loaded):
            return answer(
                model_of(source, defines, include_dirs), expression, rule_options(rules), defines or {}
            )
        start = schedule_of(source, defines, include_dirs)
        candidate = candidate_of(start, apply or "" if schedule is None else {"schedule": schedule})
        checker = start._checker(RuleOptions(), reductions=False)
        return answer(
            checker.program, expression, rule_options(rules), defines or {}, checker.schedule(candidate)
        )

    return Relation(limited_or_undecided(work, timeout))
