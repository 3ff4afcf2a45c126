"""What two versions have in common: which arrays are their results, and what forbids comparing them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from ordain.analyses.equivalence.definitions import effect_of, inputs_of
from ordain.model.linear import simplified
from ordain.model.program import Array, Program
from ordain.model.terms import substitute
from ordain.readers.c import Temporary, Version


class Interface:
    def __init__(self, old: Version, new: Version, scratch: Collection[str]) -> None:
        before, after = (_outer(version.program) for version in (old, new))
        arrays = [*before.values(), *after.values()]
        written = {
            a.array for v in (old, new) for s in v.program.statements for a in s.accesses if a.mode != "read"
        }
        visible = {
            name: len(array.shape)
            for name, array in (after | before).items()
            if array.observable and name in written
        }
        self.results = {name: rank for name, rank in visible.items() if name not in scratch}
        """The rank of each array whose last values count."""
        self.results |= {name: 0 for v in (old, new) for s in v.program.statements if (name := effect_of(s))}
        fixed = dict(old.program.fixed + new.program.fixed)
        self.apart = {
            name for name in before.keys() & after.keys() if not _alike(before[name], after[name], fixed)
        }
        """The arrays whose cells do not correspond."""
        lacks = {
            name: which
            for which, version, own in (("old", old, before), ("new", new, after))
            for name in visible.keys()
            - {*own, *scratch, *inputs_of(version.program), *version.program.params}
            if not version.setting or re.split(r"\W", name)[0] not in version.setting.declared
        }
        # A result that one version does not have at all is more likely scratch than a fault.
        self.results = {name: rank for name, rank in self.results.items() if name not in lacks}
        settings = [version.setting for version in (old, new) if version.setting]
        self.hidden = {
            name
            for setting in settings
            for name in setting.hidden
            if all(name in s.hidden or name not in s.declared | s.statics for s in settings)
        }
        """The variables whose last values only the next call can read."""
        unseen = self.hidden.union(*(setting.statics for setting in settings))
        lacks = {name: which for name, which in lacks.items() if name not in unseen}
        self.preset = frozenset(self.hidden - written).union(*(setting.preset for setting in settings))
        self.asserted = (
            sorted(settings[0].asserted & data_of(old.program, new.program)) if old.setting else []
        )
        """The inputs that the old version does not take all values of."""
        self.notes = [f"what is left in {', '.join(scratch)} is not compared"] * bool(scratch)

        unfollowed = [*_gaps(old, ""), *_gaps(new, "in the new version, ")]
        unfollowed += [f"the shape of {name} differs" for name in sorted(self.apart & self.results.keys())]
        self.followed = not unfollowed
        """Whether the statements say all that each version does."""
        around = []
        if old.setting and new.setting:
            self.notes += old.setting.narrowed(new.setting)
            own = {a.variable for v in (old, new) for a in v.program.arrays if isinstance(a, Temporary)}
            own |= {array.name for array in arrays if array.local}
            shared = {array.name for array in arrays if array.observable or not array.local}
            inputs = {name for v in (old, new) for name in (*inputs_of(v.program), *v.program.params)}
            around = list(old.setting.differences(new.setting, own - shared - inputs - old.setting.around))
        self.comparable = self.followed and not around
        """Whether the two also start alike and go on alike, so that a difference between them is one."""
        added = [
            f"the {lacks[name]} version has no {name} (--scratch {name} leaves it out)"
            for name in sorted(lacks)
        ]
        added += [
            f"{name} is scratch in the old version only (--scratch {name} leaves it out)"
            for name, array in after.items()
            if not old.setting and array.observable and name in written - {*visible, *scratch}
        ]
        self.gaps = [*unfollowed, *around, *added]


def data_of(*programs: Program) -> set[str]:
    """The variables that hold the programs' data. A field goes by its struct."""
    names = {name for p in programs for name in (*(a.name for a in p.arrays), *inputs_of(p))}
    return {re.split(r"\W", name)[0] for name in names} - {name for p in programs for name in p.params}


def _outer(program: Program) -> dict[str, Array]:
    return {a.name: a for a in program.arrays if a.kind == "buffer" and not isinstance(a, Temporary)}


def _alike(a: Array, b: Array, fixed: dict[str, int]) -> bool:
    """Whether equal subscripts name one cell. A first extent that is not known says nothing against that."""
    if len(a.shape) != len(b.shape):
        return False
    pairs = [
        [n if n is None else simplified(substitute(n, fixed)) for n in both] for both in zip(a.shape, b.shape)
    ]
    return all(m == n or (axis == 0 and None in (m, n)) for axis, (m, n) in enumerate(pairs))


def _gaps(version: Version, where: str) -> Iterator[str]:
    program = version.program
    yield from (where + gap for gap in (*program.gaps, *program.order_gaps, *version.value_gaps))
    if program.has_actors or program.synchronises or program.has_pools:
        yield f"{where}values are not followed through actors or pools"
