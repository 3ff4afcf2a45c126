"""Turning the arguments that every API function shares into models and options."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ordain import lang
from ordain.algebra.rules import RuleOptions
from ordain.model.errors import InputError
from ordain.model.files import PathLike
from ordain.model.program import Program
from ordain.readers.load import Defines, load, load_all, specialised

if TYPE_CHECKING:
    from ordain.model.trace import TraceData

Paths = PathLike | Iterable[PathLike] | None
Names = str | Iterable[str] | None


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def model_of(source: Any, defines: Defines | None = None, include_dirs: Paths = ()) -> Program | TraceData:
    """The model behind a path, an `@program`, an `ordain.Trace` or a pipeline schedule of PyTorch's."""
    if is_path(source):
        return _settled(load(source, defines, several_of(include_dirs)))
    return models_of(source, defines)[0]


def models_of(
    source: Any,
    defines: Defines | None = None,
    include_dirs: Paths = (),
    *,
    lenient: bool = False,
    transport: str = "pair",
) -> Sequence[Program | TraceData]:
    """Like `model_of`, for a file that may hold several programs."""
    if is_path(source):
        return list(
            map(
                _settled,
                load_all(source, defines, several_of(include_dirs), lenient=lenient, transport=transport),
            )
        )
    if hasattr(source, "pipeline_order"):
        from ordain.readers.pipelining import trace_of_schedule

        source = trace_of_schedule(source, transport)
    if isinstance(source, lang.program | Program):
        program = source if isinstance(source, Program) else source._model()
        return list(specialised([program], defines or {}, lenient))
    from ordain.model.trace import TraceData

    if not isinstance(trace := getattr(source, "_data", source), TraceData):
        raise InputError(
            f"expected a path, a function marked @program or a trace, not {type(source).__name__}"
        )
    if defines and not lenient:
        raise InputError("a trace has no parameters to define")
    return [_settled(trace)]


def _settled(model: Program | TraceData) -> Program | TraceData:
    """A trace with actors is judged by one of its runs."""
    if isinstance(model, Program) or not (model.owners or model.syncs):
        return model
    from ordain.engines.machine.runs import run_of

    return run_of(model)


def rule_options(rules: Paths = None, allow: Names = None, deny: Names = None) -> RuleOptions:
    return RuleOptions(several_of(rules), several_of(allow), several_of(deny))


def several_of(given: Any) -> tuple[Any, ...]:
    return () if given is None else (given,) if is_path(given) else tuple(given)
