"""The results of `check`, `legal` and `fuse` as a repository stores them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ordain.model.verdict import Verdict

if TYPE_CHECKING:
    from ordain.analyses.fuse.results import Fusion


class CachedVerdict(NamedTuple):
    verdict: Verdict

    def to_json(self) -> dict[str, Any]:
        return self.verdict.to_json()


class CachedFusion(NamedTuple):
    fusion: Fusion
    """Without its graph, which whoever asks again has."""

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self.fusion, name) for name in ("mode", "groups", "optimal", "cost")}
