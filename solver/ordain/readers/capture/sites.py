"""Which lines of the user's code and of a library are running, and what they call the thing they make."""

from __future__ import annotations

import functools
import itertools
import os
import re
import sys
import sysconfig
import threading
from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

import torch

from ordain.model.verdict import Frame
from ordain.readers.capture.syntax import Expression, expressions, spinning_lines

TEMPORARY = "a temporary in "
_LONGEST_NAME = 40
_MOST_FRAMES = 3
_TORCH = f"{Path(torch.__file__).parent}{os.sep}"
_MACHINERY = (_TORCH, f"{Path(__file__).parents[2]}{os.sep}")
_PACKAGES = tuple(f"{os.sep}{kind}-packages{os.sep}" for kind in ("site", "dist"))
_TRITON = tuple(path + os.sep for path in getattr(find_spec("triton"), "submodule_search_locations", ()))
_PYTHON = (
    sysconfig.get_path("stdlib") + os.sep,
    sysconfig.get_path("scripts") + os.sep + "ordain",
    "<frozen",
)
# The parts of PyTorch that schedule work of their own. The rest does what its caller's line says.
_TORCH_LIBRARIES = tuple(
    _TORCH + part.replace("/", os.sep)
    for part in (
        *(
            f"distributed/{name}"
            for name in ("fsdp/", "_composable/", "pipelining/", "algorithms/", "optim/")
        ),
        *(f"distributed/{name}" for name in ("checkpoint/", "tensor/parallel/", "utils.py")),
        *("nn/parallel/", "nn/utils/clip_grad.py", "amp/grad_scaler.py", "optim/"),
    )
)
_MADE_IN_CPP = dict.fromkeys(("Reducer", "_rebuild_buckets"), "a gradient bucket of DDP")
_PASSED, _LIBRARY, _USERS = range(3)

Line = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Site:
    """`file` and `line` are the user's."""

    file: str = ""
    line: int = 0
    name: str = ""
    """The variable that the result is assigned to, or else words for it."""
    library: Frame | None = field(default=None, compare=False)
    calls: tuple[Frame, ...] = field(default=(), compare=False)
    """As in a trace's `Site`."""
    expression: Expression = field(default=Expression(), compare=False)
    function: str = field(default="", compare=False)
    """The expression that gave the name, and the function that holds it."""
    enclosing: Container[Line] = field(default=(), compare=False, repr=False)
    """The lines of the run within which other lines have issued work. It grows as the run goes on."""

    @property
    def encloses(self) -> bool:
        return self.issuer in self.enclosing

    @property
    def issuer(self) -> Line:
        return (self.library.file, self.library.line) if self.library else (self.file, self.line)


def is_machinery(frame: FrameType) -> bool:
    """Whether the frame is PyTorch's or the capture's own."""
    return frame.f_code.co_filename.startswith(_MACHINERY)


def is_users(frame: FrameType) -> bool:
    """Whether the frame is outside all of Python's library and the installed packages."""
    return _KINDS[frame.f_code.co_filename] == _USERS


class _Kinds(dict[object, int]):
    def __missing__(self, file: object) -> int:
        path = file if isinstance(file, str) else ""
        if path.startswith(_MACHINERY):
            kind = _LIBRARY if path.startswith(_TORCH_LIBRARIES) else _PASSED
        elif path.startswith(_TRITON):
            kind = _PASSED
        elif any(folder in path for folder in _PACKAGES):
            kind = _LIBRARY
        else:
            kind = _PASSED if path.startswith(_PYTHON) else _USERS
        self[file] = kind
        return kind


_KINDS = _Kinds()


class _Running(NamedTuple):
    frame: Frame
    expression: Expression
    is_decorator: bool


class _Scope(threading.local):
    namer: Callable[[Site], str] | None = None
    """Names the tensors that are made within the running module or backward pass."""


class Sites:
    """Reads code objects and source text only: `f_locals` would keep tensors alive, and hide races."""

    def __init__(self) -> None:
        self.scope = _Scope()
        self._enclosing: set[Line] = set()
        self._known: dict[tuple[int, ...], Site] = {}
        self._walked: dict[tuple[int, ...], Site] = {}
        self._codes: list[CodeType] = []
        """Those whose `id` is in a key."""
        self._items: Counter[Line] = Counter()
        self._expressions = functools.cache(expressions)
        self._spins = functools.cache(spinning_lines)

    def here(self, skipped: int = 0) -> Site:
        """The innermost frame of the user's own code, with the frames of libraries that it has called.

        The caller may know that some frames beyond its own are the capture's too.
        """
        frame: FrameType | None = sys._getframe(1 + skipped)
        kinds, frames = _KINDS, []
        key: tuple[int, ...] = ()
        while frame:
            # Most frames are passed by their module, as each use of `f_code` calls the audit hooks.
            if kinds[frame.f_globals.get("__file__")] and (kind := kinds[(code := frame.f_code).co_filename]):
                key += id(code), frame.f_lasti
                frames.append(frame)
                if kind == _USERS:
                    break
            frame = frame.f_back
        return self._walked.get(key) or self._walk(key, frames)

    def tensor(self, site: Site | None = None) -> str:
        """A name for the memory that is being allocated."""
        site, namer = site or self.here(), self.scope.namer
        return namer(site) if namer else site.name or "tensor"

    def handle(self, kind: str) -> str:
        """A name for the "stream" or "event" that is being made."""
        site = self.here()
        file, line = site.issuer
        if site.expression.use == "collected":
            self._items[file, line] += 1
            return f"{site.name}[{self._items[file, line] - 1}]"
        if site.expression.is_bound:
            return site.name
        return f"the {kind} made at {os.path.basename(file)}:{line}" if site.name else kind

    def spins(self, site: Site) -> bool:
        """Whether the line is in a loop such as `while not done():`, which counts no turns."""
        return site.line in self._spins(site.file)

    def look_outward_again(self) -> None:
        """For a new caller of lines that are known already."""
        self._walked.clear()

    def _walk(self, key: tuple[int, ...], frames: list[FrameType]) -> Site:
        if key not in self._known:
            self._codes += (frame.f_code for frame in frames)
            self._known[key] = self._site(frames) if frames else Site()
        site = self._walked[key] = self._known[key]
        outer = frames[0].f_back if frames else None
        while outer:
            if (line := (outer.f_code.co_filename, outer.f_lineno)) != site.issuer:
                self._enclosing.add(line)
            outer = outer.f_back
        return site

    def _site(self, frames: list[FrameType]) -> Site:
        """From the innermost frame outward. With none of the user's, a package's innermost stands for it."""
        if not is_users(frames[-1]):
            own = next((k for k, frame in enumerate(frames) if not is_machinery(frame)), len(frames) - 1)
            frames = frames[: own + 1]
        *called, user = map(self._running, frames)
        inner: list[_Running] = []
        for each in called:
            # A comprehension's frame stands for that of its function too.
            repeated = inner and (inner[-1].frame.function, inner[-1].frame.file) == each.frame[::2]
            if not repeated and not each.is_decorator:
                inner.append(each)
        running = [*inner, user]
        level = next((k for k, each in enumerate(inner) if each.expression.use != "returned"), len(inner))
        (function, _, _), expression, _ = running[level]
        name = expression.name
        if level < len(inner):
            name = _owned(name, (caller.expression for caller in running[level + 1 :]))
            name = name if expression.is_bound and ", " not in name else TEMPORARY + function
            name = _MADE_IN_CPP.get(expression.callee.rpartition(".")[2], name)
        elif len(name) > _LONGEST_NAME and not expression.is_bound:
            name = name[: _LONGEST_NAME - 3] + "..."
        shown = [each.frame for each in inner if _does_work(each)] or [each.frame for each in inner[-1:]]
        path = [*shown[:_MOST_FRAMES], user.frame]
        calls = [Frame(called.function, at.line, at.file) for called, at in itertools.pairwise(path)]
        library = shown[0] if shown else None
        _, line, file = user.frame
        return Site(file, line, name, library, tuple(calls[::-1]), expression, function, self._enclosing)

    def _running(self, frame: FrameType) -> _Running:
        code = frame.f_code
        _, last, _, end = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
        expression = self._expressions(code.co_filename).get((last, end), Expression())
        # A comprehension goes by the function that holds it.
        function = next((part for part in code.co_qualname.split(".")[::-1] if part[:1] != "<"), code.co_name)
        is_decorator = expression.is_forwarding and "<locals>" in code.co_qualname
        return _Running(Frame(function, frame.f_lineno or 0, code.co_filename), expression, is_decorator)


def _does_work(running: _Running) -> bool:
    return not running.expression.is_whole_body or running.frame.function == "forward"


def _owned(name: str, callers: Iterable[Expression]) -> str:
    """A library's `self.stream` as its callers know it: `self._context.start()` gives `context.stream`."""
    caller = next((each for each in callers if not re.fullmatch(r"(self|super\(\))\.\w+", each.callee)), None)
    if not name.startswith("self.") or caller is None:
        return name
    owner, _, method = caller.callee.rpartition(".")
    if method[:1].isupper():  # a class
        owner = caller.name if caller.use == "assigned" else ""
    owner = owner.removeprefix("self.").lstrip("_")
    return owner + name.removeprefix("self") if owner.isidentifier() else name
