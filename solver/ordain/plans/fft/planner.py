"""Decomposes a transform into stages, assigns their buffers, and proves them.

Between stages the data is packed, so the axes on either side of the one being transformed merge
into an `outer` and an `inner` count. No stage has more than four loops, whatever the lengths.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ordain.algebra.rules import load_rules
from ordain.algebra.vocabulary import STEPS
from ordain.analyses.judge import judge
from ordain.model.errors import UndecidedError
from ordain.model.program_facts import ProgramFacts
from ordain.model.verdict import Verdict
from ordain.plans.fft.layout import Layout, packed
from ordain.plans.fft.plan import FFTPlan
from ordain.plans.fft.stages import Buffer, Node, Stage, Window, callers_windows
from ordain.plans.fft.transform import Transform

MAX_RADIX = 17

_log = logging.getLogger("ordain.plans")


def plan_fft(fft: Transform) -> FFTPlan:
    draft = _Draft(fft)
    tree, buffers = draft.assigned(draft.whole())
    plan = FFTPlan(fft, tree, buffers, prove(tuple(tree.leaves()), buffers))
    if not plan.verdict:
        reason = plan.verdict.reason or plan.verdict.findings[0].message
        raise UndecidedError(f"the plan for this transform could not be proved: {reason}")
    _log.debug("planned:\n%s", plan)
    return plan


def prove(stages: Sequence[Stage], buffers: Sequence[Buffer]) -> Verdict:
    """Judges each stage by the rules of `check`. Each ends before the next starts, so only its own
    instances can race."""
    rules = load_rules(["streams.rules"], STEPS)
    verdicts = [judge(ProgramFacts(stage._program(buffers)), rules) for stage in stages]
    findings = (finding for verdict in verdicts for finding in verdict.findings)
    return Verdict.of(findings, (verdict.reason for verdict in verdicts if verdict.reason))


def _factors(length: int) -> list[int]:
    """Radices, then what is left once the small primes are divided out. That is never factored."""
    radices: list[int] = []
    for prime in (17, 13, 11, 7, 5, 3, 2):
        while length % prime == 0:
            length //= prime
            k = next((k for k, radix in enumerate(radices) if radix * prime <= MAX_RADIX), None)
            if k is None:
                radices.append(prime)
            else:
                radices[k] *= prime
    return radices + [length] * (length > 1)


class _Chain:
    """Packed values, each made from the one before. They have names of their own until buffers are chosen."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.sizes: dict[str, int] = {}
        self.now = "input"

    def fresh(self, shape: Sequence[int]) -> str:
        self.now = f"{self.name}.{len(self.sizes)}"
        self.sizes[self.now] = math.prod(shape)
        return self.now


class _Draft:
    def __init__(self, fft: Transform) -> None:
        self.fft = fft
        self.source, self.target = fft._layouts
        self.windows = callers_windows(fft)
        self.output = self.windows[1].buffer
        self.work = _Chain("work")
        self.chains = [self.work]
        self.stages: list[Stage] = []
        self.ends_in_output = False

    def stage(self, kind: Any, purpose: str, extents: Sequence[int], *windows: Window, **rest: Any) -> Stage:
        """The next stage, which reads all its windows but the last and writes that."""
        name = f"{kind}_{len(self.stages)}"
        self.stages.append(Stage(name, kind, purpose, tuple(extents), windows[:-1], windows[-1], **rest))
        return self.stages[-1]

    def whole(self) -> Node:
        fft, shape = self.fft, list(self.source.shape)
        sign, last = -1 if fft.direction == "forward" else 1, len(shape) - 1
        parts: list[Node | Stage] = []
        if not self._is_plain(self.source):
            parts.append(self._copy("load", shape, self.windows[0], shape))
        # The real axis is transformed at full length: first going forward, and last coming back.
        for axis in range(last, 0, -1) if sign < 0 else range(1, last + 1):
            halved = fft.real and axis == last
            if halved and sign > 0:
                parts.append(self._unfold(math.prod(shape[:-1]), fft.lengths[-1]))
                shape[-1] = fft.lengths[-1]
            if shape[axis] > 1:
                outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
                part = self._transform(self.work, outer, _factors(shape[axis]), inner, sign)
                parts.append(Node(f"axis {axis - 1}", (part,)) if last > 1 else part)
            if halved and sign < 0:
                full, shape = Window(self.work.now, packed(tuple(shape))), list(self.target.shape)
                parts.append(self._copy("keep the Hermitian half", shape, full, shape))
        self.ends_in_output = self._is_plain(self.target) and bool(parts)
        if not self.ends_in_output:
            ends = Window(self.work.now, packed(tuple(shape))), self.windows[1]
            parts.append(self.stage("transpose", "store", shape, *ends))
        return Node(str(fft), tuple(parts))

    def _is_plain(self, layout: Layout) -> bool:
        """Whether stages can use a caller's buffer as they would a work buffer."""
        return layout.is_packed and layout.array_type != "real" and not (self.fft.real and self.fft.in_place)

    def _copy(self, purpose: str, extents: Sequence[int], source: Window, shape: Sequence[int]) -> Stage:
        target = Window(self.work.fresh(shape), packed(tuple(shape)))
        return self.stage("transpose", purpose, extents, source, target)

    def _unfold(self, rows: int, length: int) -> Node:
        half, source = length // 2 + 1, self.work.now
        parts = [self._copy("stored half", (rows, half), Window(source, (half, 1)), (rows, length))]
        if length > half:
            ends = Window(source, (half, 1), 1), Window(self.work.now, (length, -1), length - 1)
            parts.append(
                self.stage("transpose", "mirror image", (rows, length - half), *ends, conjugate=True)
            )
        return Node("restore the Hermitian symmetry", tuple(parts))

    def _transform(
        self, chain: _Chain, outer: int, factors: list[int], inner: int, sign: int
    ) -> Node | Stage:
        """Transforms the middle axis of the chain's value, of shape (outer, product of factors, inner)."""
        length = math.prod(factors)
        if len(factors) > 1:
            return self._cooley_tukey(chain, outer, factors, inner, sign)
        if length > MAX_RADIX:
            return self._bluestein(outer, length, inner, sign)
        shape = (outer, length, inner)
        source = Window(chain.now, packed(shape))
        target = replace(source, buffer=chain.fresh(shape)) if chain.now == "input" else source
        return self.stage("butterfly", f"radix {length}", shape, source, target, sign=sign, period=length)

    def _cooley_tukey(self, chain: _Chain, outer: int, factors: list[int], inner: int, sign: int) -> Node:
        """With j = j1*b + j2 and k = k1 + k2*a: w^(jk) = w_a^(j1*k1) * w^(j2*k1) * w_b^(j2*k2)."""
        left, right = factors[: len(factors) // 2], factors[len(factors) // 2 :]
        a, b = math.prod(left), math.prod(right)
        shape = (outer, a, b, inner)
        columns = self._transform(chain, outer, left, b * inner, sign)
        here = Window(chain.now, packed(shape))
        twiddle = self.stage(
            "twiddle", "roots of unity", shape, here, here, sign=sign, period=a * b, axes=(1, 2)
        )
        rows = self._transform(chain, outer * a, right, inner, sign)
        source = Window(chain.now, packed(shape))
        target = Window(chain.fresh(shape), (a * b * inner, inner, a * inner, 1))
        transpose = self.stage("transpose", f"{a}x{b} to {b}x{a}", shape, source, target)
        return Node(f"Cooley-Tukey {a * b} = {a} x {b}", (columns, twiddle, rows, transpose))

    def _bluestein(self, outer: int, length: int, inner: int, sign: int) -> Node:
        """jk = (j^2 + k^2 - (k-j)^2) / 2 makes the transform a convolution with a chirp, and padding to
        at least 2n - 1 makes that a cyclic one of a convenient length."""
        padded = 1 << (2 * length - 2).bit_length()
        chirp: dict[str, Any] = {"period": 2 * length, "axes": (1, 1)}
        spare = _Chain(f"chirp{len(self.chains)}_")
        self.chains.append(spare)
        taps = spare.fresh([padded])
        ahead, behind = Window(taps, (0, 1)), Window(taps, (0, -1), padded - 1)
        response = (
            self.stage("twiddle", "chirp", (1, length), ahead, sign=-sign, **chirp),
            self.stage(
                "twiddle", "zeros", (1, padded - 2 * length + 1), replace(ahead, offset=length), scale=0.0
            ),
            self.stage("twiddle", "chirp backwards", (1, length - 1), behind, sign=-sign, shift=1, **chirp),
            self._transform(spare, 1, _factors(padded), 1, -1),
        )
        work, short, long = self.work, (outer, length, inner), (outer, padded, inner)
        source = Window(work.now, packed(short))
        front = Window(work.fresh(long), packed(long))
        back = replace(front, offset=length * inner)
        parts: list[Node | Stage] = [
            Node("spectrum of the chirp", response),
            self.stage("twiddle", "chirp", short, source, front, sign=sign, **chirp),
            self.stage("twiddle", "zeros", (outer, padded - length, inner), back, scale=0.0),
            self._transform(work, outer, _factors(padded), inner, -1),
        ]
        here, spectrum = Window(work.now, packed(long)), Window(spare.now, (0, 1, 0))
        parts.append(self.stage("twiddle", "convolve", long, here, spectrum, here, scale=1 / padded))
        parts.append(self._transform(work, outer, _factors(padded), inner, 1))
        ends = Window(work.now, packed(long)), Window(work.fresh(short), packed(short))
        parts.append(self.stage("twiddle", "chirp", short, *ends, sign=sign, **chirp))
        return Node(f"Bluestein {length} through {padded}", tuple(parts))

    def assigned(self, tree: Node) -> tuple[Node, tuple[Buffer, ...]]:
        """The tree with real buffers, and with the scale folded into its last stage."""
        fft, homes, sizes = self.fft, {}, dict[str, int]()
        for chain in self.chains:
            # A value is dead once the next is made, so only neighbours need different buffers. Going
            # backwards from the result puts as many as will fit in the output itself.
            later = None
            for value, size in reversed(chain.sizes.items()):
                stem = "work" if chain is self.work else "chirp"
                choices = [self.output] * self._fits_output(value, size) + [f"{stem}0", f"{stem}1"]
                homes[value] = later = next(home for home in choices if home != later)
                sizes[later] = max(sizes.get(later, 0), size)
        sizes.pop(self.output, None)
        scale = 1.0 if fft.direction == "forward" else 1 / math.prod(fft.lengths)
        scale = scale if fft.scale is None else fft.scale

        def finished(stage: Stage) -> Stage:
            *sources, target = (
                replace(w, buffer=homes.get(w.buffer, w.buffer)) for w in (*stage.sources, stage.target)
            )
            factor = scale if stage is self.stages[-1] else 1.0
            return replace(stage, sources=tuple(sources), target=target, scale=stage.scale * factor)

        work = (Buffer(name, size, "complex_interleaved") for name, size in sorted(sizes.items()))
        return _mapped(tree, finished), (*self._callers_buffers(), *work)

    def _fits_output(self, value: str, size: int) -> bool:
        if not self.ends_in_output or value not in self.work.sizes or size > self.target.size:
            return False
        # In place, the first value can overwrite the input only if each instance writes just what it read.
        maker = next(stage for stage in self.stages if stage.target.buffer == value)
        return all(
            source == replace(maker.target, buffer=self.output) or source.buffer != self.output
            for source in maker.sources
        )

    def _callers_buffers(self) -> list[Buffer]:
        source, target = self.source, self.target
        if not self.fft.in_place:
            return [
                Buffer("input", source.size, source.array_type),
                Buffer("output", target.size, target.array_type),
            ]
        size = max(side.size * window.width for side, window in zip((source, target), self.windows))
        return [Buffer("input", size, "real" if self.fft.real else source.array_type)]


def _mapped(node: Node, change: Callable[[Stage], Stage]) -> Node:
    children = (
        _mapped(child, change) if isinstance(child, Node) else change(child) for child in node.children
    )
    return replace(node, children=tuple(children))
