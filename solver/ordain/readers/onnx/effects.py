"""Which ONNX nodes are known to be functions of their inputs."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import onnx

from ordain.readers.onnx.bodies import subgraphs

_STANDARD = {"": "", "ai.onnx": "", "ai.onnx.ml": "ai.onnx.ml"}
_IS_TEST_UNTIL = 7  # Before this opset, Dropout trains unless its attribute `is_test` is set.


class Purity(IntEnum):
    """A node with bodies, or a call of a local function, has the greatest of what it holds."""

    PURE = 0
    RANDOM = 1
    UNKNOWN = 2


class Purities:
    def __init__(self, model: Any) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._seen: dict[tuple[str, str, str], Purity] = {}
        self._opset = min((e.version for e in model.opset_import if _STANDARD.get(e.domain) == ""), default=0)

    def of(self, node: Any) -> Purity:
        inner = (self.of(each) for body in subgraphs(node) for each in body.node)
        return max([self._own(node), *inner])

    def _own(self, node: Any) -> Purity:
        key = (node.domain, node.op_type, node.overload)
        if function := self._functions.get(key):
            if key not in self._seen:
                self._seen[key] = Purity.UNKNOWN  # what it is if it calls itself
                defaults = onnx.NodeProto(attribute=function.attribute_proto)
                nodes = [*function.node, *(each for body in subgraphs(defaults) for each in body.node)]
                self._seen[key] = max(map(self.of, nodes), default=Purity.PURE)
            return self._seen[key]
        domain = _STANDARD.get(node.domain)
        if domain is None or not isinstance(node.op_type, str) or not onnx.defs.has(node.op_type, domain):
            return Purity.UNKNOWN
        if node.op_type == "Dropout":
            tests = self._opset >= _IS_TEST_UNTIL or any(a.name == "is_test" and a.i for a in node.attribute)
            return Purity.PURE if tests and not any(node.input[2:]) else Purity.RANDOM
        return (
            Purity.RANDOM if "seed" in onnx.defs.get_schema(node.op_type, domain).attributes else Purity.PURE
        )
