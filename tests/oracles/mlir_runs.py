"""Runs an MLIR function for real: mlir-opt lowers it, and MLIR's runner compiles and calls it."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

DTYPES = {
    "f32": np.float32, "f64": np.float64, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64,
    "index": np.int64,
}  # fmt: skip
LOWERING = """--affine-expand-index-ops --expand-strided-metadata --lower-affine --convert-scf-to-cf
    --arith-expand --convert-math-to-llvm --finalize-memref-to-llvm --convert-func-to-llvm
    --convert-arith-to-llvm --convert-index-to-llvm --convert-cf-to-llvm --reconcile-unrealized-casts"""


def element(type):
    return re.fullmatch(r"(?:memref<(?:[\d?]+x)*)?(\w+)>?", type)[1]


def _driver(inputs, results, calls):
    """Reads each argument from standard input, calls @f, and writes the arguments and the results."""
    lines = ["%in = arith.constant 0 : i32", "%out = arith.constant 1 : i32"]

    def transfer(function, stream, name, type, size):
        at, bytes = f"{name}_at_{stream}", f"{name}_size_{stream}"
        lines.append(f"{at} = memref.extract_aligned_pointer_as_index {name} : {type} -> index")
        lines.append(f"{bytes} = arith.constant {size} : index")
        lines.append(f"call @{function}(%{stream}, {at}, {bytes}) : (i32, index, index) -> ()")

    for number, call in enumerate(calls):
        cells = []
        for k, type in enumerate([*inputs, *results]):
            data = call[k] if k < len(call) else np.zeros((), DTYPES[type])
            shape = "".join(f"{n}x" for n in data.shape)
            cells.append(cell := (f"%m{number}_{k}", f"memref<{shape}{element(type)}>", data.nbytes))
            lines.append(f"{cell[0]} = memref.alloc() : {cell[1]}")
        for (name, own, size), type in zip(cells, inputs):
            transfer("read", "in", name, own, size)
            how = f"cast {name} : {own} to {type}" if "<" in type else f"load {name}[] : {own}"
            lines.append(f"{name}_value = memref.{how}")
        operands = ", ".join(f"{name}_value" for name, _, _ in cells[: len(inputs)])
        signature = f"({', '.join(inputs)}) -> ({', '.join(results)})"
        lines.append(f"%r{number}:{len(results)} = " * bool(results) + f"call @f({operands}) : {signature}")
        for k, (name, own, _) in enumerate(cells[len(inputs) :]):
            lines.append(f"memref.store %r{number}#{k}, {name}[] : {own}")
        for cell in cells:
            transfer("write", "out", *cell)
    declarations = "".join(f"func.func private @{name}(i32, index, index)\n" for name in ("read", "write"))
    return declarations + "func.func @main() {\n" + "\n".join(lines) + "\nreturn\n}\n"


class Toolchain:
    def __init__(self, mlir_opt):
        self.opt = Path(mlir_opt).resolve()
        (self._runner,) = self.opt.parent.glob("mlir-*runner")
        self._library = min(self.opt.parent.parent.glob("lib/libmlir_c_runner_utils.so*"))

    def optimised(self, text, *flags):
        options = {"capture_output": True, "text": True, "check": True, "timeout": 60}
        return subprocess.run([self.opt, *flags], input=text, **options).stdout

    def run(self, text, inputs, results, calls, checked=False):
        """For each call, its arguments afterwards and its results. With `checked`, None if one overruns."""
        head, module, rest = text.partition("module {\n")
        whole = head + module + _driver(inputs, results, calls) + rest
        checks = ["--generate-runtime-verification"] * checked
        lowered = self.optimised(whole, "--lower-affine", *checks, *LOWERING.split())
        with tempfile.TemporaryDirectory() as folder:
            source, data = Path(folder, "f.mlir"), Path(folder, "data")
            source.write_text(lowered, encoding="utf-8")
            data.write_bytes(b"".join(value.tobytes() for call in calls for value in call))
            command = [self._runner, source, "--entry-point-result=void", f"--shared-libs={self._library}"]
            with data.open("rb") as stdin:
                done = subprocess.run(command, stdin=stdin, capture_output=True, timeout=60)
        if checked and done.returncode == -6:  # a failed check aborts
            return None
        assert done.returncode == 0, done.stderr.decode()
        outputs, at = [], 0
        for call in calls:
            outputs.append([])
            for like in (*call, *(np.zeros((), DTYPES[type]) for type in results)):
                outputs[-1].append(np.frombuffer(done.stdout, like.dtype, like.size, at).reshape(like.shape))
                at += like.nbytes
        return outputs
