"""Every pragma of a file, wherever it stands: it is read, or known to be harmless, or a gap."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pycparser import c_ast

from ordain.readers.c import library
from ordain.readers.c.directives import directive, is_openmp, pragma_text, split
from ordain.readers.c.parse import Node, Unit, walk

_HARMLESS = re.compile(
    r"""$ | (
        # Messages, and marks for editors.
        once | message | warning | mark | region | endregion | ident | comment | deprecated
        | (GCC|clang)\ (diagnostic|warning|poison|system_header|dependency|visibility)
        | (nv_)?diag_\w+ | nv_diagnostic
        # Choices of code that keep the meaning of C. Packed members stay apart.
        | pack | STDC | fp_contract | float_control | fenv_access | clang\ fp | intrinsic | function
        | GCC\ (optimize|target|push_options|pop_options|reset_options) | optimize
        | (no|force)?inline | (no)?prefetch
        # Hints that a compiler follows only where it finds that safe.
        | (GCC\ )?((no)?unroll(_and_jam)?|novector) | loop[_ ]count | nofusion | distribute_point
        | vector(\ (always|aligned|unaligned|temporal|nontemporal))*$
        | clang\ loop(?!.*assume_safety)
    )(?!\w)""",
    re.VERBOSE,
)
_HARMLESS_DECLARATIONS = frozenset(
    {"threadprivate", "requires", "declare simd", "declare reduction", "declare variant", "nothing"}
    | {"declare target", "begin declare target", "end declare target"}
)
_DECLARATIONS = ("declare", "begin", "end", "assumes", "allocate", "groupprivate")
_BLOCKS = (c_ast.Compound, c_ast.Case, c_ast.Default)


def unread(unit: Unit) -> Iterator[tuple[Node, str]]:
    """The pragmas that no run of the code accounts for, each with a gap that names it."""
    for parent in walk(unit.tree):
        for node in parent:
            if isinstance(node, c_ast.Pragma) and not _accounted_for(node, parent, unit):
                yield node, f"line {unit.line(node)}: `#pragma {pragma_text(node)[:60]}` is not modelled"


def _accounted_for(node: Node, parent: Node, unit: Unit) -> bool:
    text, in_block = pragma_text(node), isinstance(parent, _BLOCKS)
    if not is_openmp(node):
        return in_block if text in ("scop", "endscop") else _HARMLESS.match(text) is not None
    found = directive(node, unit)
    if in_block and not found.has(*_DECLARATIONS):
        return True
    return (
        (in_block or parent is unit.tree)
        and " ".join(found.words) in _HARMLESS_DECLARATIONS
        and all(map(_combines_only, found.texts("reduction")))
        and all(_combines_only(f"::{text}") for text in found.texts("initializer"))
    )


def _combines_only(declaration: str) -> bool:
    """Whether a reduction that the file declares touches nothing but its own operands."""
    _, types, code = [*split(declaration, ":"), "", ""][:3]
    names = set(re.findall(r"(?<![\w.])[^\W\d]\w*", code)) - library.PURE_REAL - library.PURE_INTEGER
    indirect = "*" in types or re.search(r"->|\[|(^|[^\w)\s])\s*\*", code)
    return not indirect and names <= {"omp_in", "omp_out", "omp_priv", "omp_orig"}


def changes_macros(node: Node) -> bool:
    """Whether the code after this pragma may not be the code that was read."""
    return pragma_text(node).startswith(("push_macro", "pop_macro"))


def device_globals(unit: Unit) -> frozenset[str]:
    """The names that `declare target` gives a lasting copy on the device."""
    names: set[str] = set()
    depth = 0
    for node in (part for top in unit.tree.ext for part in walk(top)):
        if isinstance(node, c_ast.Decl) and depth and node in unit.tree.ext:
            names.add(node.name)
        elif is_openmp(node) and (found := directive(node, unit)).words[-2:] == ("declare", "target"):
            listed = found.names("target", "to", "enter", "link")
            names.update(listed)
            depth += -1 if found.has("end") else not listed
    return frozenset(names)


def shares_memory(unit: Unit) -> bool:
    """Whether the file requires that a device can follow the host's pointers."""
    return any(re.match(r"omp requires\b.*\bunified_shared_memory", pragma_text(n)) for n in unit.tree.ext)
