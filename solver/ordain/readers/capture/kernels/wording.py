"""What a verdict on a launch covers, in words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ordain.model.launch import Descriptor, Integer, Launch, Pointer
from ordain.model.terms import Op, Term, show

_INT32 = 2**31


def covered(launch: Launch) -> Iterator[str]:
    sizes = f"all {', '.join(launch.sizes)} from 1 up" if launch.sizes else "the sizes of this run only"
    where = _worded(launch.conditions)
    yield f"covers {sizes}" + f" where {where}" * bool(where)
    tensors = {each.name: each.tensor for each in launch.arguments if isinstance(each, Pointer | Descriptor)}
    shapes = [f"{name}[{', '.join(map(show, tensor.sizes))}]" for name, tensor in tensors.items()]
    shared = [
        f"{name} is in the storage of {tensor.storage}"
        for name, tensor in tensors.items()
        if tensor.storage != name
    ]
    if tensors:
        sharing = ", ".join([*shared, f"no {'others' if shared else 'two'} share memory"])
        yield f"takes {', '.join(shapes)}, laid out as in this run" + f"; {sharing}" * (len(tensors) > 1)
    integers = [each for each in launch.arguments if isinstance(each, Integer) and "." not in each.name]
    if given := [f"{each.name}={show(each.value)}" for each in integers if show(each.value) != each.name]:
        yield f"is given {', '.join(given)}"


def specialised(launch: Launch) -> Iterator[str]:
    if where := _worded(launch.specialisation):
        yield f"Triton specialised it for {where}, which only the check of shared memory assumes"


def _worded(conditions: Iterable[Term]) -> str:
    """The limits of 32-bit arguments go together. Those of 64 bits are beyond any memory."""
    words, narrow = [], []
    for condition in conditions:
        match condition:
            case Op("<=", (inner, int(high))) if high >= _INT32 - 1:
                narrow += [show(inner)] * (high == _INT32 - 1)
            case Op("<=", (int(low), _)) if low <= -_INT32:
                pass
            case _:
                words.append(show(condition, 3))
    return " and ".join(words + [f"{', '.join(narrow)} < 2**31"] * bool(narrow))
