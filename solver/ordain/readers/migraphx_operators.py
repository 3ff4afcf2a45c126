"""What MIGraphX's operators do with their arguments, by the source of its GPU target."""

from __future__ import annotations


def _named(prefix: str, names: str) -> frozenset[str]:
    return frozenset(prefix + name for name in names.split())


VIEWS = _named(
    "",
    "as_shape broadcast broadcast_for_dot broadcast_with_dims capture flatten get_tuple_elem identity"
    " multibroadcast reshape reshape_lazy scalar slice squeeze step transpose unsqueeze",
)
ORDERING = _named("gpu::", "set_stream record_event wait_event")
_SOURCES = _named("", "@literal @outline @comment allocate undefined") | _named(
    "hip::", "allocate hip_allocate_memory hip_copy_literal hip_load_memory load_literal"
)

# The place of the workspace among four arguments or more. MIOpen and hipBLASLt get theirs before the output.
_WORKSPACES = dict.fromkeys(
    _named("gpu::", "convolution convolution_backwards quant_convolution hip_gemm hip_quant_gemm"), -2
) | dict.fromkeys(_named("gpu::", "conv_bias conv_bias_relu"), 2)

KERNELS = frozenset(
    _named("gpu::", "code_object gemm quant_gemm contiguous pooling lrn topk fixed_pad")
    | _named("gpu::", "abs add add_relu convert mul relu sin softmax sub")
    | _named("hip::", "copy copy_to_gpu copy_from_gpu fill")
    | _WORKSPACES.keys()
)
"""Each writes its last argument, or `output_arg`, and its workspace. It reads the others."""


def is_source(op: str) -> bool:
    """Whether it gives memory of its own, or nothing, and runs nothing."""
    return op in _SOURCES or op.startswith(("@param", "check_context::"))


def is_on_device(op: str) -> bool:
    return op.startswith(("gpu::", "hip::"))


def workspace(op: str, arguments: int) -> int | None:
    return _WORKSPACES.get(op) if arguments >= 4 else None
