import re
import subprocess
from pathlib import Path

import pytest

from ordain.model.errors import InputError, Position
from ordain.readers.mlir.syntax.forms import parse
from ordain.readers.mlir.syntax.tree import AffineMap, IntegerSet, Real, Verbatim

FORMS = Path(__file__).parent.parent / "cases" / "mlir" / "forms.mlir"

FOREIGN = """
#blocked = #gpu.blocked<{size = [1, 4], order = [1, 0]}>
"builtin.module"() ({
  "k.func"() <{sym_name = "copy", arg_attrs = [{k.multiple = 16 : i32}]}> ({
  ^bb0(%p: !k.ptr<f32> loc("p"(#loc))):
    %x:2 = "k.split"(%p) <{sizes = array<i32: 1, 0>}> : (!k.ptr<f32>) ->
      (tensor<4xf32, #blocked>, i1) loc(#loc2)
    "k.if"(%x#1) ({
      %y = "k.make"() {scale = 2.5e-01 : f32} : () -> i32
    }, {
      %y = "k.make"() : () -> i64
    }) : (i1) -> ()
  }) : () -> ()
}) : () -> ()
#loc = loc("kernel.py":3:0)
#loc1 = loc("kernel.py":7:11)
#loc2 = loc(callsite("x"(#loc1) at #loc))
"""


def outline(module):
    """Each operation, with its operands by number. A map's operands may repeat and come in any order."""
    numbers, rows = {}, []
    for op in module.walk():
        for value in (*op.results, *(v for region in op.regions for b in region for v in b.arguments)):
            numbers[value] = len(numbers)
        operands = [numbers[value] for value in op.operands]
        plain = {k: v for k, v in op.attributes.items() if not isinstance(v, AffineMap | IntegerSet)}
        plain = {k: v for k, v in plain.items() if not (isinstance(v, Verbatim) and v.body == "none")}
        for name in ("arg_attrs", "res_attrs", "operandSegmentSizes", "reductions", "kind"):
            plain.pop(name, None)
        operands = set(operands) if op.name.startswith("affine") else operands
        rows.append((op.name, operands, [v.type for v in op.results], plain, len(op.regions)))
    return rows


@pytest.mark.parametrize(
    "flags",
    ["--mlir-print-op-generic", "--mlir-print-debuginfo", "--mlir-print-local-scope --mlir-print-debuginfo"],
)
def test_every_way_of_printing_gives_one_tree(tool, flags):
    def printed(*options):
        text = subprocess.check_output([tool("mlir-opt-19"), FORMS, *options], encoding="utf-8")
        return outline(parse(text, "forms.mlir"))

    assert printed(*flags.split()) == printed()


def test_the_generic_form_of_any_dialect_is_read():
    _, _, function, split, branch, first, second = parse(FOREIGN, "k.ttir").walk()
    assert function.attributes == {"sym_name": "copy", "arg_attrs": [{"k.multiple": 16}]}
    assert split.operands == function.regions[0][0].arguments and split.attributes == {"sizes": [1, 0]}
    assert [value.type for value in split.results] == ["tensor<4xf32, #blocked>", "i1"]
    assert (split.position.line, split.location) == (6, Position("kernel.py", 7, 11))
    assert branch.operands == split.results[1:]
    assert first.attributes == {"scale": Real(0.25)} and second.results[0].type == "i64"


def test_a_custom_form_that_is_not_known_is_marked():
    text = "func.func @f(%a: f32) {\n  %v:2 = my.op %a {\n a.b } :\n  f32\n  return\n}"
    ops = list(parse(text, "f.mlir").walk())[2:]
    assert [(op.name, op.understood, len(op.results)) for op in ops] == [
        ("my.op", False, 2),
        ("func.return", True, 0),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%b = arith.addf %a, %c : f32", "%c is not defined"),
        ("%a = arith.negf %a : f32", "%a is defined twice"),
        ("%b = arith.negf %a : f64", "%a has type f32, not f64"),
        ("%b:2 = arith.negf %a : f32", "has 1 results, not 2"),
        ("%b = affine.apply #map()", "#map is not defined"),
        ("%b = affine.apply affine_map<() -> (d0)>()", "d0 is neither a dimension nor a symbol"),
        ("affine.for %i = 0 until 4 {}", "'until' where 'to' should be"),
        ("%b = arith.constant " + "[" * 500, "nests more than"),
    ],
)
def test_an_error_has_its_line(line, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        parse(f"func.func @f(%a: f32) {{\n{line}\nreturn }}", "f.mlir")
    assert caught.value.position.line == 2


def test_a_file_that_is_cut_short_is_an_error():
    text = FORMS.read_text(encoding="utf-8").rstrip()
    for end in range(text.index("{") + 1, len(text), 37):
        with pytest.raises(InputError):
            parse(text[:end], "forms.mlir")
