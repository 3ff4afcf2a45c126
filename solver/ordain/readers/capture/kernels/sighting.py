"""From one launch that was seen, the family of launches that is checked.

A size is free where the launcher passes it to the kernel or its grid. Nothing relates any other size to
those, as with the second operand of a sum, so it is tied to a free size of the same value or else fixed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import sympy

from ordain.model import terms
from ordain.model.launch import Argument, Descriptor, Integer, Launch, Pointer, Tensor
from ordain.model.terms import Op, Term
from ordain.readers.capture.kernels.formulas import simplified, symbols, term
from ordain.readers.capture.kernels.sizes import Expr, Guard, Sizes
from ordain.readers.capture.kernels.wording import covered

Symbol = Any
_NOT_PASSED = "the launcher does not pass it"


class Reading(NamedTuple):
    launch: Launch
    tied: frozenset[str]
    unrelated: frozenset[str]
    """The tensors with a size that was taken to equal another, and those with one that equals none."""
    ambiguous: bool
    """Whether a size that is not passed equals several that are."""


def converted(launch: Launch, convert: Callable[[Expr], Any]) -> Launch:
    """The launch with a function applied to each formula of its arguments and its grid."""

    def each(parts: Iterable[Expr]) -> tuple[Any, ...]:
        return tuple(map(convert, parts))

    def tensor(old: Tensor) -> Tensor:
        offset, capacity = each((old.offset, old.capacity))
        return replace(
            old, sizes=each(old.sizes), strides=each(old.strides), offset=offset, capacity=capacity
        )

    def argument(old: Argument) -> Argument:
        match old:
            case Integer():
                return replace(old, value=convert(old.value))
            case Pointer():
                return replace(old, tensor=tensor(old.tensor))
            case Descriptor():
                return replace(
                    old, tensor=tensor(old.tensor), shape=each(old.shape), strides=each(old.strides)
                )
        return old

    x, y, z = each(launch.grid)
    return replace(launch, arguments=tuple(map(argument, launch.arguments)), grid=(x, y, z))


@lru_cache(4096)
def _substituted(condition: Expr, values: frozenset[tuple[Symbol, Expr]]) -> Expr:
    return condition.xreplace(dict(values))


@dataclass
class Sighting:
    sizes: Sizes
    place: str
    launch: Launch
    """With sympy's expressions for terms, and no conditions yet."""
    read: frozenset[Symbol]
    guards: list[Guard]
    specialisation: list[Expr]
    numbers: Mapping[str, int]
    """The integer arguments of the kernel and of its launchers that have no formula."""

    def __post_init__(self) -> None:
        exprs: list[Expr] = []
        converted(self.launch, exprs.append)
        self.related = {*symbols(exprs), *self.read}
        """Those of the launch, and those that they are functions of."""
        aliases = self._aliases()
        kept: dict[Expr, Guard] = {}
        for guard in self.guards:
            own = guard.condition.free_symbols
            if any(symbol in self.related or symbol in aliases for symbol in own):
                # The sizes of other tensors keep their values, or each earlier batch would add symbols.
                values = {s: aliases.get(s, sympy.Integer(self.sizes.value(s))) for s in own - self.related}
                condition = _substituted(guard.condition, frozenset(values.items()))
                kept.setdefault(condition, guard._replace(condition=condition))
        self.guards = list(kept.values())

    def _aliases(self) -> dict[Symbol, Symbol]:
        """Other symbols that equal one of the launch's. Those in another equation with one become related."""
        aliases: dict[Symbol, Symbol] = {}
        rest = [guard.condition for guard in self.guards if isinstance(guard.condition, sympy.Eq)]
        while near := [each for each in rest if each.free_symbols & (self.related | aliases.keys())]:
            rest = [each for each in rest if not each.free_symbols & (self.related | aliases.keys())]
            for equation in near:
                new = equation.free_symbols - self.related - aliases.keys()
                if new and equation.lhs.is_Symbol and equation.rhs.is_Symbol:
                    (known,) = equation.free_symbols - new
                    aliases[new.pop()] = aliases.get(known, known)
                else:
                    self.related |= new
        return aliases

    @property
    def tensors(self) -> dict[str, Any]:
        return {
            each.name: each.tensor for each in self.launch.arguments if isinstance(each, Pointer | Descriptor)
        }

    @property
    def integers(self) -> dict[str, Expr]:
        return {each.name: each.value for each in self.launch.arguments if isinstance(each, Integer)}

    def reading(
        self,
        untied: Collection[str] = (),
        wary: bool = False,
        short: Collection[str] = (),
        apart: bool = False,
    ) -> Reading:
        """The sizes of the tensors in `untied` are fixed, where they would be tied.

        If `wary`, a size is fixed where a plain number has its value. So is each size that a tensor in
        `short` lacks, since that tensor might have to grow with it. Free sizes that a third equals stay
        equal, unless they are kept `apart`.
        """
        choice = _Choice(self)
        choice.solve_equalities()
        choice.match_shapes(untied)
        choice.relate_the_rest(untied, apart)
        if wary:
            choice.fix_coincidences()
        choice.fix_constants()
        for name in sorted(short):
            own = symbols(map(choice.now, _parts(self.tensors[name])))
            for symbol in (symbol for symbol in choice.left() if symbol not in own):
                choice.fix(symbol, f"nothing says how the sizes of {name} would change with it")
        return choice.reading()


class _Choice:
    """Eliminates symbols, until only free sizes are left."""

    def __init__(self, sighting: Sighting) -> None:
        self._seen, self._sizes = sighting, sighting.sizes
        self._values: dict[Symbol, Expr] = {}
        self._read = {symbol for symbol in sighting.read if self._sizes.origins[symbol].shape}
        self._tied: list[Symbol] = []
        self._unrelated: list[Symbol] = []
        self._fixed: dict[Symbol, str] = {}
        self._ambiguous = False

    def now(self, expr: Expr) -> Expr:
        return expr.xreplace(self._values)

    def left(self) -> list[Symbol]:
        return symbols(map(self.now, self._seen.related))

    def _eliminate(self, symbol: Symbol, expr: Expr) -> None:
        self._values = {old: value.xreplace({symbol: expr}) for old, value in self._values.items()}
        self._values[symbol] = expr
        if symbol in self._read:
            self._read |= expr.free_symbols

    def fix(self, symbol: Symbol, why: str) -> None:
        self._fixed[symbol] = why
        self._eliminate(symbol, sympy.Integer(self._sizes.value(symbol)))

    def _merge(self, one: Symbol, other: Symbol) -> None:
        kept, dropped = sorted(symbols([one, other]), key=lambda symbol: symbol not in self._read)
        self._tie(dropped, kept)

    def _tie(self, symbol: Symbol, expr: Expr) -> None:
        self._tied.append(symbol)
        self._eliminate(symbol, expr)

    def _equalities(self) -> Iterator[tuple[Guard, Symbol, Expr]]:
        """Each guard that gives a symbol's value, as it stands when it is reached."""
        for guard in self._seen.guards:
            if isinstance(condition := self.now(guard.condition), sympy.Eq):
                sides = [
                    (a, b) for a, b in (condition.args, condition.args[::-1]) if a.is_Symbol and not b.has(a)
                ]
                if sides:
                    yield (
                        guard,
                        *max(sides, key=lambda side: (side[0] not in self._read, int(side[0].name[1:]))),
                    )

    def solve_equalities(self) -> None:
        for _, symbol, expr in self._equalities():
            if expr.free_symbols:
                self._eliminate(symbol, expr)

    def fix_constants(self) -> None:
        count = -1
        while count < len(self._fixed):
            count = len(self._fixed)
            for guard in self._seen.guards:
                condition = self.now(guard.condition)
                if isinstance(condition, sympy.Eq) and len(condition.free_symbols) == 1:
                    (symbol,) = condition.free_symbols
                    if (
                        condition.rhs.is_Integer
                        and condition.lhs.as_coeff_Add()[1].as_coeff_Mul()[1] == symbol
                    ):
                        self.fix(symbol, guard.why or "the launcher needs that")

    def _owners(self, symbol: Symbol) -> set[str]:
        return {name for name, tensor in self._seen.tensors.items() if symbol in symbols(_parts(tensor))}

    def match_shapes(self, untied: Collection[str]) -> None:
        """Inputs of one shape are taken to stay so, unless that would make two sizes of one tensor equal."""
        origins = self._sizes.origins
        shapes = list(
            dict.fromkeys(origins[s].shape for s in symbols(self._seen.related) if origins[s].shape)
        )
        for one, other in combinations(shapes, 2):
            if [*map(self._sizes.value, one)] != [*map(self._sizes.value, other)]:
                continue
            pairs = [(a, b) for a, b in zip(map(self.now, one), map(self.now, other)) if a != b]
            left = self.left()
            pairs = [
                (a, b)
                for a, b in pairs
                if a in left and b in left and not (origins[a].name and origins[b].name)
                if all(s in self._read or self._owners(s).isdisjoint(untied) for s in (a, b))
            ]
            groups = [{*map(self.now, shape)} for shape in shapes]
            if not any({a, b} <= group for a, b in pairs for group in groups):
                for a, b in pairs:
                    if self.now(a) != self.now(b):
                        self._merge(self.now(a), self.now(b))

    def relate_the_rest(self, untied: Collection[str], apart: bool) -> None:
        seen, value = self._seen, self._sizes.value
        known = [
            *seen.integers.values(),
            *seen.launch.grid,
            *(n for t in seen.tensors.values() for n in t.sizes),
        ]
        for symbol in [symbol for symbol in self.left() if symbol not in self._read]:
            free = [each for each in self.left() if each in self._read]
            equal = [each for each in free if value(each) == value(symbol)]
            formulas = [
                expr
                for expr in map(self.now, known)
                if expr.free_symbols and expr.free_symbols <= set(free) and value(expr) == value(symbol)
            ]
            if not self._sizes.origins[symbol].shape:
                self.fix(symbol, "no input has it as a size")
            elif (equal or formulas) and self._owners(symbol).isdisjoint(untied):
                self._ambiguous |= len(equal) > 1
                for other in () if apart else equal[1:]:
                    self._tie(other, equal[0])
                self._tie(symbol, (equal or formulas)[0])
            else:
                self._unrelated += (each for each in seen.related if self.now(each).has(symbol))
                self.fix(symbol, _NOT_PASSED)

    def fix_coincidences(self) -> None:
        seen, value = self._seen, self._sizes.value
        numbers = {number: f"the argument {name}" for name, number in seen.numbers.items()}
        for name, tensor in seen.tensors.items():
            numbers |= {int(size): f"a size of {name}" for size in tensor.sizes if size.is_Integer}
        for expr in [*self.left(), *seen.integers.values()]:
            if value(expr) > 1 and (what := numbers.get(value(expr))):
                for symbol in symbols([self.now(expr)]):
                    self.fix(symbol, f"{what} is a plain {value(expr)}, which may stand for it")

    def _join_products(self, conditions: list[Expr]) -> None:
        """Two sizes that occur only as their product, as where a batch is flattened, become one."""
        exprs = [*conditions, *self._seen.specialisation]
        converted(self._seen.launch, exprs.append)
        for one, other in combinations(self.left(), 2):
            a, b = self.now(one), self.now(other)
            if a.is_Symbol and b.is_Symbol and not any(_has_apart(self.now(e), a, b) for e in exprs):
                self._eliminate(a, self._sizes.symbol(self._sizes.value(a * b)))
                self._eliminate(b, sympy.Integer(1))

    def _names(self) -> dict[Symbol, str]:
        """A free size is called as the kernel's parameter, the script's variable or a tensor's axis is."""
        seen, names = self._seen, dict[Symbol, str]()
        taken = {each.name for each in seen.launch.arguments}
        for name, expr in seen.integers.items():
            if self.now(expr).is_Symbol and name.isidentifier() and "stride" not in name.lower():
                names.setdefault(self.now(expr), name)
        for symbol in self.left():
            axes = [f"{name}_size{k}" for name, k, size in self._axes() if self.now(size) == symbol]
            label = self._sizes.origins[symbol].name or min(axes, key=len, default="size")
            label = re.sub(r"\W", "", label)
            while label in taken or label in names.values():
                label += "_"
            names.setdefault(symbol, label)
        return names

    def _axes(self) -> Iterator[tuple[str, int, Expr]]:
        for name, tensor in self._seen.tensors.items():
            yield from ((name, k, size) for k, size in enumerate(tensor.sizes))

    def _label(self, symbol: Symbol) -> str:
        axes = (f"{name}.shape[{k}]" for name, k, size in self._axes() if size == symbol)
        if label := self._sizes.origins[symbol].name or next(axes, ""):
            return label
        owners = sorted(self._owners(symbol))
        return f"a size of {owners[0]}" if owners else "a size"

    def reading(self) -> Reading:
        seen, value = self._seen, self._sizes.value
        tied = frozenset().union(*map(self._owners, self._tied))
        varying = [self._owners(symbol) for symbol in self._tied if self.now(symbol).free_symbols]
        conditions = [*(guard.condition for guard in seen.guards), *(e >= 1 for e in self._values.values())]
        conditions = [simplified(self.now(condition)) for condition in conditions]
        self._join_products(conditions)
        names = self._names()

        def formulas(exprs: Iterable[Expr]) -> tuple[Term, ...]:
            return _tightest(terms.conjuncts(*(term(simplified(self.now(expr)), names) for expr in exprs)))

        launch = replace(
            converted(seen.launch, lambda expr: term(self.now(expr), names)),
            sizes={names[symbol]: value(symbol) for symbol in self.left()},
            conditions=formulas(conditions),
            specialisation=formulas(seen.specialisation),
        )
        notes = [f"{self._label(s)} is fixed at {value(s)}, as {why}" for s, why in self._fixed.items()]
        if owners := [name for name in seen.tensors if any(name in each for each in varying)]:
            notes.insert(
                0, f"sizes of {', '.join(owners)} that equal others in this run are taken to stay so"
            )
        unrelated = frozenset().union(*map(self._owners, self._unrelated))
        return Reading(
            replace(launch, assumptions=(*covered(launch), *dict.fromkeys(notes))),
            tied,
            unrelated,
            self._ambiguous,
        )


def _has_apart(expr: Expr, one: Symbol, other: Symbol) -> bool:
    """Whether either symbol occurs other than in their product."""
    together = expr.is_Mul and one in expr.args and other in expr.args
    parts = [part for part in expr.args if not together or part not in (one, other)]
    return expr in (one, other) or any(_has_apart(part, one, other) for part in parts)


def _parts(tensor: Any) -> tuple[Expr, ...]:
    return (*tensor.sizes, *tensor.strides, tensor.offset, tensor.capacity)


def _tightest(conditions: Iterable[Term]) -> tuple[Term, ...]:
    """Each once, and of the constant bounds on one side of a term, only the nearest."""
    kept: dict[Any, Term] = {}
    bounds: dict[Any, int] = {}
    for condition in conditions:
        key: Any = condition
        match condition:
            case Op("<=", (int(low), inner)):
                key, bound = ("low", inner), -low
            case Op("<=", (inner, int(bound))):
                key = "high", inner
            case _:
                bound = 0
        if key not in kept or bound < bounds[key]:
            kept[key], bounds[key] = condition, bound
    return tuple(kept.values())
