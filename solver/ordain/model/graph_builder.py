"""A graph put together in Python."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

from ordain.model.errors import InputError
from ordain.model.graph import GraphData, Operator, Tensor

Names = str | Iterable[str]


class Graph:
    """Operators and the tensors between them, in any order. A tensor may have several producers.

    A tensor that nothing produces is an input, unless it is declared constant.
    """

    def __init__(self, name: str = "") -> None:
        self.name = name
        self._operators: list[Operator] = []
        self._tensors: dict[str, Tensor] = {}
        self._outputs: list[str] = []

    def tensor(self, name: str, bytes: int | None = None, *, constant: bool = False) -> str:
        """Declares a tensor's size, or that it is a weight. Returns its name."""
        if name in self._tensors:
            raise InputError(f"the tensor {name!r} is declared twice")
        self._tensors[_text(name)] = Tensor(
            name, None if bytes is None else byte_count(name, bytes), constant
        )
        return name

    def op(
        self,
        name: str,
        op_type: str,
        inputs: Names = (),
        outputs: Names = (),
        *,
        after: Iterable[int] = (),
        view: bool = False,
        along_rows: bool = False,
    ) -> int:
        """Adds an operator and returns its index. It also waits for the earlier operators in `after`.

        A `view` only shows elements of its first input. `along_rows` puts it in the rules' set of that name.
        """
        after = tuple(after)
        for index in after:
            if not isinstance(index, int) or not 0 <= index < len(self._operators):
                raise InputError(
                    f"{name} is to run after {index!r}, which is no index that `op` has returned"
                )
        op = Operator(_text(name), _text(op_type), _names(inputs), _names(outputs), after)
        self._operators.append(replace(op, view=view, along_rows=along_rows) if view or along_rows else op)
        return len(self._operators) - 1

    def output(self, *names: str) -> None:
        """Marks results. Where none is marked, they are the tensors that nothing consumes."""
        self._outputs += _names(names)

    @property
    def _data(self) -> GraphData:
        operators = list(self._operators)
        graph = GraphData(tuple(operators), (), name=self.name)
        names = dict.fromkeys([*self._tensors, *graph.consumers, *graph.producers])
        for name in self._outputs:
            if name not in names:
                raise InputError(f"the output {name!r} is no tensor of the graph")
        constants = {name for name, tensor in self._tensors.items() if tensor.constant}
        for name in sorted(constants.intersection(graph.producers)):
            raise InputError(f"{name!r} is declared constant, but an operator produces it")
        for index in graph.order:
            op = operators[index]
            if op.inputs and constants.issuperset(op.inputs) and all(operators[i].constant for i in op.after):
                operators[index] = replace(op, constant=True)
                made = (
                    name for name in op.outputs if all(operators[i].constant for i in graph.producers[name])
                )
                constants.update(made)
        return GraphData(
            tuple(operators),
            tuple(
                replace(self._tensors.get(name, Tensor(name)), constant=name in constants) for name in names
            ),
            tuple(name for name in names if name not in graph.producers and name not in constants),
            tuple(self._outputs or (name for name in graph.producers if name not in graph.consumers)),
            self.name,
        )


def byte_count(tensor: str, value: object) -> int:
    if not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"the size of {tensor!r} must be a whole number of bytes, not {value!r}")
    return int(value)


def _text(name: object) -> str:
    if not isinstance(name, str):
        raise InputError(f"names and operator types are strings, not {name!r}")
    return name


def _names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(map(_text, given)))
