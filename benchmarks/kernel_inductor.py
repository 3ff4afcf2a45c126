"""Inductor's CUDA code for a few functions with dynamic shapes, as scripts that launch plain Triton kernels.

The kernels, their configurations, their grids and the wrapper are Inductor's. Its launcher and its allocators
need a CUDA build of PyTorch, so the names below stand in for them.
"""

import re
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import torch.nn.functional as F
import triton

FUNCTIONS = {
    "bias_gelu": (lambda x, b: F.gelu(x + b), (14, 300), (300,)),
    "transposed_add": (lambda x, y: (x.t() + y).contiguous(), (40, 300), (300, 40)),
    "softmax": (lambda x: x.softmax(-1), (14, 300)),
    "layer_norm": (lambda x, w: F.layer_norm(x, w.shape, w), (14, 300), (300,)),
    "column_sum": (lambda x: x.sum(0), (140, 30)),
    "cat": (lambda x, y: torch.cat([x.sin(), y.cos()], 1).relu(), (14, 30), (14, 50)),
    "pad": (lambda x: F.pad(x, (1, 2, 3, 0)) * 2, (14, 30)),
    "cumsum": (lambda x: x.cumsum(-1), (14, 300)),
    "pool": (lambda x: F.avg_pool2d(x, 2), (5, 3, 14, 30)),
}


def script(name, folder):
    """Writes the script for one function, and gives its path."""
    function, *shapes = FUNCTIONS[name]
    code = _generated(function, shapes)
    kernels = code[code.index("# kernel path") : code.index("async_compile.wait")]
    wrapper = code[code.index("class Runner") : code.index("def get_args")]
    path = Path(folder) / f"{name}.py"
    path.write_text(
        f"import sys; sys.path.append({str(Path(__file__).parent)!r})\nfrom kernel_inductor import *\n"
        + re.sub(r"triton_helpers.set_driver_to_gpu\(\)", "", kernels)
        + wrapper
        + f"call([torch.rand(*shape, device='cuda') for shape in {shapes!r}])\n"
    )
    return path


def _generated(function, shapes):
    from torch._inductor.debug import DebugContext
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.graph import GraphLowering
    from torch._inductor.virtualized import V
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(lambda *given: [function(*given)], select_decomp_table(), "symbolic")
    module = traced(*map(torch.empty, shapes))
    for node in module.graph.nodes:
        for value in torch.utils._pytree.tree_leaves(node.meta.get("val")):
            if isinstance(value, torch.Tensor):
                value.fake_device = torch.device("cuda", 0)
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    gpu = SimpleNamespace(
        **{"name": "A100", "major": 8, "minor": 0, "multi_processor_count": 108, "warp_size": 32},
        **{"regs_per_multiprocessor": 2**16, "max_threads_per_multi_processor": 2048, "total_memory": 2**36},
    )
    answers = {"_get_device_properties": gpu, "is_available": True, "current_device": 0, "device_count": 1}
    driver = SimpleNamespace(get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", 80, 32))
    with ExitStack() as stack:
        for name, answer in {**answers, "_lazy_init": None}.items():
            stack.enter_context(mock.patch(f"torch.cuda.{name}", return_value=answer, create=True))
        stack.enter_context(mock.patch.object(triton.runtime.driver, "_active", driver))
        stack.enter_context(V.set_fake_mode(inputs[0].fake_mode))
        stack.enter_context(V.set_debug_handler(DebugContext()))
        graph = GraphLowering(module, inputs, inputs[0].fake_mode.shape_env)
        with V.set_graph_handler(graph), V.set_extern_kernel_nodes([]):
            graph.run(*inputs)
            return graph.codegen()[0].value


def _kernel(name, source, device_str):
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.runtime.triton_heuristics import GridExpr

    own = getattr(PyCodeCache.load(source), name)
    tuned = triton.autotune(own.configs, key=[])(own.fn)

    def grid(meta):
        blocks = {key: value for key, value in meta.items() if key.endswith("BLOCK")}
        return GridExpr.from_meta(own.inductor_meta, blocks).eval_slow(meta)

    return SimpleNamespace(run=lambda *args, stream: tuned[grid](*args))


async_compile = SimpleNamespace(triton=_kernel)


def assert_size_stride(tensor, sizes, strides, *_):
    assert (tuple(tensor.shape), tensor.stride()) == (sizes, strides)


def empty_strided_cuda(sizes, strides, dtype):
    return torch.empty_strided(sizes, strides, dtype=dtype, device="cuda")


def reinterpret_tensor(tensor, sizes, strides, offset):
    return tensor.as_strided(sizes, strides, tensor.storage_offset() + offset)


def get_raw_stream(_):
    return None
