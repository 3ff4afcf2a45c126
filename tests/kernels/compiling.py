"""A kernel's TTGIR with no launch. `ends` points to integers, and descriptors have boxes of TILE by DEPTH."""

from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.experimental.gluon._runtime import GluonASTSource

SWIZZLED = "NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2)"
TILE, DEPTH = 128, 64
TYPES = {
    **dict.fromkeys(("a", "b", "c", "out"), "*fp16"),
    **dict.fromkeys(("src", "dst"), "*fp32"),
    **dict.fromkeys(("da", "db"), f"tensordesc<fp16[{TILE},{DEPTH}]>"),
    **dict.fromkeys(("dk", "dv"), f"tensordesc<fp16[{DEPTH},{DEPTH}]>"),
    "dc": f"tensordesc<fp16[{TILE},{TILE}]>",
    "tiles": f"tensordesc<fp16[64,64],{SWIZZLED}>",
    "ends": "*i32",
}
ALIGNED = ("M", "N", "K", "lda", "ldb")


def compiled(kernel, arch, stages=3, warps=4, stage="ttgir", generic=True, **constants):
    target = GPUTarget("cuda", arch, 32)
    backend, names = make_backend(target), kernel.arg_names
    options = backend.parse_options({"num_stages": stages, "num_warps": warps})
    constants = {
        name: value for name, value in {"TILE": TILE, "DEPTH": DEPTH}.items() if name in names
    } | constants
    types = {name: "constexpr" if name in constants else TYPES.get(name, "i32") for name in names}
    aligned = [k for k, name in enumerate(names) if types[name][0] == "*" or name in ALIGNED]
    marks = {(k,): [["tt.divisibility", 16]] for k in aligned}
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(kernel, types, constants, marks)
    context, passes = ir.context(), {}
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen = backend.get_codegen_implementation(options)
    module = source.make_ir(target, options, codegen, backend.get_module_map(), context)
    backend.add_stages(passes, options, source.language)
    for name, run in passes.items():
        module = run(module, {})
        if name == stage:
            break
    if generic:
        module.set_attr("generic", ir.builder(context).get_int32_attr(1))
    return str(module)
