"""`target` and its data directives: what goes to the device, and what the host sees afterwards."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Literal

from pycparser import c_ast

from ordain.model import terms
from ordain.model.terms import Var, conjuncts
from ordain.readers.c.constructs import is_concurrent
from ordain.readers.c.directives import Directive, names_under, split, variable_in
from ordain.readers.c.outline import parameters
from ordain.readers.c.parse import names_in, walk
from ordain.readers.c.privates import Privates
from ordain.readers.c.sections import section_of
from ordain.readers.c.transfers import Log, Offload, Transfer
from ordain.readers.execution import datatypes
from ordain.readers.execution.datatypes import ArrayOf, Integer, PointerTo, Record
from ordain.readers.execution.memory import Address, Level, Storage, Value
from ordain.readers.execution.spans import Span

_Maps = dict[Span, set[str]]
"""Each item, with those that apply of "to", "from", "always" and "delete"."""
_TYPES = {"to": {"to"}, "from": {"from"}, "tofrom": {"to", "from"}, "alloc": set(), "release": set()}


@contextmanager
def on_device(privates: Privates, log: Log, directive: Directive, declared: frozenset[str]) -> Iterator[None]:
    """Runs the `target` word of a construct. `declared` are the names in `declare target`."""
    declared |= _globals_of_callees(privates, directive)
    log.declared |= declared
    maps = _maps(privates, log, directive)
    unmapped = _implicit(privates, directive, maps, declared)
    passed = frozenset([*_named(privates, directive, "firstprivate"), *unmapped])
    reachable = {s for s in privates.run.scope.values() if isinstance(s, Storage)}
    reachable |= {
        a.storage.root for a in privates.run.state.values.values() if isinstance(a, Address) and a.storage
    }
    own = [(name, text) for name, text in directive.clauses if name in ("private", "firstprivate")]
    implied = [("firstprivate", s.name) for s in unmapped if s.name in privates.run.scope]
    leaf = replace(directive, words=("target",), clauses=(*own * (directive.words == ("target",)), *implied))

    scalars, key = _scalars(maps), privates.run.key(directive.node, "device")
    changing = declared & privates.outline.changed
    everything = privates.run.knowledge.storages.values()
    lasting = [s for s in everything if s.origin == "global" and s.root.name in changing and _is_followed(s)]
    lasting += [s for s in scalars if s in log.sent]
    stale = [
        s
        for s in lasting
        if not _is_current(privates, log, s) and not {"always", "to"} <= scalars.get(s, set())
    ]
    blank = [s for s, types in scalars.items() if "to" not in types and s not in lasting]
    for storage in (span.storage for span, types in maps.items() if "to" not in types):
        if storage.table:
            privates.run.gaps.append(
                f"line {privates.run.line}: the table {storage.name} may not be copied to the device"
            )
    # Outside a region, the device's old value of a variable would pass for a parameter.
    with privates.run.inside(scop=False) if stale else nullcontext():
        _copy_beside_others(privates, directive, maps, writes=False)
        _record(privates, log, "enter", maps)
        first, before = (
            len(privates.run.drafts),
            {s: privates.run.value_of(s, s.type) for s in (*stale, *blank)},
        )
        privates.run.forget(before)
        with privates.run.watching(key), privates.privatised(leaf, len(privates.run.levels)):
            yield
        privates.run.line, drafts = directive.position.line, range(first, len(privates.run.drafts))
        log.offloads.append(Offload(drafts, passed, frozenset(reachable), _is_optional(directive)))
        _record(privates, log, "exit", maps)
        _copy_beside_others(privates, directive, maps, writes=True)

    # Whether the host sees a write that is not copied back depends on whether the device shares its memory.
    written = privates.run.written(key)
    privates.run.state.values.update({s: value for s, value in before.items() if s not in written})
    privates.run.forget(s for s in written if s in lasting or not {"to", "from"} <= scalars.get(s, set()))
    privates.run.clobber(s for s in before if "from" in scalars.get(s, ()))
    for storage in written.intersection(lasting):
        privates.run.mark("changes on the device", storage)


@contextmanager
def data_moved(privates: Privates, log: Log, directive: Directive) -> Iterator[None]:
    """Runs `target data` around its statement, or `target enter data`, `exit data` or `update`."""
    maps = _maps(privates, log, directive)
    if not privates.run.region:
        log.outside.append(f"{directive} {' '.join(f'{name}({text})' for name, text in directive.clauses)}")
    if _is_optional(directive):
        log.doubts.append(f"line {privates.run.line}: `{directive}` with an `if` clause is not modelled")
    scalars = _scalars(maps)
    new = [storage for storage in scalars if storage not in log.sent]
    if directive.has("update"):
        _record(privates, log, "update", maps)
    elif not directive.has("exit"):
        _record(privates, log, "enter", maps)
    for storage, types in () if directive.has("exit") else scalars.items():
        # Only in a straight line of code is it sure which value was sent last.
        plain = not (privates.run.state.guards or privates.run.watchers[len(privates.calls.frames) :])
        first = storage in new and not directive.has("update")
        if "to" in types and (
            (first and directive.body is not None) or (plain and (first or directive.has("update")))
        ):
            log.sent[storage] = privates.run.value_of(storage, storage.type)
        elif "to" in types and (first or directive.has("update") or "always" in types):
            privates.run.mark("changes on the device", storage)
        log.sent.setdefault(storage, None)
    yield
    privates.run.line = directive.position.line
    if directive.body is not None or directive.has("exit"):
        _record(privates, log, "exit", maps)
    if not directive.has("enter"):
        privates.run.clobber(
            s for s, types in scalars.items() if "from" in types and not _is_current(privates, log, s)
        )
    for storage in new if directive.body is not None else ():
        del log.sent[storage]


def _globals_of_callees(privates: Privates, directive: Directive) -> set[str]:
    """A function that the device calls is compiled for it, and uses its copies of global variables."""
    outline = privates.outline
    names: set[str] = set()
    for called in outline.functions.keys() & set(names_under(directive)):
        for function in map(outline.functions.__getitem__, outline.reached_from(called)):
            own = {n.name for n in walk(function) if isinstance(n, c_ast.Decl) and "extern" not in n.storage}
            names |= names_in(function.body) - own
    return names


def _scalars(maps: _Maps) -> dict[Storage, set[str]]:
    """The integers and pointers that are mapped, alone or in a struct."""
    return {s: types for span, types in maps.items() for s in span.storage.family() if _is_followed(s)}


def _is_followed(storage: Storage) -> bool:
    return isinstance(storage.type, Integer | PointerTo) and storage.origin in ("local", "global")


def _is_current(privates: Privates, log: Log, storage: Storage) -> bool:
    """Whether the device's lasting copy of a variable holds what the host's does."""
    if privates.run.marked("changes on the device", storage):
        return False
    value = privates.run.value_of(storage, storage.type)
    return log.sent.get(storage) == value and (isinstance(value, Address) or not terms.is_opaque(value))


def _is_optional(directive: Directive) -> bool:
    parts = (split(text, ":") for text in directive.texts("if"))
    return any(len(part) == 1 or part[0].startswith("target") for part in parts)


def _named(privates: Privates, directive: Directive, *clauses: str) -> list[Storage]:
    return [s for name in directive.names(*clauses) if isinstance(s := privates.run.scope.get(name), Storage)]


def _maps(privates: Privates, log: Log, directive: Directive) -> _Maps:
    log.devices.add(" ".join(directive.texts("device")))
    if len(log.devices) > 1:
        log.doubts.append(f"line {privates.run.line}: more than one device is not modelled")
    maps: _Maps = {}
    for clause in ("map", "to", "from"):
        for item, modifiers in directive.listed(clause):
            default = clause if clause != "map" else "tofrom"
            types = next((_TYPES[m] for m in modifiers if m in _TYPES), _TYPES[default])
            types = {"delete"} if "delete" in modifiers else types | {"always"} & set(modifiers)
            with privates.reading_clause(directive, item):
                span = section_of(privates.expressions, directive, item)
            if not span:
                log.doubts.append(f"line {privates.run.line}: it is not known which cells {item} are")
                continue
            if span.pointer and clause == "map" and not directive.has("exit"):
                log.attached.add(span.pointer)
                if span.pointer.origin == "global":
                    log.sent[span.pointer] = privates.run.value_of(span.pointer, span.pointer.type)
            if not span.bounds or span.bounds[0] != span.bounds[1]:
                maps.setdefault(_whole_if_declared(privates, directive, item, span), set()).update(types)
    if len({span.storage for span in maps}) < len(maps) and not directive.has("update"):
        log.doubts.append(
            f"line {privates.run.line}: two parts of one array are mapped, which is not modelled"
        )
    return maps


def _whole_if_declared(privates: Privates, directive: Directive, item: str, span: Span) -> Span:
    """A span that is all of an array of constant size, be that only an argument's, as that whole."""
    declared = span.storage.type if span.storage.origin in ("local", "global") else None
    for parameter in parameters(privates.calls.frames[-1].function):
        length = getattr(getattr(parameter, "type", None), "dim", None)
        if parameter.name == variable_in(item) and isinstance(length, c_ast.Constant):
            declared = declared or privates.expressions.resolve(parameter.type)
    size, cell = (
        (datatypes.size_of(t) for t in (declared, span.storage.cell))
        if declared and span.storage.cell
        else (0, 0)
    )
    if isinstance(size, int) and isinstance(cell, int) and cell and span.bounds == (0, size // cell):
        return replace(span, entire=True)
    return span


def _implicit(
    privates: Privates, directive: Directive, maps: _Maps, declared: frozenset[str]
) -> list[Storage]:
    """Adds the maps that no clause spells out, and gives the variables that are firstprivate instead."""
    defaults = {}
    for behaviour, *category in (split(text, ":") for text in directive.texts("defaultmap")):
        for name in ("scalar", "aggregate", "pointer") if category in ([], ["all"]) else category:
            defaults[name] = behaviour
    settled = {span.storage.root for span in maps} | set(
        _named(privates, directive, "private", "firstprivate")
    )
    results = _named(privates, directive, "reduction", "lastprivate", "linear")
    for item, _ in directive.listed("reduction"):
        with privates.run.changed(draft=None):
            span = section_of(privates.expressions, directive, item)
        if span and span.storage.root not in settled:
            maps[span] = {"to", "from"}
            settled.add(span.storage.root)
    passed = []
    for name in dict.fromkeys(names_under(directive)):
        storage = privates.run.scope.get(name) or privates.run.knowledge.storages.get(("global", name))
        if not isinstance(storage, Storage) or (name in declared and storage.origin == "global"):
            continue
        if (storage in settled and storage not in results) or Span(storage) in maps:
            continue
        if name in directive.names("has_device_addr") or any(span.storage is storage for span in maps):
            continue
        kind = "aggregate" if isinstance(storage.type, ArrayOf | Record) else "scalar"
        kind = "pointer" if isinstance(storage.type, PointerTo) else kind
        behaviour = "tofrom" if storage in results and kind != "pointer" else defaults.get(kind, "default")
        if (
            behaviour in _TYPES
            or (kind == "aggregate" and behaviour != "firstprivate")
            or behaviour == "present"
        ):
            maps[Span(storage)] = set(_TYPES.get(behaviour, {"to", "from"}))
        else:
            passed.append(storage)
    return passed


def _record(privates: Privates, log: Log, phase: Literal["enter", "exit", "update"], maps: _Maps) -> None:
    def note(action: Literal["enter", "exit", "delete", "to", "from"], span: Span, copies: bool) -> None:
        guards = conjuncts(*privates.run.state.guards)
        log.transfers.append(
            Transfer(
                action,
                span,
                copies,
                privates.run.line,
                len(privates.run.drafts),
                privates.run.region,
                guards,
                privates.run.loops,
            )
        )

    for span, types in () if privates.run.state.dead else maps.items():
        if phase == "enter":
            note("enter", span, "to" in types)
        if "to" in types and (phase == "update" or (phase == "enter" and "always" in types)):
            note("to", span, True)
        if "from" in types and (phase == "update" or (phase == "exit" and "always" in types)):
            note("from", span, True)
        if phase == "exit":
            note("delete" if "delete" in types else "exit", span, "from" in types)


def _copy_beside_others(privates: Privates, directive: Directive, maps: _Maps, writes: bool) -> None:
    """Where other threads run, a copy may clash with them. It is not made if the data is there already."""
    for span, types in maps.items() if is_concurrent(privates.nesting) else ():
        if ("from" if writes else "to") not in types:
            continue
        guards, loop, cell = (
            privates.run.state.guards,
            privates.run.new_loop("cell"),
            span.storage.cell or span.storage.type,
        )
        place, index = privates.places.place_of(span.storage), Var(loop.variable)
        if span.bounds:
            place = Value(cell, address=Address(span.storage, (*span.within, ())).moved((), index))
        first, end = span.bounds or (0, 1)
        privates.run.assume(
            terms.le(first, index), terms.lt(index, end), privates.run.opaque("whether it is on the device")
        )
        with (
            privates.run.looping(Level(loop), index),
            privates.run.statement(directive.node, "test") as draft,
        ):
            for leaf in privates.places.leaves(place):
                privates.places.touch(leaf, writes)
            text = f"a copy of {span.storage.name} {'from' if writes else 'to'} the device"
            privates.declarations.describe(draft, text, Value(cell, form=text))
        privates.run.state = replace(privates.run.state, guards=guards)
