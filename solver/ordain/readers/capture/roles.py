"""Names for memory by its role in a model: a parameter, an output, a gradient, or an optimizer's state.

Nothing here outlives a call with a reference to a tensor or a module, and no hook is put on a module, which
would send its calls down another path.
"""

from __future__ import annotations

import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ordain.readers.capture.faults import forward
from ordain.readers.capture.memory import PLAIN, Memory, contents, tensors, without_functions
from ordain.readers.capture.sites import TEMPORARY, Site
from ordain.readers.capture.steps import Block
from ordain.readers.capture.timeline import Timeline

# A wrapper passes these attributes on, so a path is right without them.
_WRAPPED = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod")
_OUTPUT = "the output of "
_BACKWARD = f"{TEMPORARY}the backward pass"


class Roles:
    def __init__(self, timeline: Timeline, memory: Memory) -> None:
        self._timeline, self._sites, self._memory = timeline, timeline.sites, memory
        self._paths: dict[int, tuple[weakref.ref[torch.nn.Module], str]] = {}
        self._callers: set[Site] = set()
        self._thread: int | None = threading.get_ident()
        """The one thread that has run modules. Each thread numbers autograd's nodes for itself."""
        self._numbers, self._makers = [0], [""]
        """The path of the module that made the nodes from each number on."""

    def moved(self, module: torch.nn.Module) -> None:
        """After `model.cuda()`, whose line tells what the user calls it."""
        site = self._sites.here()
        receiver = site.expression.callee.rpartition(".")[0]
        name = site.name if site.expression.is_bound else receiver
        for each, path in _tree(module, self._path(module) or _variable(name, module)):
            self._name_parameters(each, path)
            if _is_variable(name) and not site.library:
                self._paths[id(each)] = weakref.ref(each), path

    def call(self, original: Callable[..., Any], module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        scope, site = self._sites.scope, self._sites.here()
        outer, start, maker = scope.namer, len(self._timeline.steps), self._makers[-1]
        if not (path := self._path(module)):
            for each, path in reversed(list(_tree(module, _variable(site.expression.callee, module)))):
                self._paths[id(each)] = weakref.ref(each), path
                self._name_parameters(each, path)
        if outer is None and self._enter(site):  # since `moved`, the parameters may have been sharded
            for each, part in _tree(module, path):
                self._name_parameters(each, self._path(each) or part)
        unnamed = [module]

        def namer(inner: Site) -> str:
            if inner is not site and inner.function != "forward":
                return inner.name or "tensor"
            if unnamed:  # only now, as a hook such as FSDP's may have put other tensors in their place
                self._name_parameters(unnamed.pop(), path)
            if inner is site or not inner.name or inner.name.startswith(TEMPORARY):
                return TEMPORARY + path
            own = inner.expression.is_bound and inner.name.startswith("self.")
            return path + inner.name.removeprefix("self") if own else f"{inner.name} in {path}"

        scope.namer = namer
        self._now_making(path)
        try:
            result = forward(original, module, *args, **kwargs)
        finally:
            scope.namer = outer
            self._now_making(maker)
        variable = (
            site.name if outer is None and site.expression.use == "assigned" and not site.library else ""
        )
        self._name_outputs(result, path, variable if isinstance(result, torch.Tensor) else "", start)
        return result

    @contextmanager
    def backward(self) -> Iterator[None]:
        scope, site = self._sites.scope, self._sites.here()
        self._enter(site)

        def namer(inner: Site) -> str:
            if inner is not site:
                return inner.name or "tensor"
            node = self._thread and torch._C._current_autograd_node()
            maker = node and self._makers[bisect_right(self._numbers, node._sequence_nr()) - 1]
            return f"{_BACKWARD} of {maker}" if maker else _BACKWARD

        outer, scope.namer = scope.namer, namer
        try:
            yield
        finally:
            scope.namer = outer

    def stepped(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        for parameter, state in optimizer.state.items():
            if isinstance(parameter, torch.Tensor) and isinstance(state, dict):
                for owner in self._blocks(parameter, whole=False):
                    for key, value in state.items():
                        for block in self._blocks(value):
                            block.name = f"the optimizer's {key} of {owner.name}"

    def _enter(self, site: Site) -> bool:
        """Whether this is the line's first time."""
        if is_new := site not in self._callers:
            self._callers.add(site)
            self._sites.look_outward_again()
        return is_new

    def _path(self, module: torch.nn.Module) -> str:
        known, path = self._paths.get(id(module), (None, ""))
        return path if known and known() is module else ""

    def _now_making(self, path: str) -> None:
        if self._thread != threading.get_ident():
            self._thread = None
        elif (number := torch.autograd._get_sequence_nr()) == self._numbers[-1]:
            self._makers[-1] = path
        else:
            self._numbers.append(number)
            self._makers.append(path)

    def _blocks(self, tensor: Any, whole: bool = True) -> list[Block]:
        """With `whole`, not one that it shares with others, as a view of a flat buffer does."""
        if not isinstance(tensor, torch.Tensor):
            return []
        with without_functions():
            if type(tensor) in PLAIN:
                block = self._memory.block(tensor)
                return [block] if block and (not whole or block.size == tensor.nbytes) else []
            found = ((part, self._memory.block(part)) for part in contents(tensor))
            return [block for part, block in found if block and (not whole or block.size == part.nbytes)]

    def _name_parameters(self, module: torch.nn.Module, path: str) -> None:
        for kind in ("_parameters", "_buffers"):
            for name, tensor in vars(module).get(kind, {}).items():
                for block in self._blocks(tensor):
                    block.name = f"{path}.{name}"

    def _name_outputs(self, result: Any, path: str, variable: str, start: int) -> None:
        """The innermost module that returns a tensor names it, unless the user has a variable for it."""
        for tensor in tensors(result):
            fresh = [
                b
                for b in self._blocks(tensor, whole=False)
                if b.since >= start and not b.name.startswith(path + ".")
            ]
            for block in fresh:
                if block.name.startswith(_OUTPUT) and not variable:
                    continue
                block.name = variable or _OUTPUT + path
                with without_functions():
                    # Asking a view for its node remakes that, or raises, once its base has been written.
                    if (
                        tensor.requires_grad
                        and not (tensor._is_view() and tensor._version)
                        and tensor.grad_fn
                    ):
                        tensor.grad_fn.register_prehook(partial(self._name_gradient, block, tensor.output_nr))

    def _name_gradient(self, owner: Block, slot: int, gradients: Any) -> None:
        for block in self._blocks(gradients[slot], whole=False):
            if block.name.startswith(_BACKWARD):
                block.name = f"the gradient of {owner.name}"


def _is_variable(text: str) -> bool:
    return text not in ("", "self") and not any(mark in text for mark in "(, ")


def _variable(text: str, module: torch.nn.Module) -> str:
    return text if _is_variable(text) else type(module).__name__


def _tree(root: torch.nn.Module, name: str) -> Iterator[tuple[torch.nn.Module, str]]:
    """As `named_modules`, which a module may override and which hashes them."""
    stack, seen = [(root, name)], set()
    while stack:
        module, path = stack.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield module, path
            for key, child in reversed(list(vars(module).get("_modules", {}).items())):
                if isinstance(child, torch.nn.Module):
                    stack.append((child, path if key in _WRAPPED else f"{path}.{key}"))
