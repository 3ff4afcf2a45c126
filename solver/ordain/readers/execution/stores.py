"""The values that a statement writes, in terms of the accesses that it has kept."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from ordain.model.program import Statement
from ordain.model.terms import Term
from ordain.model.values import Expression, Index, Input, Read, Store, Unknown, parts, with_leaves
from ordain.readers.execution.memory import Draft, Storage, Touch


def values_of(
    draft: Draft, kept: Sequence[Touch], reads: Mapping[int, Touch], written: Collection[Storage]
) -> tuple[tuple[Store, ...], Expression | None]:
    """Its stores, and its outcome if it is a test. `reads` has every read that was made, by number."""

    def placed(leaf: Expression) -> Expression:
        if not isinstance(leaf, Read):
            return leaf
        if not (read := reads.get(leaf.access)):
            return Unknown("a value that was read ahead", leaf.type)
        for position, touch in enumerate(kept):
            alike = touch.when is True and (touch.storage, touch.path) == (read.storage, read.path)
            if touch.number == read.number or (alike and not touch.writes):
                return Read(position, leaf.type)
        if any(read.path) or read.storage in written or read.storage.root.temporary or read.task:
            return Unknown(read.storage.name, leaf.type)
        return Input(read.storage.name, leaf.type)

    stores = (Store(k, with_leaves(touch.value, placed)) for k, touch in enumerate(kept) if touch.value)
    return tuple(stores), draft.outcome and with_leaves(draft.outcome, placed)


def terms_in(statement: Statement) -> Iterator[Term]:
    for value in filter(None, (statement.outcome, *(store.value for store in statement.stores))):
        yield from (part.term for part in parts(value) if isinstance(part, Index))
