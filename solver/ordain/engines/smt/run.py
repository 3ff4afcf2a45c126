"""A model at fixed sizes: its steps as they are listed, and a closure over them.

Sets of steps are bit masks, so a dense order such as that of one stream costs a few operations a step.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from functools import cache, cmp_to_key, reduce
from itertools import accumulate, islice
from operator import and_, or_

from ordain.algebra.expr import LISTED_BEFORE, Expr, alternatives
from ordain.engines.finite import bits, closed, relation_of
from ordain.engines.smt.concrete import holds, solutions
from ordain.engines.smt.encoding import Encoder, plain_terms
from ordain.engines.smt.incidence import Incidence
from ordain.engines.smt.interleave import MAX_STEPS
from ordain.engines.smt.quantifiers import binding
from ordain.engines.smt.solver import in_time
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import Space
from ordain.model.terms import Formula, Op, Term, xs, ys

Occurrence = tuple[Space, tuple[int, ...]]

_MAX_EDGES = 200_000
_MAX_EVALUATIONS = 500_000


class _Coarse(Encoder):
    """Takes a comparison with data in it as wholly unknown, which needs no quantifier."""

    def _comparison(self, formula: Formula, sure: bool) -> Formula:
        return not sure if terms.is_opaque(formula) else formula


class Run:
    """Raises UndecidedError where the steps cannot be listed or number over `limit`."""

    def __init__(self, incidence: Incidence, params: Mapping[str, int], limit: int = MAX_STEPS) -> None:
        self.params, self._incidence = params, incidence
        self._encoder = _Coarse(incidence, lambda *_: ())
        self._formula = cache(self._block)
        self._columns: dict[tuple[Expr, int, bool], int] = {}
        self._tables: dict[tuple[Space, Term], tuple[list[int], list[int]]] = {}
        self._evaluations = 0
        steps: list[Occurrence] = []
        doubtful: set[Occurrence] = set()
        for space in incidence.facts.of_sort("instance"):
            point = ys(space.rank)
            maybe, surely = (
                terms.substitute(self._encoder.existing((space, point), sure), params)
                for sure in (False, True)
            )
            found = [(space, index) for index in islice(solutions(maybe, point), limit + 1 - len(steps))]
            doubtful.update(s for s in found if surely != maybe and not holds(surely, binding(point, s[1])))
            steps += found
            if len(steps) > limit:
                raise UndecidedError(f"the witness has over {limit:,} steps")
        self.steps = sorted(steps, key=cmp_to_key(self._compare))
        self.number = {step: k for k, step in enumerate(self.steps)}
        self.sure = sum(1 << k for k, step in enumerate(self.steps) if step not in doubtful)
        """The steps that run whatever the data."""
        self.of_space = dict.fromkeys(incidence.facts.of_sort("instance"), 0)
        for k, (space, _) in enumerate(self.steps):
            self.of_space[space] |= 1 << k

    def before(self, expr: Expr, step: int, sure: bool) -> int:
        """The steps that `expr` relates to this one, provided that both run."""
        key = (expr, step, sure)
        if key not in self._columns:
            self._columns[key] = self._column(expr, step, sure)
        return self._columns[key]

    def hops_into(self, closure: Expr, term: Expr, step: int) -> int:
        """The sure steps from which a hop may start, as `Encoder.chain` has it for a fitted chain."""
        if term.op != "latest":
            return self.before(term, step, True) & self.sure
        starts = self.before(term.args[0], step, True) & self.sure
        for rival in bits(self.before(term.args[0], step, False)):
            starts &= reduce(
                or_, (self.before(plain, rival, True) for plain in plain_terms(closure)), -1 << rival
            )
        return starts

    def order(
        self, closure: Expr, first: int, last: int, sure: bool
    ) -> tuple[list[tuple[int, int]], list[int]]:
        """A closure as few edges, and each step's ancestors. If forward, from `first` to `last`."""
        if not closure.forward:
            first, last = 0, len(self.steps) - 1
        edges, ancestors = list[tuple[int, int]](), [0] * len(self.steps)
        parts, usable = alternatives(closure.args[0]), (self.sure if sure else -1) & -1 << first
        for step in range(first, last + 1):
            pending = reduce(or_, (self.before(part, step, sure) for part in parts)) & usable
            if pending >> step and closure.forward:
                raise UndecidedError("an order that should run forward does not")
            edges += ((parent, step) for parent in bits(pending >> step << step))
            pending &= (1 << step) - 1
            while pending:
                parent = pending.bit_length() - 1
                edges.append((parent, step))
                ancestors[step] |= ancestors[parent] | 1 << parent
                pending &= ~ancestors[step]
            if len(edges) > _MAX_EDGES:
                raise UndecidedError(f"the witness has over {_MAX_EDGES:,} orderings")
        if not closure.forward:
            rows = closed(relation_of((step, parent) for parent, step in edges), len(ancestors))
            ancestors = [rows.get(step, 0) for step in range(len(ancestors))]
        return edges, ancestors

    def _block(self, expr: Expr, a: Space, b: Space, sure: bool) -> Formula:
        formula = self._encoder.encode(expr, (a, xs(a.rank)), (b, ys(b.rank)), sure)
        return terms.substitute(formula, self.params)

    def _compare(self, a: Occurrence, b: Occurrence) -> int:
        values = binding(xs(a[0].rank) + ys(b[0].rank), a[1] + b[1])
        return -1 if holds(self._formula(LISTED_BEFORE, a[0], b[0], True), values) else 1

    def _column(self, expr: Expr, step: int, sure: bool) -> int:
        if expr.op == "latest":
            hiding = self.before(expr.args[0], step, not sure) & (-1 if sure else self.sure)
            return self.before(expr.args[0], step, sure) & -1 << max(0, hiding.bit_length() - 1)
        in_time()
        target, index = self.steps[step]
        values, mask = binding(ys(target.rank), index), 0
        for source in self._incidence.sources(expr, target):
            if self.of_space[source]:
                mask |= self._satisfying(
                    terms.substitute(self._formula(expr, source, target, sure), values), source
                )
        return mask

    def _satisfying(self, formula: Formula, space: Space) -> int:
        """The steps of a space at which a formula over `xs` holds."""
        everything = self.of_space[space]
        if not isinstance(formula, Op):
            return everything if formula else 0
        op, args = formula
        if op == "not":
            return everything & ~self._satisfying(args[0], space)
        if op in ("and", "or"):
            return reduce(and_ if op == "and" else or_, [self._satisfying(arg, space) for arg in args])
        if op == "exists":
            return sum(1 << k for k, values in self._points(space) if holds(formula, values))
        left, right = args
        if isinstance(left, int):
            return (
                everything & ~self._up_to(space, right, left, False)
                if op == "<="
                else self._at(space, right, left)
            )
        if not isinstance(right, int):
            left, right = terms.sub(left, right), 0
        return self._up_to(space, left, right, True) if op == "<=" else self._at(space, left, right)

    def _at(self, space: Space, term: Term, value: int) -> int:
        return self._up_to(space, term, value, True) & ~self._up_to(space, term, value, False)

    def _up_to(self, space: Space, term: Term, value: int, inclusive: bool) -> int:
        """The steps of a space at which a term is less than `value` or, if `inclusive`, equal to it."""
        if (space, term) not in self._tables:
            taking: dict[int, int] = {}
            for k, values in self._points(space):
                if not isinstance(number := terms.substitute(term, values), int):
                    raise UndecidedError(f"`{terms.show(number)}` has no value")
                taking[number] = taking.get(number, 0) | 1 << k
            taken = sorted(taking)
            self._tables[space, term] = (
                taken,
                list(accumulate(map(taking.__getitem__, taken), or_, initial=0)),
            )
        taken, masks = self._tables[space, term]
        return masks[(bisect_right if inclusive else bisect_left)(taken, value)]

    def _points(self, space: Space) -> Iterator[tuple[int, dict[str, Term]]]:
        self._evaluations += self.of_space[space].bit_count()
        if self._evaluations > _MAX_EVALUATIONS:
            raise UndecidedError("the witness takes too long to order")
        return ((k, binding(xs(space.rank), self.steps[k][1])) for k in bits(self.of_space[space]))
