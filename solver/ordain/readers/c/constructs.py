"""Which OpenMP directives and clauses are modelled, and where each may stand."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pycparser import c_ast

from ordain.readers.c.directives import Directive, split

_CONSTRUCTS = re.compile(
    r"(target )?(teams( loop)?|parallel( for( simd)?| loop)?|simd)|((target )?teams )?distribute"
    r"( parallel for)?( simd)?|for( simd)?|loop|(parallel )?(sections|master|masked)|single"
    r"|critical|atomic|ordered|taskgroup|target( (enter |exit )?data| update)?"
    r"|barrier|flush|taskwait|taskyield"
)
_OWN_COPIES = "private firstprivate allocate"
_CLAUSES = {
    "parallel": f"{_OWN_COPIES} shared default reduction if num_threads proc_bind copyin",
    "teams": f"{_OWN_COPIES} shared default reduction if num_teams thread_limit",
    "for": f"{_OWN_COPIES} lastprivate linear reduction collapse schedule ordered order nowait",
    "distribute": f"{_OWN_COPIES} lastprivate collapse dist_schedule order",
    "simd": "private lastprivate linear reduction collapse if safelen simdlen aligned nontemporal order",
    "loop": "private lastprivate reduction collapse bind order",
    "sections": f"{_OWN_COPIES} lastprivate reduction nowait",
    "single": f"{_OWN_COPIES} nowait",
    "masked": "filter",
    "critical": "critical hint",
    "atomic": "read write update capture compare weak fail hint seq_cst relaxed acquire release acq_rel",
    "ordered": "threads simd",
    "flush": "flush seq_cst acquire release acq_rel",
    "target": f"{_OWN_COPIES} if device thread_limit map defaultmap is_device_ptr has_device_addr",
    "target data": "if device map",
    "target enter data": "if device map",
    "target exit data": "if device map",
    "target update": "if device to from",
}
_SPACE = r"omp_(default|large_cap|high_bw|low_lat|thread)_mem_alloc"
_MODIFIERS = {
    "reduction": r"default|[-+*&|^]|&&|\|\||(?!(inscan|task)$)\w+",
    "lastprivate": "conditional",
    "map": "always|close|present|to|from|tofrom|alloc|release|delete",
    "allocate": rf"{_SPACE}|allocator ?\( ?{_SPACE} ?\)|align ?\(.*\)",
    **dict.fromkeys(("to", "from"), "present"),
    **dict.fromkeys(("private", "firstprivate", "shared", "copyin"), ""),
}
"""What may come before the colon of a clause that lists variables."""
_ARGUMENTS = {
    "default": "shared|none|private|firstprivate",
    "ordered": "",
    "nowait": "",
    "bind": "teams|parallel|thread",
    "order": r"((un|re)\w+ ?: ?)?concurrent",
    "device": r"(?!ancestor\b).*",
    "defaultmap": r"(alloc|to|from|tofrom|firstprivate|none|default|present)"
    r"( ?: ?(scalar|aggregate|pointer|all))?",
}
_HEADS = ("target", "teams", "parallel")
_WORKSHARING = ("for", "sections", "single", "master", "masked", "barrier")


class Leaf(NamedTuple):
    """One word of an enclosing construct."""

    word: str
    directive: Directive
    active: bool
    """Whether it may run its statement more than once at a time."""


Nesting = tuple[Leaf, ...]


def leaves(directive: Directive, off: Collection[str] = ()) -> Nesting:
    """The words of a construct. Those that are `off` have one team, thread or lane."""
    concurrent = ("teams", "parallel", "simd", "loop")
    return tuple(Leaf(word, directive, word in concurrent and word not in off) for word in directive.words)


def moves_data(directive: Directive) -> bool:
    return directive.has("target") and directive.has("data", "update")


def is_region(directive: Directive) -> bool:
    """Whether a construct starts threads or divides work, so that its statement is always modelled."""
    return directive.has("parallel", "teams", "distribute", "simd", "loop", *_WORKSHARING)


def is_concurrent(nesting: Sequence[Leaf]) -> bool:
    return any(leaf.active for leaf in nesting)


def innermost_team(nesting: Nesting) -> Nesting:
    """The leaves from the last one that starts threads of its own; all of them if there is none."""
    return nesting[max((k for k, leaf in enumerate(nesting) if leaf.word in _HEADS), default=0) :]


def unmodelled(directive: Directive, nesting: Nesting) -> str:
    """What keeps a directive from being modelled here, or ""."""
    if not is_known(directive):
        return f"`{directive}` is not modelled"
    if clause := next(_strange_clauses(directive), ""):
        return f"`{directive}` with {clause} is not modelled"
    body = directive.body
    if isinstance(body, c_ast.Decl | c_ast.Label) or (isinstance(body, Directive) and body.body is None):
        return f"it is not clear which statement `{directive}` applies to"
    if not _may_stand(directive, nesting):
        return f"`{directive}` inside `{nesting[-1].directive}` is not modelled"
    return ""


def is_known(directive: Directive) -> bool:
    return _CONSTRUCTS.fullmatch(" ".join(directive.words)) is not None


def _strange_clauses(directive: Directive) -> Iterator[str]:
    words = [" ".join(directive.words)] if moves_data(directive) else directive.words
    known = {clause for word in words for clause in _CLAUSES.get(word, "").split()}
    for name, text in directive.clauses:
        *before, last = split(text, ":")
        modifiers = [modifier for part in before for modifier in split(part, ",")]
        if (
            name not in known
            or (name == "nowait" and directive.has("target"))
            or not re.fullmatch(_ARGUMENTS.get(name, ".*"), text)
            or not all(re.fullmatch(_MODIFIERS.get(name, ".*"), modifier) for modifier in modifiers)
            or (name == "num_threads" and (before or len(split(last, ",")) > 1))
            or (name == "bind" and directive.words[-2:-1] not in ((), (text,)))
        ):
            yield f"{name}({text[:40]})" if text else name


def _may_stand(directive: Directive, nesting: Nesting) -> bool:
    """OpenMP's rules of nesting, as far as the model relies on them."""
    first, team = directive.words[0], [leaf.word for leaf in innermost_team(nesting)]
    if not team:
        return True
    if directive.has("target"):
        if moves_data(directive):
            return not is_concurrent(nesting) and all(leaf.word != "target" for leaf in nesting)
        return "simd" not in team and all(leaf.word not in ("target", "teams") for leaf in nesting)
    if "simd" in team or "loop" in team:
        allowed = ("atomic", "simd", "loop", "ordered" if "simd" in team else "parallel")
        if first not in allowed:
            return False
    if first == "teams":
        return team == ["target"]
    if first == "distribute":
        return team == ["teams"]
    if first == "loop":
        return directive.texts("bind") in ([], ["thread"], team)
    return first not in _WORKSHARING or team == ["parallel"]


def as_it_runs(directive: Directive, nesting: Nesting, off: Collection[str]) -> Directive:
    """The construct without the words that have one team, thread or lane to share their work among."""
    team, words, off = innermost_team(nesting), list(directive.words), set(off)
    if words[0] == "loop":
        binds = team[0].word if len(team) == 1 and "thread" not in directive.texts("bind") else ""
        active = binds in ("teams", "parallel") and team[0].active
        words = words if active else ["parallel", "loop"] if binds == "teams" else ["simd"]
    elif words[0] not in ("teams", "parallel", "simd") and not is_concurrent(team):
        off.add("teams" if words[0] == "distribute" else "parallel")
    elif words[-1] == "loop" and words[0] in off:
        words, off = ["parallel", "loop"] if words[0] == "teams" else ["simd"], set()
    gone = {"teams": ("teams", "distribute"), "parallel": ("parallel", *_WORKSHARING), "simd": ("simd",)}
    return replace(directive, words=tuple(w for w in words if not any(w in gone[level] for level in off)))


def lock_of(directive: Directive, nesting: Nesting) -> tuple[str, str]:
    """The lock that `critical`, `atomic` or `ordered` takes, and why it may not hold back all that runs."""
    word, team = directive.words[0], innermost_team(nesting)
    others = f"`{directive}` does not hold back the threads of other teams"
    if word == "atomic":
        return word, ""
    if word == "critical":
        start = max((k for k, leaf in enumerate(nesting) if leaf.word == "target"), default=0)
        apart = is_concurrent(nesting[:start]) or any(leaf.active for leaf in nesting if leaf.word == "teams")
        return " ".join([word, *directive.texts(word)]), others * apart
    loops = [leaf for leaf in team if leaf.word in ("for", "simd")]
    if not loops or (loops[0].word == "for" and not loops[0].directive.texts("ordered")):
        return word, f"`{directive}` is in no loop that has an `ordered` clause"
    asked = [name for name, _ in directive.clauses] or ["threads"]
    held = {"parallel" if name == "threads" else name for name in asked}
    lock = f"`ordered` in the loop at line {loops[0].directive.position.line}"
    apart = is_concurrent(nesting[: -len(team)]) or any(leaf.word not in held for leaf in team if leaf.active)
    return lock, f"`{directive}` does not hold back all that runs beside it" * (
        apart or len(loops) > len(held)
    )
