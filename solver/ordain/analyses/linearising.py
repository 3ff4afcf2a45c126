"""Rewrites a program so that isl can hold it: rings of a symbolic depth, and counters through two loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from ordain.model import terms
from ordain.model.linear import simplified, summands, total
from ordain.model.program import Access, Loop, Place, Program, Statement
from ordain.model.terms import Formula, Op, Opaque, Term, Var, conj, conjuncts, le, lt, ys
from ordain.readers.execution.prover import Prover

_WIDEST = 4
"""A quotient is written out by cases if it lies between this and its negative."""
_INDEX = Var("value.index")


def with_bounded_quotients(program: Program) -> Program:
    """The same program, with `(r + 1) % P` and its like by cases wherever the quotient has few values."""
    prover = Prover()

    def rewritten(statement: Statement) -> Statement:
        known = conj(program.context, statement.domain)
        accesses = tuple(
            replace(a, cells=_by_cases(a.cells, conj(known, a.cells), prover)) for a in statement.accesses
        )
        return replace(statement, accesses=accesses).mapped(lambda term: _by_cases(term, known, prover))

    return replace(program, statements=tuple(map(rewritten, program.statements)))


def _by_cases(term: Term, known: Formula, prover: Prover) -> Term:
    if not isinstance(term, Op) or not any(terms.non_affine(term)):
        return term
    args = [_by_cases(arg, known, prover) for arg in term.args]
    facts = conj(*(part for part in conjuncts(known) if not any(terms.non_affine(part))))
    if term.op == "*" and any(isinstance(a, Var) and prover.implies(facts, terms.eq(a, 0)) for a in args):
        return 0
    if term.op in ("//", "%") and not isinstance(args[1], int):
        a, divisor = args
        multiples = range(-_WIDEST, _WIDEST + 1)
        low = next((k for k in multiples[::-1] if prover.implies(facts, le(terms.mul(k, divisor), a))), None)
        high = next((k for k in multiples if prover.implies(facts, lt(a, terms.mul(k, divisor)))), None)
        if low is not None and high is not None and prover.implies(facts, le(1, divisor)):
            values = [
                k if term.op == "//" else terms.sub(a, terms.mul(k, divisor))
                for k in range(low, max(high, low + 1))
            ]
            result = values[0]
            for k, value in enumerate(values[1:], low + 1):
                result = terms.choose(le(terms.mul(k, divisor), a), value, result)
            return result
    return terms.BUILD[term.op](*args)


def generalised(program: Program) -> Program:
    """A program with other parameters, each of whose runs covers a run of this one; or else this one.

    What is proved of its order and its conflicts holds of this one. It knows nothing of bounds.
    """
    for rewrite in (_flattened, _split):
        touching = (
            replace(s, accesses=tuple(a for a in s.accesses if a.mode != "index")) for s in program.statements
        )
        if (other := rewrite(replace(program, statements=tuple(touching)))) is not None:
            program = with_bounded_quotients(with_bounded_quotients(other))  # the first makes domains affine
    return program


def _bottom_up(term: Term, change: Callable[[Term], Term]) -> Term:
    return change(
        terms.BUILD[term.op](*(_bottom_up(a, change) for a in term.args)) if isinstance(term, Op) else term
    )


# Two loops as one


def _flattened(program: Program) -> Program | None:
    """`t * K + k` becomes one counter. What else depends on t or k may be anything, as if it were data."""
    nests = {nest[0]: nest for statement in program.statements for nest in _counted_nests(statement)}
    prover = Prover()
    nests = {outer: nest for outer, nest in nests.items() if prover.implies(program.context, le(1, nest[3]))}
    if not nests:
        return None
    totals = {simplified(terms.mul(tiles, steps)): None for _, _, tiles, steps in nests.values()}
    names = {product: Var(f"flat.{k}") for k, product in enumerate(totals)}
    statements = []
    for statement in program.statements:
        for outer in (loop for loop in statement.loops if loop in nests):
            _, inner, tiles, steps = nests[outer]
            statement = _in_one_loop(
                statement, outer, inner, tiles, steps, names[simplified(terms.mul(tiles, steps))]
            )
        statements.append(statement.mapped(lambda term: terms.replaced(term, names)))
    if any(
        terms.is_opaque(term) for s in statements if s.sync for term in replace(s, accesses=()).all_terms()
    ):
        return None
    params = (*program.params, *(name.name for name in names.values()))
    return replace(program, params=params, statements=tuple(statements))


def _counted_nests(statement: Statement) -> Iterator[tuple[Loop, Loop, Term, Term]]:
    """The pairs of loops from 0 whose flat counter the synchronisation uses, with their lengths."""
    used = (
        {part for term in statement.all_terms() for part in terms.non_affine(term)}
        if statement.sync
        else set()
    )
    for outer, inner in zip(statement.loops, statement.loops[1:]):
        tiles, steps = (_length(statement, loop) for loop in (outer, inner))
        if (
            tiles is not None
            and steps is not None
            and simplified(terms.mul(Var(outer.variable), steps)) in used
        ):
            yield outer, inner, tiles, steps


def _length(statement: Statement, loop: Loop) -> Term | None:
    variable, parts = Var(loop.variable), conjuncts(statement.domain)
    if statement.time[loop.level] != variable or le(0, variable) not in parts:
        return None
    for part in parts[parts.index(le(0, variable)) + 1 :][:1]:  # as the loop's own range has them
        match part:
            case Op("not", (Op("<=", (stop, other)),)) if other == variable:
                return (
                    None
                    if terms.variables(stop) & set(statement.variables) or terms.is_opaque(stop)
                    else stop
                )
    return None


def _in_one_loop(
    statement: Statement, outer: Loop, inner: Loop, tiles: Term, steps: Term, length: Var
) -> Statement:
    """A statement beside the inner loop may run in any turn, as any may start or end a tile."""
    t, k, flat = Var(outer.variable), Var(inner.variable), Var("flat.")
    inside, stride = inner in statement.loops, simplified(terms.mul(t, steps))
    ranges = [le(0, t), lt(t, tiles), *([le(0, k), lt(k, steps)] * inside)]
    unknown = {v.name: Opaque(v.name, statement.line) for v in (t, k)[: 1 + inside]}

    def joined(term: Term) -> Term:
        weights = summands(term) if isinstance(term, Op) and term.op in ("+", "-") else {}
        if not inside or stride not in weights or weights[stride] != weights.get(k):
            return term
        return total({**{p: w for p, w in weights.items() if p not in (stride, k)}, flat: weights[k]})

    rest = [part for part in conjuncts(statement.domain) if part not in ranges]
    guard = True if inside else Opaque("whether a tile starts or ends here", statement.line)
    time = [
        flat if at == outer.level else 0 if inside and at == inner.level else term
        for at, term in enumerate(statement.time)
    ]
    loops = tuple(loop for loop in statement.loops if loop != inner)
    statement = replace(
        statement, loops=loops, time=tuple(time), domain=conj(le(0, flat), lt(flat, length), guard, *rest)
    )
    return statement.mapped(
        lambda term: terms.substitute(_bottom_up(term, joined), {**unknown, flat.name: t})
    )


# One loop as two


def _split(program: Program) -> Program | None:
    """Each counter that is divided by the parameter D becomes `D * quotient + remainder`."""
    divisions = (
        part for s in program.statements for term in s.all_terms() for part in terms.non_affine(term)
    )
    depth = next(
        (p.args[1] for p in divisions if p.op != "*" and p.args[1] in [*map(Var, program.params)]), None
    )
    if not isinstance(depth, Var) or not Prover().implies(program.context, le(1, depth)):
        return None
    splitter = _Splitter(program, depth)
    while splitter.spread():
        pass
    return splitter.program()


def _value_axis(value: Place, axis: int) -> object:
    return value.array, len(value.index), axis


class _Splitter:
    """What is split is a set of loops, of parameters, and of axes of arrays and of named values."""

    def __init__(self, program: Program, depth: Var) -> None:
        self._source, self._depth = program, depth
        self._chosen: set[object] = set()

    def _meanings(self, statement: Statement | None, array: str = "") -> dict[str, object]:
        axes = (
            {y.name: (array, k) for k, y in enumerate(ys(len(self._source.array(array).shape)))}
            if array
            else {}
        )
        loops = {loop.variable: loop for loop in statement.loops} if statement else {}
        return {**{name: name for name in self._source.params if name != self._depth.name}, **loops, **axes}

    def spread(self) -> bool:
        """Takes in what is divided, and what is compared with something that is split."""
        before = len(self._chosen)
        places = [(self._source.context, self._meanings(None))]
        for s in self._source.statements:
            places += [(term, self._meanings(s)) for term in replace(s, accesses=(), caveats=()).all_terms()]
            places += [(access.cells, self._meanings(s, access.array)) for access in s.accesses]
            for value in (access.value for access in s.accesses if access.value):
                for k, at in enumerate(value.index):
                    axis = {_INDEX.name: _value_axis(value, k)}
                    places.append((terms.eq(_INDEX, at), self._meanings(s) | axis))
        for term, meanings in places:
            for part in (part for part in terms.subterms(term) if isinstance(part, Op)):
                if divides := part.op in ("//", "%") and part.args[1] == self._depth:
                    sums = summands(part.args[0])
                else:
                    sums = summands(terms.sub(*part.args)) if part.op in ("<=", "==") else {}
                bare = {meanings[v.name] for v in sums if isinstance(v, Var) and v.name in meanings}
                self._chosen |= bare if divides or bare & self._chosen else set()
        return len(self._chosen) > before

    def program(self) -> Program:
        source = self._source
        params = self._digits(self._meanings(None))
        arrays = [
            replace(a, shape=(None,) * (len(a.shape) + extra)) if (extra := len(self._axes(a.name))) else a
            for a in source.arrays
        ]
        context = conj(self._ranges(params), self._rewritten(source.context, params))
        fixed = Statement("", 0, (), context, ())
        context = (
            with_bounded_quotients(
                replace(source, context=self._ranges(params, le(1, self._depth)), statements=(fixed,))
            )
            .statements[0]
            .domain
        )
        return replace(
            source,
            params=(*source.params, *(digit.name for digit in params.values())),
            context=context,
            arrays=tuple(arrays),
            statements=tuple(self._statement(statement, params) for statement in source.statements),
        )

    def _digits(self, meanings: dict[str, object]) -> dict[str, Var]:
        """The remainder of each variable that is split. The variable itself then stands for the quotient."""
        return {name: Var(f"{name}.rest") for name, meaning in meanings.items() if meaning in self._chosen}

    def _axes(self, array: str) -> dict[str, Var]:
        rank = len(self._source.array(array).shape)
        split = [y.name for k, y in enumerate(ys(rank)) if (array, k) in self._chosen]
        return dict(zip(split, ys(rank + len(split))[rank:]))

    def _ranges(self, digits: dict[str, Var], *more: Formula) -> Formula:
        return conj(*more, *(conj(le(0, digit), lt(digit, self._depth)) for digit in digits.values()))

    def _statement(self, statement: Statement, params: dict[str, Var]) -> Statement:
        own = self._digits({loop.variable: loop for loop in statement.loops})
        digits, levels = params | own, {loop.level: loop for loop in statement.loops if loop.variable in own}
        time: list[Term] = []
        for level, term in enumerate(
            statement.time
        ):  # every level becomes two, so that all times stay aligned
            rest = (
                terms.substitute(term, {levels[level].variable: own[levels[level].variable]})
                if level in levels
                else 0
            )
            time += term, rest
        loops = [
            part
            for loop in statement.loops
            for part in (
                replace(loop, level=2 * loop.level),
                *([Loop(own[loop.variable].name, 2 * loop.level + 1)] if loop.variable in own else []),
            )
        ]
        accesses = [
            Access(
                a.mode,
                a.array,
                conj(self._ranges(axes := self._axes(a.array)), self._rewritten(a.cells, digits | axes)),
                value=a.value and self._value(a.value, digits),
            )
            for a in statement.accesses
        ]
        moved = replace(statement, accesses=(), caveats=(), time=()).mapped(
            lambda term: self._rewritten(term, digits)
        )
        domain = conj(self._ranges(own), moved.domain)
        return replace(moved, loops=tuple(loops), time=tuple(time), domain=domain, accesses=tuple(accesses))

    def _value(self, value: Place, digits: dict[str, Var]) -> Place:
        """An index that is split becomes its quotient and its remainder, wherever that value is named."""
        index: list[Term] = []
        for k, at in enumerate(value.index):
            split = _value_axis(value, k) in self._chosen
            index += (terms.div(at, self._depth), terms.mod(at, self._depth)) if split else (at,)
        name = f"{value.array}[{len(value.index)}]"  # values with more indices stay other values
        return Place(name, tuple(self._rewritten(at, digits) for at in index))

    def _rewritten(self, term: Term, digits: dict[str, Var]) -> Term:
        """With `D * high + low` taken apart in each division by D and each comparison. Elsewhere it stays."""
        depth = self._depth

        def parted(whole: Term) -> tuple[Term, Term]:
            sums = summands(whole)
            high: dict[Term, int] = {v: w for v, w in sums.items() if isinstance(v, Var) and v.name in digits}
            low = {
                digits[p.name] if isinstance(p, Var) and p in high else walk(p): w for p, w in sums.items()
            }
            return total(high), terms.dot(list(low.values()), list(low))

        def walk(part: Term) -> Term:
            match part:
                case Var(name) if name in digits:
                    return terms.add(terms.mul(depth, part), digits[name])
                case Op("//" | "%" as op, (a, divisor)) if divisor == depth:
                    high, low = parted(a)
                    return terms.mod(low, depth) if op == "%" else terms.add(high, terms.div(low, depth))
                case Op("<=" | "==" as op, (a, b)) if (
                    not terms.is_opaque(part) and (sides := parted(terms.sub(b, a)))[0] != 0
                ):
                    quotient = terms.add(sides[0], terms.div(sides[1], depth))
                    return (
                        le(0, quotient)
                        if op == "<="
                        else conj(terms.eq(quotient, 0), terms.eq(terms.mod(sides[1], depth), 0))
                    )
                case Op(op, args):
                    return terms.BUILD[op](*map(walk, args))
            return part

        return walk(term)
