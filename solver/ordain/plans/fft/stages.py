"""The kernels of a transform, over named buffers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from ordain.model import terms
from ordain.model.program import Access, Array, Mode, Program
from ordain.model.program_builder import ProgramBuilder
from ordain.model.terms import Formula, Term, Var
from ordain.plans.fft.layout import Layout
from ordain.plans.fft.transform import Transform

BUTTERFLY_AXIS = 1


@dataclass(frozen=True)
class Buffer:
    name: str
    size: int
    """In elements."""
    array_type: str


@dataclass(frozen=True)
class Window:
    """The element `offset + strides . index` of a buffer, for each index of a stage."""

    buffer: str
    strides: tuple[int, ...]
    offset: int = 0
    width: int = 1
    """How many of the buffer's elements make one here: 2 for complex numbers in a real buffer."""


def callers_windows(fft: Transform) -> tuple[Window, Window]:
    """Where a transform's input and output lie in the caller's buffers."""

    def window(buffer: str, side: Layout) -> Window:
        pairs = fft.real and fft.in_place and side.array_type != "real"
        return Window(buffer, side.strides, side.offset, 2 if pairs else 1)

    source, target = fft._layouts
    return window("input", source), window("input" if fft.in_place else "output", target)


@dataclass(frozen=True)
class Stage:
    """One kernel: a parallel loop over each of `extents`, except that a butterfly has axis 1 to itself.

    A butterfly stores the discrete Fourier transform along axis 1 of its source. A transpose copies
    its source. A twiddle stores the product of its sources, if any, and of
    `exp(sign * 2 pi i * u * v / period)`, where u and v are the indices on `axes`, plus `shift`.
    Each then takes the conjugate if `conjugate`, and multiplies by `scale`.
    """

    name: str
    kind: Literal["butterfly", "twiddle", "transpose"]
    purpose: str
    extents: tuple[int, ...]
    sources: tuple[Window, ...]
    target: Window
    sign: int = 0
    period: int = 1
    axes: tuple[int, ...] = ()
    shift: int = 0
    conjugate: bool = False
    scale: float = 1.0

    @property
    def reads(self) -> Any:
        """An isl UnionMap from its parallel instances to the buffer elements that they read."""
        return self._relation(self.sources)

    @property
    def writes(self) -> Any:
        return self._relation((self.target,))

    def _relation(self, windows: Sequence[Window]) -> Any:
        import islpy as isl

        return isl.UnionMap(self._notation(windows))

    def _notation(self, windows: Sequence[Window]) -> str:
        loops, domain = self._loops()
        head = f"{self.name}[{', '.join(loops)}]"
        pieces = []
        for window in windows:
            bound, cells = self._cells(window, Var("o"))
            condition = terms.show(terms.conj(domain, cells)).replace("==", "=")
            if bound:
                condition = f"exists ({', '.join(v.name for v in bound)} : {condition})"
            pieces.append(f"{head} -> {window.buffer}[o] : {condition}")
        return f"{{ {'; '.join(pieces)} }}"

    def _loops(self) -> tuple[list[str], Formula]:
        axes = [k for k in range(len(self.extents)) if self.kind != "butterfly" or k != BUTTERFLY_AXIS]
        return [f"i{k}" for k in axes], terms.conj(*(_within(Var(f"i{k}"), self.extents[k]) for k in axes))

    def _cells(self, window: Window, cell: Var) -> tuple[list[Var], Formula]:
        """That one instance touches `cell`, and the variables that are free to choose in saying so."""
        index = [Var(f"i{k}") for k in range(len(self.extents))]
        address = terms.mul(window.width, terms.dot(window.strides, index, window.offset))
        free = {index[BUTTERFLY_AXIS]: self.extents[BUTTERFLY_AXIS]} if self.kind == "butterfly" else {}
        if window.width > 1:
            free[Var("part")] = window.width
            address = terms.add(address, Var("part"))
        return list(free), terms.conj(terms.eq(cell, address), *(_within(v, n) for v, n in free.items()))

    def _program(self, buffers: Sequence[Buffer]) -> Program:
        """This stage as a loop program, for the rules to judge."""
        loops, domain = self._loops()

        def access(mode: Mode, window: Window) -> Access:
            bound, cells = self._cells(window, *terms.ys(1))
            return Access(mode, window.buffer, terms.exists(*bound, cells))

        used = {window.buffer for window in (*self.sources, self.target)}
        builder = ProgramBuilder({b.name: Array(b.name, (b.size,)) for b in buffers if b.name in used})
        with builder.inside(domain), ExitStack() as nest:
            for name in loops:
                nest.enter_context(builder.looping(name, True, Var(name), parallel=True))
            builder.issue(
                self.name, 0, [*(access("read", s) for s in self.sources), access("write", self.target)]
            )
        return builder.build(self.name, (), True)

    def __str__(self) -> str:
        route = f"{' * '.join(source.buffer for source in self.sources)} -> {self.target.buffer}".strip()
        return f"{self.name}: {self.purpose}, {'x'.join(map(str, self.extents))}, {route}"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "purpose": self.purpose,
            "extents": list(self.extents),
            "reads": self._notation(self.sources),
            "writes": self._notation((self.target,)),
        }


@dataclass(frozen=True)
class Node:
    """A part of a transform. Its children run one after another."""

    label: str
    children: tuple[Node | Stage, ...]

    def leaves(self) -> Iterator[Stage]:
        for child in self.children:
            yield from child.leaves() if isinstance(child, Node) else [child]

    def lines(self) -> Iterator[str]:
        yield self.label
        for k, child in enumerate(self.children, 1):
            first, *rest = child.lines() if isinstance(child, Node) else [str(child)]
            branch, trunk = ("└─ ", "   ") if k == len(self.children) else ("├─ ", "│  ")
            yield branch + first
            yield from (trunk + line for line in rest)

    def to_json(self) -> dict[str, Any]:
        return {"label": self.label, "children": [child.to_json() for child in self.children]}


def _within(index: Term, extent: int) -> Formula:
    return terms.conj(terms.le(0, index), terms.le(index, extent - 1))
