"""Runs PyTorch's own samples plainly on the CPU, and compares the bytes that matter with a capture's record.

Every byte that the plain run changes must lie in a recorded write. Spoiling every byte that lies in no
recorded read must leave the results as they were.
"""

import warnings
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import (
    foreach_binary_op_db,
    foreach_unary_op_db,
    op_db,
)
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ordain.readers.capture.session import Session
from ordain.readers.capture.sites import Sites

OPERATORS = [*op_db, *foreach_unary_op_db, *foreach_binary_op_db]
MODULES = module_db
_SITES = Sites()  # shared, as reading this file for each case would take most of the time
_DTYPES = (torch.float32, torch.int64, torch.complex64, torch.bool)


class Case(NamedTuple):
    name: str
    function: object
    arguments: object
    """The tensors among these are all that the function can reach."""


def operator_cases(op, most=None):
    """Each sample as a function, in place, with `out=`, and with its backward pass."""
    dtype = next((dtype for dtype in _DTYPES if dtype in op.supported_dtypes("cpu")), None)
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", dtype)) if dtype else []
    for number, sample in _spread(samples, most):
        name, arguments = f"{op.full_name}[{number}]", ([sample.input, *sample.args], sample.kwargs)
        yield Case(name, op.op, arguments)
        if op.inplace_variant and not sample.broadcasts_input:
            yield Case(f"{name} in place", op.inplace_variant, arguments)
        if op.supports_autograd:
            yield Case(f"{name} backward", partial(_differentiate, op.op), arguments)
        if op.supports_out and (plain := _plainly(Case(name, op.op, arguments))):
            outs = [torch.full_like(tensor, 1) for tensor in _tensors(plain[1])]
            out = outs[0] if isinstance(plain[1], torch.Tensor) else tuple(outs)
            yield Case(f"{name} out", op.op, (arguments[0], {**sample.kwargs, "out": out}))


def module_cases(info, most=None):
    for training in (True, False):
        torch.manual_seed(0)
        options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": training}
        for number, sample in _spread(list(info.module_inputs_func(info, **options)), most):
            made, given = sample.constructor_input, sample.forward_input
            module = info.module_cls(*made.args, **made.kwargs).train(training)
            if info.is_lazy:
                module(*given.args, **given.kwargs)
            varied, buffers = (dict(module.named_parameters()), given.args[:1]), dict(module.named_buffers())
            name = f"{info.name}[{number}] {training=}"
            arguments = [varied, buffers, given.args[1:], given.kwargs], {}
            function = partial(_apply, module)
            yield Case(name, function, arguments)
            yield Case(f"{name} backward", partial(_differentiate, function), arguments)


def _spread(samples, most):
    return list(enumerate(samples))[:: -(-len(samples) // most) if most and samples else 1]


def _apply(module, varied, buffers, rest, kwargs):
    parameters, first = varied
    return torch.func.functional_call(module, (parameters, buffers), (*first, *rest), kwargs)


def _differentiate(function, *args, **kwargs):
    first = [t.requires_grad_() for t in _tensors(args[0]) if t.is_floating_point() or t.is_complex()]
    outputs = [tensor for tensor in _tensors(function(*args, **kwargs)) if tensor.requires_grad]
    return torch.autograd.grad(outputs, first, list(map(torch.ones_like, outputs)), allow_unused=True)


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _bytes(storage):
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def _contents(case):
    """The bytes of each storage among the arguments."""
    storages = {
        tensor.untyped_storage()._cdata: tensor.untyped_storage() for tensor in _tensors(case.arguments)
    }
    return {key: _bytes(storage).clone() for key, storage in storages.items()}


def _places(case):
    return [
        (t.untyped_storage()._cdata, t.dtype, t.storage_offset(), t.shape, t.stride())
        for t in _tensors(case.arguments)
    ]


def _call(case, places, memory, device):
    """Calls the function on the same views of other memory."""
    leaves, structure = tree_flatten(case.arguments)
    views = iter(
        torch.empty(0, dtype=dtype, device=device).set_(memory[key].untyped_storage(), *view)
        for key, dtype, *view in places
    )
    leaves = [next(views) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    args, kwargs = tree_unflatten(leaves, structure)
    torch.default_generator.manual_seed(0)
    return case.function(*args, **kwargs | ({"device": device} if "device" in kwargs else {}))


def _plainly(case, memory=None):
    """The memory and the result after a run with no capture, or None where PyTorch refuses the sample."""
    if any(tensor.layout != torch.strided for tensor in _tensors(case.arguments)):
        return None
    memory = deepcopy(memory or _contents(case))
    try:
        result = _call(case, _places(case), memory, "cpu")
    except Exception:
        return None
    return None if any(tensor.layout != torch.strided for tensor in _tensors(result)) else (memory, result)


def _mask(size, spans):
    mask = np.zeros(max([size, *(span.end for span in spans)]), bool)
    for span in spans:
        shape, strides = (*span.shape, span.itemsize), (*span.strides, 1)
        np.lib.stride_tricks.as_strided(mask[span.offset :], shape, strides)[...] = True
    return torch.from_numpy(mask[:size])


def _same(first, second):
    try:
        torch.testing.assert_close(first, second, equal_nan=True)
    except AssertionError:
        return False
    return True


def _values(result):
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor | int | float | complex)]


def compare(case):
    """Raises AssertionError where the record misses a byte. Returns how far the case could be checked."""
    with warnings.catch_warnings(action="ignore"):
        if not (plain := _plainly(case)):
            return "refused by PyTorch"
        return _compare(case, *plain)


def _compare(case, after, expected):
    before, places, session = _contents(case), _places(case), Session()
    device = session.device
    device.timeline.sites = _SITES
    with session.running():
        memory = {key: content.cuda() for key, content in before.items()}
        blocks, start = {key: device.memory.block(memory[key]) for key in memory}, len(device.timeline.steps)
        try:
            result = _call(case, places, memory, "cuda")
        except (TypeError, RuntimeError):
            return "unknown"
        steps = device.timeline.steps[start:]
        # A view reads nothing, but its user will.
        returned = device.memory.spans(_tensors(result))
    if device.timeline.doubts:
        return "unknown"
    reads, writes = (
        [span for step in steps for span in getattr(step, use) if hasattr(span, "block")]
        for use in ("reads", "writes")
    )
    uninitialised = "empty" in case.name or case.name.startswith("resize")
    for span in returned:
        if span.block not in blocks.values() and not uninitialised:
            written = _mask(span.block.size, [each for each in writes if each.block is span.block])
            assert written[_mask(span.block.size, [span])].all(), f"{case.name}: a result is not written"
    spoiled, written = {}, {}
    for key, block in blocks.items():
        old = before[key]
        written[key] = _mask(len(old), [span for span in writes if span.block is block])
        moved = block.freed and len(after[key]) != len(old)
        changed = after[key][: len(old)] != old
        assert moved or written[key][changed].all(), f"{case.name}: a byte changes outside the writes"
        seen = [span for span in returned if span.block is block]
        kept = _mask(len(old), seen) & ~written[key] | _mask(len(old), [s for s in reads if s.block is block])
        spoiled[key] = torch.where(kept, old, old ^ 0x41)
    if uninitialised or all(torch.equal(spoiled[key], before[key]) for key in before):
        return "checked"
    if not _same(_values(_plainly(case)[1]), _values(expected)):
        return "writes checked; the result varies"
    again = _plainly(case, spoiled)
    assert again and _same(_values(again[1]), _values(expected)), f"{case.name}: a read is missed"
    return "checked"
