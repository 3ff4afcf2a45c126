"""A planned transform: a tree of stages over named buffers."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from ordain.model.display import Displayed
from ordain.model.verdict import JSON_VERSION, Verdict
from ordain.plans.fft.stages import Buffer, Node, Stage
from ordain.plans.fft.transform import Transform


@dataclass(frozen=True, repr=False)
class FFTPlan(Displayed):
    """The stages of a transform, each proved free of races and within its buffers."""

    description: Transform
    tree: Node
    buffers: tuple[Buffer, ...]
    verdict: Verdict

    @property
    def stages(self) -> tuple[Stage, ...]:
        """In the order in which they run."""
        return tuple(self.tree.leaves())

    @property
    def scratch_bytes(self) -> int:
        """The size of the work buffers, which the caller does not supply."""
        item = 8 if self.description.precision == "single" else 16
        return item * sum(buffer.size for buffer in self.buffers if buffer.name not in ("input", "output"))

    def execute(self, values: Any) -> Any:
        """The transform of an array of shape `(batch, *lengths)`; a batch of one needs no axis.

        On a Hermitian side the last axis has `n // 2 + 1` elements.
        """
        from ordain.plans.fft.executor import execute

        return execute(self.description, self.buffers, self.stages, values)

    def execute_buffers(self, input: Any, output: Any = None) -> Any:
        """Runs the stages on flat NumPy arrays in the described layouts, and returns the output's.

        A planar side is a pair of real arrays. An in-place transform takes `input` alone.
        """
        from ordain.plans.fft.executor import execute_buffers

        return execute_buffers(self.description, self.buffers, self.stages, input, output)

    def __str__(self) -> str:
        buffers = ", ".join(f"{b.name}[{b.size}] {b.array_type}" for b in self.buffers)
        return "\n".join([*self.tree.lines(), f"buffers: {buffers}"])

    def __repr__(self) -> str:
        return f"<plan of {len(self.stages)} stages for a {self.description}>"

    def to_json(self) -> dict[str, Any]:
        described = asdict(self.description)
        return {
            "version": JSON_VERSION,
            "kind": "fft",
            "verdict": self.verdict.status,
            "description": {key: list(v) if isinstance(v, tuple) else v for key, v in described.items()},
            "scratch_bytes": self.scratch_bytes,
            "buffers": [asdict(buffer) for buffer in self.buffers],
            "tree": self.tree.to_json(),
        }
