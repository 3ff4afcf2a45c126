"""Which operations have no bearing on shared memory, and which parts of a kernel hold only those."""

from __future__ import annotations

from collections.abc import Mapping

from ordain.readers.mlir.syntax.tree import Operation, Symbol
from ordain.readers.rings.memory import OPERATIONS
from ordain.readers.rings.views import NotModelledError, is_memdesc

_HARMLESS = {
    "tt": """addptr advance approx_divf assert atomic_cas atomic_load atomic_poll atomic_rmw atomic_store
        bitcast broadcast cat clampf descriptor_gather descriptor_load descriptor_reduce
        descriptor_scatter descriptor_store dot dot_scaled expand_dims fp_to_fp gather
        get_num_programs get_program_id grid_dependency_launch_dependents grid_dependency_wait
        histogram int_to_ptr join load make_range make_tensor_descriptor make_tensor_ptr
        map_elementwise map_elementwise.return mulhiui precise_divf precise_sqrt print ptr_to_int
        reduce reduce.return reshape scan scan.return splat split store trans unsplat""",
    "ttg": "barrier convert_layout fp4_to_fp global_scratch_alloc local_barrier",
    "ttng": """fence_async_shared packed_arith reinterpret_tensor_descriptor tensormap_create
        tensormap_fenceproxy_acquire tmem_wait""",
    "gpu": "barrier",
    "llvm": "intr.assume",
    "ub": "poison",
}
_PURE_DIALECTS = ("arith", "math")
_IF_PURE = ("tt.elementwise_inline_asm", "tt.extern_elementwise", "ttg.inline_asm")
_CONTROL = (
    *("scf.for", "scf.if", "scf.while", "scf.yield", "scf.condition", "cf.br", "cf.cond_br", "tt.call"),
    *("tt.func", "tt.return", "ttg.warp_yield", "ttg.warp_return", "ttg.warp_specialize.partitions"),
    *("arith.select", "ub.poison"),
)
"""These may pass descriptors on."""
_SYNCHRONOUS = (
    "ttg.local_alloc",
    "ttg.local_load",
    "ttg.local_store",
    "ttg.memdesc_trans",
    "ttg.memdesc_reshape",
)


class Survey:
    def __init__(self, functions: Mapping[str, Operation]) -> None:
        self._functions = functions
        self._found: dict[Operation, set[str] | None] = {}

    def callee(self, call: Operation) -> Operation:
        if (name := call.attribute("callee", Symbol).name) not in self._functions:
            raise NotModelledError(call, f"of {name}, which has no body here, is not modelled")
        return self._functions[name]

    def within(self, op: Operation) -> set[str]:
        """The names of the operations in it that bear on shared memory. Raises NotModelledError."""
        if op not in self._found:
            self._found[op] = None
            own = op.name in OPERATIONS or op.name == "ttg.warp_specialize"
            if not op.understood or not (own or op.name in _CONTROL or _is_harmless(op)):
                raise NotModelledError(op)
            inner = [each for region in op.regions for block in region for each in block.operations]
            inner += [self.callee(op)] if op.name == "tt.call" else []
            self._found[op] = {op.name if own else ""}.union(*map(self.within, inner)) - {""}
        if (found := self._found[op]) is None:
            raise NotModelledError(op, "that calls itself is not modelled")
        return found

    def is_sequential(self, function: Operation) -> bool:
        """Whether it is one thread that only reads and writes whole buffers, each at once."""
        return self.within(function) <= set(_SYNCHRONOUS)


def _is_harmless(op: Operation) -> bool:
    dialect, _, name = op.name.partition(".")
    listed = dialect in _PURE_DIALECTS or name in _HARMLESS.get(dialect, "").split()
    pure = op.name in _IF_PURE and op.attributes.get("pure") is True
    return (listed or pure) and not any(map(is_memdesc, (*op.operands, *op.results)))
