"""From the statements that the last pass found to a Program."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ordain.model import terms
from ordain.model.program import Access, Array, Body, Loop, Mode, Program, Statement
from ordain.model.program_builder import ProgramBuilder
from ordain.model.terms import Formula, Opaque, Term, Var, conj, conjuncts
from ordain.readers.execution.datatypes import PointerTo, Type, size_of, split
from ordain.readers.execution.layout import Index, Rows, Shape, Temporary, Use
from ordain.readers.execution.memory import Draft, Region, Storage, Touch
from ordain.readers.execution.places import Places
from ordain.readers.execution.prover import bearing_on
from ordain.readers.execution.sharing import Protection, fold_reductions, unordered_tasks
from ordain.readers.execution.stores import terms_in, values_of


@dataclass(eq=False)
class _Access:
    draft: Draft
    touch: Touch
    mode: Mode
    when: Formula
    index: Index = ()
    array: _Array | None = None


@dataclass(eq=False)
class _Array:
    storage: Storage
    accesses: list[_Access] = field(default_factory=list)
    shape: Shape = ()
    name: str = ""
    assumed: Term | None = None


def source_name(variable: str) -> str:
    return variable.rpartition("#")[0]


class Assembly:
    """With `observable`, which says what is a result, the program also has the values that it writes."""

    def __init__(
        self, places: Places, passed: Mapping[str, int], observable: Callable[[Storage], bool] | None = None
    ) -> None:
        self.run = run = places.run
        self._places, self._observable = places, observable
        self._reads = {t.number: t for draft in run.drafts for t in draft.touches if not t.writes}
        self._written = {t.storage for draft in run.drafts for t in draft.touches if t.writes}
        self.rows = Rows(run.prover, passed)
        self._builder = builder = ProgramBuilder(gaps=list(run.gaps), assumptions=list(run.assumptions))
        self.gaps, self.assumptions = builder.gaps, builder.assumptions
        self.touched = list(dict.fromkeys(touch.storage for draft in run.drafts for touch in draft.touches))
        self.drafts = self._kept()
        self.gaps += unordered_tasks(self.drafts, run.overlaps)
        self.accesses: dict[Draft, list[_Access]] = defaultdict(list)
        self.arrays = self._gathered()
        self.reach = self._reaches()
        for array in self.arrays:
            self._lay_out(array)
        self._name_arrays()
        lasting = Counter(s.name for s in self.touched if not s.root.temporary and _holds_numbers(s))
        run.unvalued += [f"two variables are called {name}" for name, count in lasting.items() if count > 1]
        run.unvalued += [
            f"{array.storage.name} is laid out in two ways"
            for array in self.arrays
            if not isinstance(_declared(array), Temporary) and array.name != array.storage.name
        ]

    def _kept(self) -> list[Draft]:
        """The statements, less the variables that are not memory and what then has nothing left to do."""
        drafts = self.run.drafts
        shares = {touch.storage for draft in drafts for touch in draft.touches if touch.storage.combines}
        self.gaps += fold_reductions(drafts)
        reduced = {share.combines[0] for share in shares if share.combines}
        written = {touch.storage for draft in drafts for touch in draft.touches if touch.writes}
        kept: list[Draft] = []
        for draft in drafts:
            always = {(t.storage, t.path) for t in draft.touches if not t.writes and t.when is True}
            assigned = any(touch.writes for touch in draft.touches)
            draft.touches = [
                t
                for t in draft.touches
                if (self._places.is_memory(t.storage) or t.storage in reduced)
                and (any(t.path) or t.storage in written)
                and (t.writes or t.when is True or (t.storage, t.path) not in always)
            ]
            if assigned and draft.kind == "op" and not any(touch.writes for touch in draft.touches):
                draft.kind = "test"  # all that it still does is read
            if draft.touches or draft.decides or (draft.kind == "outside" and (kept or draft.loops)):
                kept.append(draft)
        return kept if any(draft.kind != "outside" for draft in kept) else []

    def _gathered(self) -> list[_Array]:
        protection = Protection(self.drafts)
        self.gaps += protection.gaps
        arrays: dict[Hashable, _Array] = {}
        for draft in self.drafts:
            for touch in draft.touches:
                if found := protection.mode(draft, touch):
                    array = arrays.setdefault(
                        (touch.storage, touch.task, len(touch.copy)), _Array(touch.storage)
                    )
                    array.accesses.append(access := _Access(draft, touch, *found, array=array))
                    self.accesses[draft].append(access)
        return list(arrays.values())

    def _reaches(self) -> dict[Region, list[Formula]]:
        """What is known on the way to each region, as far as it bears on what the regions do."""
        used: set[str] = set()
        for draft in self.drafts:
            parts = [draft.domain, *self._body(draft).operands, *(Var(loop.variable) for loop in draft.loops)]
            for touch in draft.touches:
                extents = [
                    e for offsets in touch.path for shape, _ in offsets for e in shape if e is not None
                ]
                parts += [touch.when, *extents, *(steps for offsets in touch.path for _, steps in offsets)]
            used.update(*map(terms.variables, parts))
        regions = dict.fromkeys(draft.region for draft in self.drafts)
        return {region: bearing_on(region.reach, used) for region in regions}

    def _known(self, access: _Access) -> Formula:
        known = conj(*self.reach[access.draft.region], access.draft.domain, access.when)
        return conj(known, *(self.run.ranges.get(name, True) for name in sorted(terms.variables(known))))

    def _lay_out(self, array: _Array) -> None:
        """The axes are the private copies, and then those of each level of `s[i].x[j]` or `rows[i][j]`."""
        levels: list[Storage] = [array.storage]
        while levels[0].parent:
            levels.insert(0, levels[0].parent)
        array.shape = (None,) * len(array.accesses[0].touch.copy)
        for access in array.accesses:
            access.index = access.touch.copy
        for number, level in enumerate(levels):
            declared = (
                () if level.origin in ("heap", "foreign") and not level.parent else split(level.type)[0]
            )
            declared = () if level.parent and level.parent.children.get("*") is level else declared
            uses = [
                Use(
                    a.touch.path[number],
                    self._known(a),
                    frozenset(_counters(a.draft.loops)),
                    a.draft.region.scop,
                )
                for a in array.accesses
            ]
            shape, indices = self.rows.lay_out(uses, declared)
            if declared and shape[1:] == declared[1:] and self._bounded(level, declared[0], uses, indices):
                shape = declared
            elif declared and shape[1:] == declared[1:] and number == 0:
                array.assumed = declared[0]
            elif number == 0 and shape and shape[1:] == split(level.type)[0]:
                array.assumed = (
                    level.length if level.size is None else _count(level.size, level.cell, shape[1:])
                )
            array.shape += tuple(None if n is None or terms.is_opaque(n) else n for n in shape)
            for access, index in zip(array.accesses, indices):
                access.index += index
        counters = {name for draft in self.drafts for name in _counters(draft.loops)}
        array.shape = tuple(None if n is None or terms.variables(n) & counters else n for n in array.shape)

    def _bounded(self, storage: Storage, extent: Term | None, uses: list[Use], indices: list[Index]) -> bool:
        """Whether to hold an array to its length: not where sizes that it does not depend on decide that."""
        if extent is None or terms.is_opaque(extent):
            return False
        for use, (first, *_) in zip(uses, indices):
            if self.run.prover.implies(use.known, conj(terms.le(0, first), terms.lt(first, extent))):
                continue
            relevant = conj(terms.le(0, first), *bearing_on(conjuncts(use.known), terms.variables(first)))
            own = use.counters.union(*(terms.variables(n) for n in split(storage.type)[0] if n is not None))
            unsure = terms.is_opaque(conj(relevant, use.known)) or any(terms.non_affine(relevant))
            if unsure or terms.variables(relevant) - own:
                self.assumptions.append(f"subscripts are assumed to stay inside {storage.name}")
                return False
        return True

    def _name_arrays(self) -> None:
        """Arrays of different functions share a name and a shape if they can; others are numbered."""
        holders: dict[str, list[_Array]] = defaultdict(list)
        for array in sorted(self.arrays, key=lambda a: a.storage.root.temporary):
            stem = array.storage.name or f"the memory from line {array.storage.line}"
            for number in range(1, len(self.arrays) + 1):
                array.name = stem if number == 1 else f"{stem}_{number}"
                if all(_may_share(array, other) for other in holders[array.name]):
                    break
            holders[array.name].append(array)
        # A scalar that is only read is no array, but a write through a pointer must still not reach it.
        storages = [array.storage for array in self.arrays]
        cells = {storage.cell for storage in storages if storage.origin == "foreign"}
        storages += [
            s
            for s in self.touched
            if s not in storages and (s.origin == "foreign" or (s.origin == "global" and s.cell in cells))
        ]
        foreign = list(dict.fromkeys(s.name for s in storages if s.origin == "foreign"))
        rows = [name for name in foreign if name.endswith("[]")]
        if foreign and len(storages) > 1:
            self.assumptions.append(
                f"distinct pointers are assumed not to alias: what {', '.join(foreign)} "
                f"point{'s' * (len(foreign) == 1)} to overlaps no other array"
            )
        self.assumptions += [f"the rows of {name[:-2]} are assumed not to alias each other" for name in rows]

    def program(self, file: str, source: str) -> Program:
        positions = {draft: number for number, draft in enumerate(self.drafts)}
        counts: Counter[str] = Counter()
        facts = [part for part in self.run.facts if all(part in reach for reach in self.reach.values())]
        counters = {name for draft in self.drafts for name in _counters(draft.loops)}
        facts = sorted((part for part in facts if not terms.variables(part) & counters), key=repr)
        named = {array.name: array for array in self.arrays}
        arrays = list(map(_declared, named.values()))
        statements = []
        for draft in self.drafts:
            statements.append(self._statement(draft, counts[draft.kind], positions, facts, arrays))
            counts[draft.kind] += 1
        used = {name for part in _terms(statements, arrays) for name in terms.variables(part)} - counters
        used |= {name for part in bearing_on(facts, used) for name in terms.variables(part)}
        self.assumptions += [text for names, text in self.run.reliances if names & (used | counters)]
        params = _distinct(
            sorted((name for name in used if "#" in name), key=lambda n: (self.run.order.get(n, math.inf), n))
        )
        limits = {name: most for name, most in self.rows.limits.items() if name in params}
        if limits:
            sizes = ", ".join(f"{params[name]} <= {limits[name]}" for name in params if name in limits)
            self.assumptions.append(f"sizes are assumed to fit the rows that are declared: {sizes}")
        context = conj(
            *bearing_on(facts, used),
            *(self.run.ranges.get(name, True) for name in params),
            *(terms.le(Var(name), most) for name, most in limits.items()),
        )
        values = {name: Var(new) for name, new in params.items()}
        roots = {draft.region.root for draft in self.drafts}
        for array in arrays:
            shape = tuple(None if n is None else terms.substitute(n, values) for n in array.shape)
            self._builder.arrays[array.name] = self._with_role(
                replace(array, shape=shape), named[array.name], values
            )
        self._builder.statements += _renamed(renumbered(statements), params)
        name, context = roots.pop() if len(roots) == 1 else Path(file).stem, terms.substitute(context, values)
        return self._builder.build(name, tuple(params.values()), context, file=file, source=source)

    def _with_role(self, array: Array, made: _Array, params: Mapping[str, Term]) -> Array:
        if not self._observable:
            return array
        root, extent = made.storage.root, made.assumed
        observable = not isinstance(array, Temporary) and self._observable(root)
        known = (
            extent is not None and not terms.is_opaque(extent) and terms.variables(extent) <= params.keys()
        )
        return replace(
            array,
            local=root.undefined
            and not made.accesses[0].touch.task
            and (not observable or root.name.endswith("()")),
            observable=observable,
            initial=made.storage.reals,
            assumed=terms.substitute(extent, params) if known and extent is not None else None,
        )

    def _statement(
        self,
        draft: Draft,
        number: int,
        positions: Mapping[Draft, int],
        facts: list[Formula],
        arrays: list[Array],
    ) -> Statement:
        region, unknown = draft.region, Opaque("what is not modelled", draft.line)
        domain = conj(*(part for part in self.reach[region] if part not in facts), draft.domain)
        if draft.kind == "outside":
            domain = conj(*(part for part in conjuncts(domain) if not terms.is_opaque(part)))
            lasting = [array for array in arrays if not isinstance(array, Temporary)]
            accesses = tuple(Access("write", a.name, conj(_inside(a.shape), unknown)) for a in lasting)
            text = "code outside the marked regions"
            return Statement(
                f"outside{number}",
                draft.line,
                draft.loops,
                domain,
                draft.time,
                accesses,
                text=text,
                body=Body("kernel", f"{text} {number}"),
            )
        doubtful = region.doubtful or (region.synchronises and region.spins)
        touches = [access.touch for access in self.accesses[draft]]
        stores, outcome = (
            values_of(draft, touches, self._reads, self._written) if self._observable else ((), None)
        )
        return Statement(
            name=f"{'S' if draft.kind == 'op' else 'T'}{number}",
            line=draft.line,
            loops=draft.loops,
            domain=conj(domain, unknown) if doubtful else domain,
            time=draft.time,
            accesses=tuple(map(_access, self.accesses[draft])),
            kind=draft.kind,
            tests=tuple(
                positions[t] for t in draft.tests if t in positions and draft.loops[: len(t.loops)] == t.loops
            ),
            column=draft.column,
            text=draft.text,
            body=self._body(draft),
            calls=draft.calls,
            stores=stores,
            outcome=outcome,
            branches=tuple((positions[test], side) for test, side in draft.branches if self._observable),
        )

    def _body(self, draft: Draft) -> Body:
        inner = [
            value
            for storage, value in draft.effects
            if self._places.is_memory(storage)
            and (value.form, value.operands) != (draft.form, draft.operands)
        ]
        form = "; ".join([draft.form, *(value.form for value in inner)])
        operands = (*draft.operands, *(operand for value in inner for operand in value.operands))
        return Body("expression" if draft.form else "unseen", form, operands, draft.reduction)


def _count(size: Term, cell: Type | None, inner: Shape) -> Term | None:
    """How many cells fit in so many bytes, where that is affine."""
    each = cell and size_of(cell)
    return (
        terms.div(size, each)
        if isinstance(each, int) and not inner and not any(terms.non_affine(size))
        else None
    )


def _holds_numbers(storage: Storage) -> bool:
    return not isinstance(storage.cell, PointerTo)


def _counters(loops: Iterable[Loop]) -> list[str]:
    return [loop.variable for loop in loops]


def _may_share(a: _Array, b: _Array) -> bool:
    first, second = ({access.draft.region.root for access in array.accesses} for array in (a, b))
    return not first & second and _declared(a) == replace(_declared(b), line=a.storage.line)


def _declared(array: _Array) -> Array:
    storage, touch = array.storage, array.accesses[0].touch
    if storage.root.temporary or touch.task:
        return Temporary(
            array.name,
            array.shape,
            line=storage.line,
            variable=storage.name,
            copies=len(touch.copy),
            inherits=storage.root.inherits,
            blank=storage.root.blank,
        )
    return Array(array.name, array.shape, line=storage.line)


def _inside(shape: Shape) -> Formula:
    axes = zip(terms.ys(len(shape)), shape)
    return conj(*(conj(terms.le(0, y), terms.lt(y, extent)) for y, extent in axes if extent is not None))


def _access(access: _Access) -> Access:
    assert access.array
    if access.touch.whole:
        own, (shape, copy) = terms.ys(len(access.touch.copy)), (access.array.shape, access.touch.copy)
        length = shape[len(own)] if access.array.assumed is None else access.array.assumed
        if length is not None:
            inside = _inside((*shape[: len(own)], length, *shape[len(own) + 1 :]))
            return Access(
                access.mode, access.array.name, conj(terms.all_equal(own, copy), access.when, inside)
            )
    plain = Access.at(access.mode, access.array.name, access.index)
    sure = not any(terms.is_opaque(part) or any(terms.non_affine(part)) for part in access.index)
    inner = [extent if not sure else None for extent in access.array.shape]
    cells = conj(plain.cells, access.when, _inside(tuple(inner)))
    return replace(plain, cells=cells, index=plain.index if access.when is True else None)


def _terms(statements: Iterable[Statement], arrays: Iterable[Array]) -> Iterable[Term]:
    for statement in statements:
        yield from (
            statement.domain,
            *statement.body.operands,
            *terms_in(statement),
            *(access.cells for access in statement.accesses),
        )
    yield from (extent for array in arrays for extent in array.shape if extent is not None)


def _distinct(variables: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Each variable's name in the source, numbered where that is taken."""
    names: dict[str, str] = {}
    used = set(taken)
    for variable in variables:
        stem = "".join(char if char.isalnum() else "_" for char in source_name(variable))
        name, number = stem, 1
        while name in used:
            number += 1
            name = f"{stem}_{number}"
        used.add(name)
        names[variable] = name
    return names


def _renamed(statements: Iterable[Statement], params: Mapping[str, str]) -> Iterable[Statement]:
    """The statements with the source's names. Two loops that would then be equal get distinct columns."""
    loops: dict[Loop, Loop] = {}
    for statement in statements:
        names = {**params, **_distinct(statement.variables, params.values())}
        for loop in statement.loops:
            if loop not in loops:
                named = replace(loop, variable=names[loop.variable])
                while named in loops.values():
                    named = replace(named, column=named.column + 1)
                loops[loop] = named
        renamed = statement.substitute({old: Var(new) for old, new in names.items()})
        yield replace(renamed, loops=tuple(loops[loop] for loop in statement.loops))


def renumbered(statements: Iterable[Statement]) -> Iterable[Statement]:
    """The statements with no holes in the positions of their times, where others were left out."""
    positions: dict[tuple[Term, ...], dict[Term, int]] = defaultdict(dict)
    for statement in statements:
        time = list(statement.time)
        for level in range(0, len(time), 2):
            siblings = positions[statement.time[:level]]
            time[level] = siblings.setdefault(time[level], len(siblings))
        yield replace(statement, time=tuple(time))
