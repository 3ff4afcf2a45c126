"""A version as a graph of operators, in which each load leads to the writes that it sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ordain.analyses.equivalence.arithmetic import folded
from ordain.analyses.equivalence.definitions import Definition, Definitions, Load, Slice, loads
from ordain.analyses.matching.mapping import Relations
from ordain.analyses.matching.sources import Touches, last_writes
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.terms import Formula, Op, Term, Var, conj
from ordain.model.values import TRUTH, Apply, Index, Input, Unknown, integer_range, parts


@dataclass(frozen=True)
class Initial:
    """What the cells of an array hold at first."""

    array: str
    start: str


@dataclass(frozen=True, eq=False)
class Scope:
    """The instances of a node. One with no time comes after everything."""

    variables: tuple[str, ...]
    domain: Formula
    time: tuple[Term, ...] | None = None
    line: int = 0

    def at(self, term: Term, point: Sequence[Term]) -> Term:
        return terms.substitute(term, dict(zip(self.variables, point)))

    @property
    def rank(self) -> int:
        return len(self.variables)


@dataclass(eq=False)
class Node:
    scope: Scope
    value: Any
    args: tuple[Node, ...] = ()
    definition: Definition | None = field(default=None, repr=False)
    """Set where this is the whole value of a write."""

    @cached_property
    def chooses(self) -> bool:
        """Whether it is a `select` that the instance alone decides."""
        test = self.args[0].value if isinstance(self.value, Apply) and self.value.op == "select" else None
        return isinstance(test, Index) and not any(terms.non_affine(test.term))

    @property
    def moves(self) -> bool:
        """Whether its value is just that of other nodes."""
        return isinstance(self.value, Load | Input) or self.chooses


class Edge(NamedTuple):
    target: Node
    relation: Any


class Graph:
    def __init__(self, definitions: Definitions, relations: Relations, params: Sequence[str]) -> None:
        self.definitions, self.relations, self.params = definitions, relations, params
        self._depth = max((len(d.statement.time) for d in definitions.all), default=0)
        self._roots: dict[Definition, Node] = {}
        self._initial: dict[tuple[str, int, str], Node] = {}
        self._results: dict[str, Node] = {}
        self._writes: dict[Node, Touches] = {}
        self._flows: dict[object, list[Edge]] = {}
        self._instances: dict[Scope, Any] = {}

    def root(self, definition: Definition) -> Node:
        if definition not in self._roots:
            statement, cells = definition.statement, definition.cells
            domain = conj(definition.domain, cells.condition)
            scope = Scope(statement.variables + cells.variables, domain, statement.time, statement.line)
            self._roots[definition] = node = self._node(scope, folded(definition.value))
            node.definition = definition
        return self._roots[definition]

    def result(self, name: str, rank: int) -> Node:
        """What each cell of an array holds in the end. This version may not touch it."""
        scope = _cells(rank)
        if not self.definitions.is_outer(name):
            return self._start(name, rank, "input")
        return self._results.setdefault(name, Node(scope, Load(name, tuple(map(Var, scope.variables)))))

    def initial(self, name: str) -> Node:
        return self._start(name, len(self.definitions.arrays[name].shape), self.definitions.start_of(name))

    def given(self, name: str) -> Node:
        """A scalar from outside."""
        return self._start(name, 0, "input")

    def _start(self, name: str, rank: int, start: str) -> Node:
        value: Any = Initial(name, start)
        if start == "unknown":
            value = Unknown(f"what {name} starts with")
        elif not rank and start == "input" and name in self.params:
            value = Index(Var(name), "")
        return self._initial.setdefault((name, rank, start), Node(_cells(rank), value))

    def _node(self, scope: Scope, value: Any) -> Node:
        if isinstance(value, Slice):
            variables, condition = value.cells.variables, value.cells.condition
            inner = replace(
                scope, variables=scope.variables + variables, domain=conj(scope.domain, condition)
            )
            return Node(scope, value, (self._node(inner, value.body),))
        match value:
            case Index(Op(op, operands) as term) if op != "exists" and any(terms.non_affine(term)):
                args = tuple(Index(arg, TRUTH if _is_formula(arg) else "") for arg in operands)
                value = Apply(f"integer {op}", args, "")
        if isinstance(value, Load) and any(any(terms.non_affine(i)) for i in value.index):
            value = Unknown(f"a subscript of {value.array} that is not affine")
        if not isinstance(value, Apply):
            return Node(scope, value)
        return Node(scope, value, tuple(self._node(scope, arg) for arg in value.args))

    # As isl objects

    def mapping(self, scope: Scope, values: Sequence[Term], condition: Formula = True) -> Any:
        """The function from a scope's instances to some terms."""
        point = terms.xs(scope.rank)
        formula = conj(condition, terms.all_equal(terms.ys(len(values)), values))
        return self._exact(scope.at(formula, point), scope, len(values)).intersect_domain(
            self.instances(scope)
        )

    def instances(self, scope: Scope) -> Any:
        if scope not in self._instances:
            domain = self.relations.convex(scope.variables, scope.domain)
            points = self._exact(scope.at(domain, terms.xs(scope.rank)), scope, 0).domain()
            self._instances[scope] = points.coalesce()
        return self._instances[scope]

    def _exact(self, formula: Formula, scope: Scope, rank: int) -> Any:
        lower, upper = self.relations.bounds(formula, scope.rank, rank)
        if lower is not upper:
            raise UndecidedError(f"line {scope.line}: a bound or a subscript is not affine")
        return upper

    def edges(self, node: Node) -> list[Edge]:
        """Where the instances of a node that moves get their values. Each instance is on one edge."""
        key = node if node.chooses else (node.scope, node.value)
        if key not in self._flows:
            if isinstance(node.value, Input):
                edges = [Edge(self.given(node.value.name), self.mapping(node.scope, ()))]
            else:
                edges = self._sides(node) if node.chooses else self._sources(node.scope, node.value)
            self._flows[key] = [edge for edge in edges if not edge.relation.is_empty()]
        return self._flows[key]

    def may_read_start(self, name: str) -> bool:
        """Whether what an array holds at first may be seen. One integer may be, as a size, with no load."""
        array = self.definitions.arrays.get(name)
        if not (array and array.shape) and any(map(integer_range, self.definitions.types.get(name, ()))):
            return True
        for definition in self.definitions.all:
            if any(isinstance(part, Input) and part.name == name for part in parts(definition.value)):
                return True
            if any(load.array == name for load in loads(definition.value)):
                nodes = [self.root(definition)]
                for node in nodes:
                    nodes += node.args
                    edges = (
                        self.edges(node) if isinstance(node.value, Load) and node.value.array == name else []
                    )
                    if any(edge.target is self.initial(name) for edge in edges):
                        return True
        return False

    def origins(self, node: Node) -> set[object]:
        """The kinds of value that a node may have, seen through copies: operators, inputs and constants."""
        seen, found = [node], set()
        for each in seen:
            if each.moves:
                seen += (edge.target for edge in self.edges(each) if edge.target not in seen)
            else:
                found.add(getattr(each.value, "op", None if isinstance(each.value, Index) else each.value))
        return found

    def _sides(self, node: Node) -> list[Edge]:
        test, same = truth_of(node.args[0].value.term), tuple(map(Var, node.scope.variables))
        guards = test, terms.negate(test)
        return [Edge(arg, self.mapping(node.scope, same, when)) for arg, when in zip(node.args[1:], guards)]

    def _sources(self, scope: Scope, load: Load) -> list[Edge]:
        reads = self.mapping(scope, load.index)
        writers = [self.root(d) for d in self.definitions.writers.get(load.array, ())]
        sources, unset = last_writes(Touches(reads, self._times(scope, 0)), list(map(self._write, writers)))
        return [*map(Edge, writers, sources), Edge(self.initial(load.array), unset)]

    def _write(self, writer: Node) -> Touches:
        if writer not in self._writes:
            scope, definition = writer.scope, writer.definition
            assert definition
            times = self._times(scope, definition.position + 1)
            self._writes[writer] = Touches(self.mapping(scope, definition.cells.index), times)
        return self._writes[writer]

    def time_of(self, scope: Scope, position: int) -> tuple[Term, ...]:
        """A statement reads at position 0, and then makes its writes."""
        padded = (*(scope.time or ()), *[0] * self._depth)[: self._depth]
        return (int(scope.time is None), *padded, position)

    def _times(self, scope: Scope, position: int) -> Any:
        return self.mapping(scope, self.time_of(scope, position))


def truth_of(term: Term) -> Formula:
    return term if _is_formula(term) else terms.negate(terms.eq(term, 0))


def number_of(term: Term) -> Term:
    return terms.choose(term, 1, 0) if _is_formula(term) else term


def _is_formula(term: Term) -> bool:
    return isinstance(term, bool) or (
        isinstance(term, Op) and term.op in ("<=", "==", "not", "and", "or", "exists")
    )


def _cells(rank: int) -> Scope:
    return Scope(tuple(f"cell.{k}" for k in range(rank)), True)
