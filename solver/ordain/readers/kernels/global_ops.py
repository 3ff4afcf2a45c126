"""Which operations touch global memory, and which are known to leave it alone."""

from __future__ import annotations

import re
from typing import NamedTuple

from ordain.model.grid import Kind
from ordain.readers.kernels.ir import element_of, place
from ordain.readers.mlir.syntax.tree import Operation, Value

_CTA_SCOPE = 2
_HARMLESS = {
    "tt": """addptr assert bitcast broadcast call cat clampf dot dot_scaled expand_dims fp_to_fp func gather
        get_num_programs get_program_id grid_dependency_launch_dependents grid_dependency_wait histogram
        int_to_ptr join make_range make_tensor_descriptor mulhiui precise_divf precise_sqrt print ptr_to_int
        reduce reduce.return reshape return scan scan.return splat split trans unsplat map_elementwise
        map_elementwise.return""",
    "ttg": """async_commit_group async_wait barrier convert_layout fp4_to_fp local_alloc local_barrier
        local_dealloc local_gather local_load local_scatter local_store memdesc_index memdesc_reinterpret
        memdesc_reshape memdesc_subslice memdesc_trans warp_return warp_specialize warp_specialize.partitions
        warp_yield""",
    "ttng": """arrive_barrier async_copy_mbarrier_arrive async_tma_store_wait barrier_expect
        fence_async_shared init_barrier inval_barrier tc_gen5_commit tc_gen5_mma tc_gen5_mma_scaled tmem_alloc
        tmem_copy tmem_load tmem_store tmem_subslice tmem_wait wait_barrier warp_group_dot
        warp_group_dot_wait""",
    "scf": "condition for if while yield",
    "cf": "br cond_br",
    "gluon": "set_auto_layout",
    "gpu": "barrier",
    "llvm": "intr.assume",
    "ub": "poison",
}
_QUIET = frozenset(f"{dialect}.{name}" for dialect, names in _HARMLESS.items() for name in names.split())
BARRIERS = ("gpu.barrier", "ttg.barrier")


class Touch(NamedTuple):
    kind: Kind
    target: Value
    """Pointers, or a descriptor."""
    mask: Value | None = None
    corner: tuple[Value, ...] | None = None
    """Where a descriptor's box starts. A tensor there lists rows."""


def touch(op: Operation) -> Touch | None:
    """What an operation does to global memory."""
    operands = op.operands
    # An atomic operation of one block's scope is atomic for no other program.
    shared = op.attributes.get("scope") != _CTA_SCOPE

    def optional(number: int) -> Value | None:
        return operands[number] if len(operands) > number else None

    match op.name:
        case "tt.load":
            return Touch("read", operands[0], optional(1))
        case "tt.store":
            return Touch("write", operands[0], optional(2))
        case "tt.atomic_load":
            return Touch("atomic read" if shared else "read", operands[0], optional(1))
        case "tt.atomic_poll":
            return Touch("atomic read" if shared else "read", operands[0])
        case "tt.atomic_rmw" | "tt.atomic_store":
            return Touch("atomic write" if shared else "write", operands[0], optional(2))
        case "tt.atomic_cas":
            return Touch("atomic write" if shared else "write", operands[0])
        case "ttg.async_copy_global_to_local":
            return Touch("read", operands[0], next(iter(op.segments(4)[2]), None))
        case "tt.descriptor_load" | "tt.descriptor_gather":
            return Touch("read", operands[0], None, tuple(operands[1:]))
        case "tt.descriptor_store" | "tt.descriptor_reduce":
            return Touch(
                "write" if "store" in op.name else "atomic write", operands[0], None, (*operands[2:],)
            )
        case "tt.descriptor_scatter" | "ttng.async_tma_scatter":
            return Touch("write", operands[0], None, tuple(operands[1:3]))
        case "ttng.async_tma_gather":
            return Touch("read", operands[0], operands[-1], tuple(operands[1:3]))
        case "ttng.async_tma_copy_global_to_local" if "im2col" not in str(operands[0].type):
            return Touch("read", operands[0], operands[-1], tuple(operands[1:-3]))
        case "ttng.async_tma_copy_local_to_global" | "ttng.async_tma_reduce":
            kind: Kind = "atomic write" if "reduce" in op.name else "write"
            return Touch(kind, operands[0], None, tuple(operands[1:-1]))
    return None


def is_address(value: Value) -> bool:
    return element_of(value.type).startswith(("!tt.ptr", "!tt.tensordesc", "!ttng.tensordesc"))


def is_harmless(op: Operation) -> bool:
    """Whether the operation itself, apart from its regions, touches no global memory."""
    if op.name == "tt.extern_elementwise":
        return op.attributes.get("pure") is True and not any(map(is_address, op.operands))
    if op.name == "tt.elementwise_inline_asm":  # PTX writes an address in square brackets
        code = op.attribute("asm_string", str)
        pure = op.attributes.get("pure") is True and not re.search(r"\[|\b(call|exit|trap|ret)\b", code)
        return pure or bool(re.fullmatch(r"griddepcontrol\.\w+;( // dummy \$0)?", code))
    return op.understood and (op.name in _QUIET or op.name.startswith(("arith.", "math.")))


def not_modelled(op: Operation) -> str:
    return f"{op.name} at line {place(op).line} is not modelled"
