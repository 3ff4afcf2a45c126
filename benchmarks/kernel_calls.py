"""Calls one layer of Liger-Kernel or flash-linear-attention, forward and backward, as a user would.

`kernels.py` runs it under `ordain capture --kernels` for each name in `CALLS`.
"""

import sys
from importlib import import_module

import torch


def rand(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


def fixed(*shape):
    return torch.rand(*shape, device="cuda")


def labels(classes, *shape):
    return torch.randint(classes, shape, device="cuda")


def liger(module, name):
    return getattr(import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function").apply


def fla(module, name):
    return getattr(import_module(f"fla.{module}"), name)


def heads(count):
    return [rand(2, 70, 3, 32, dtype=torch.bfloat16) for _ in range(count)]


CALLS = {
    "softmax": lambda: liger("softmax", "Softmax")(rand(6, 100)),
    "rms_norm": lambda: liger("rms_norm", "RMSNorm")(rand(2, 7, 300), rand(300), 1e-6),
    "layer_norm": lambda: liger("layer_norm", "LayerNorm")(rand(2, 7, 300), rand(300), rand(300), 1e-6),
    "add_rms_norm": lambda: liger("fused_add_rms_norm", "FusedAddRMSNorm")(
        rand(2, 7, 300), rand(2, 7, 300), rand(300), 1e-6
    ),
    "poly_norm": lambda: liger("poly_norm", "PolyNorm")(rand(14, 300), rand(3), rand()),
    "group_norm": lambda: liger("group_norm", "GroupNorm")(rand(5, 6, 40), rand(6), rand(6), 6, 3, 1e-6),
    "dyt": lambda: liger("dyt", "DyT")(rand(14, 300), rand(1), rand(300), rand(300)),
    "swiglu": lambda: liger("swiglu", "SiLUMul")(rand(2, 7, 300), rand(2, 7, 300)),
    "geglu": lambda: liger("geglu", "GELUMul")(rand(2, 7, 300), rand(2, 7, 300)),
    "relu_squared": lambda: liger("relu_squared", "ReLUSquared")(rand(14, 300)),
    "rope": lambda: liger("rope", "Rope")(
        rand(2, 4, 9, 32), rand(2, 3, 9, 32), fixed(1, 9, 32), fixed(1, 9, 32)
    ),
    "cross_entropy": lambda: liger("cross_entropy", "CrossEntropy")(rand(14, 300), labels(300, 14), None),
    "kl_div": lambda: liger("kl_div", "KLDivLoss")(rand(14, 300), fixed(14, 300)),
    "jsd": lambda: liger("jsd", "JSD")(rand(14, 300), fixed(14, 300)),
    "tvd": lambda: liger("tvd", "TVDLoss")(rand(14, 300), fixed(14, 300)),
    "sparsemax": lambda: liger("sparsemax", "Sparsemax")(rand(14, 300), -1),
    "embedding": lambda: liger("experimental.embedding", "Embedding")(rand(50, 300), labels(50, 14)),
    "fla_l2norm": lambda: fla("modules.norm.l2norm", "l2norm")(rand(14, 100)),
    "fla_layer_norm": lambda: fla("modules.norm.layernorm", "layer_norm")(
        rand(14, 100), rand(100), rand(100)
    ),
    "fla_gated_norm": lambda: fla("modules.norm.fused_norm_gate", "rms_norm_gated")(
        rand(14, 100), rand(14, 100), rand(100), None
    ),
    "fla_swiglu": lambda: fla("modules.activations", "swiglu")(rand(14, 100), rand(14, 100)),
    "fla_sigmoid": lambda: fla("modules.activations", "sigmoid")(rand(14, 100)),
    "fla_token_shift": lambda: fla("modules.token_shift", "token_shift")(rand(2, 70, 100)),
    "fla_rotary": lambda: fla("modules.rotary", "rotary_embedding")(
        rand(2, 70, 3, 32), fixed(70, 16), fixed(70, 16)
    ),
    "fla_cumsum": lambda: fla("ops.utils.cumsum", "chunk_local_cumsum")(fixed(2, 70, 3), 64),
    "fla_softmax": lambda: fla("ops.utils.softmax", "softmax_fwd")(fixed(14, 100)),
    "fla_hgrn": lambda: fla("ops.hgrn", "fused_recurrent_hgrn")(rand(2, 70, 100), rand(2, 70, 100)),
    "fla_recurrent": lambda: fla("ops.simple_gla", "fused_recurrent_simple_gla")(*heads(3)),
    "fla_chunk": lambda: fla("ops.simple_gla", "chunk_simple_gla")(*heads(3)),
}

if __name__ == "__main__":
    results = CALLS[sys.argv[1]]()
    results = results if isinstance(results, tuple) else (results,)
    if outputs := [result for result in results if result is not None and result.requires_grad]:
        torch.autograd.backward(outputs, [torch.randn_like(output) for output in outputs])
