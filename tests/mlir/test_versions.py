import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import ordain
from oracles import mlir_passes

FOLDER = Path(__file__).parent.parent / "cases" / "mlir"
EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
ARGUMENTS = "%a: memref<?xf32>, %b: memref<?xf32>, %x: f32, %k: i32"
SIZE = "%n = memref.dim %a, %c0 : memref<?xf32>\n"
LOAD = "%v = memref.load %a[%i] : memref<?xf32>\n"


def store(value):
    return f"memref.store {value}, %b[%i] : memref<?xf32>\n"


def each(body, head="scf.for %i = %c0 to %n step %c1"):
    return f"{SIZE}{head} {{\n{LOAD}{body}}}"


def computing(text):
    return each(f"{text}\n{store('%w')}")


def guarded(predicate, then, otherwise=""):
    return each(f"%t = arith.cmpf {predicate}, %v, %x : f32\nscf.if %t {{ {then} }} else {{ {otherwise} }}")


def chosen(first, second):
    sides = f"{{ scf.yield {first} : f32 }} else {{ scf.yield {second} : f32 }}"
    return computing(f"%t = arith.cmpf olt, %v, %x : f32\n%w = scf.if %t -> f32 {sides}")


def total(op, type="f32", parallel=False):
    first = "%x" if type == "f32" else "%k"
    part = f"{LOAD}%p = arith.bitcast %v : f32 to {type}\n"
    fold = f"%w = arith.{op} %s, %q : {type}\n"
    if parallel:
        region = f"^bb0(%s: {type}, %q: {type}): {fold} scf.reduce.return %w : {type}"
        body = f"scf.reduce(%p : {type}) {{ {region} }}"
        loop = f"scf.parallel (%i) = (%c0) to (%n) step (%c1) init ({first})"
    else:
        body = f"{fold.replace('%q', '%p')} scf.yield %w : {type}"
        loop = f"scf.for %i = %c0 to %n step %c1 iter_args(%s = {first})"
    return f"{SIZE}%r = {loop} -> {type} {{\n{part}{body} }}\nreturn %r : {type}"


COPY, SUM = each(store("%v")), computing("%w = arith.addf %v, %x : f32")
SELECT = computing("%t = arith.cmpf olt, %v, %x : f32\n%w = arith.select %t, %x, %v : f32")
THROUGH = "%t = memref.alloca() : memref<f32>\nmemref.store %v, %t[] : memref<f32>\n"
FORALL = "scf.forall (%i) in (%n)"


@pytest.fixture
def compared(function):
    def verdict(old, new, results="", **options):
        files = [
            function(body, ARGUMENTS, results, name) for body, name in ((old, "old.mlir"), (new, "new.mlir"))
        ]
        return ordain.legal(*files, **options)

    return verdict


@pytest.mark.parametrize("name", EXPECTED)
def test_known_answer(name):
    verdict = ordain.legal(*(FOLDER / file for file in EXPECTED[name]["run"][1:]))
    assert (verdict.status, verdict.certified) == (EXPECTED[name]["verdict"], True)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (SUM, computing("%w = arith.addf %x, %v : f32"), "proved"),
        (SUM, computing("%w = arith.subf %v, %x : f32"), "violated"),
        (SUM, computing("%w = arith.addf %v, %x fastmath<fast> : f32"), "unknown"),
        (COPY, computing(THROUGH + "%w = memref.load %t[] : memref<f32>"), "proved"),
        (COPY, computing("%h = arith.truncf %v : f32 to f16\n%w = arith.extf %h : f16 to f32"), "violated"),
        (COPY, each(store("%v"), FORALL), "proved"),
        (COPY, each(store("%v"), "scf.for %i = %c1 to %n step %c1"), "violated"),
        (SELECT, chosen("%x", "%v"), "proved"),
        (SELECT, chosen("%v", "%x"), "violated"),
        (guarded("olt", store("%x")), guarded("olt", store("%x")).replace("%i", "%j"), "proved"),
        (guarded("olt", store("%x")), guarded("ogt", store("%x")), "violated"),
        (guarded("olt", store("%x")), guarded("olt", "", store("%x")), "violated"),
        (SELECT, guarded("olt", store("%x"), store("%v")), "proved"),
        (SELECT, guarded("olt", store("%v"), store("%x")), "violated"),
    ],
)
def test_rewrites(compared, old, new, status):
    assert compared(old, new).status == status


def test_a_new_version_may_ask_no_more_of_its_callers(compared):
    new = COPY.replace("memref.dim %a", "memref.dim %b")
    assert "out_of_bounds" in [finding.rule for finding in compared(COPY, new).findings]


def test_a_new_version_may_not_race(compared):
    old = each("memref.store %v, %b[%c0] : memref<?xf32>")
    new = old.replace("scf.for %i = %c0 to %n step %c1", FORALL)
    assert [finding.rule for finding in compared(old, new).findings] == ["race"]


def test_a_parallel_reduction_may_take_any_order(compared):
    old, new = total("addf"), total("addf", parallel=True)
    assert "--reductions" in compared(old, new, "f32").reason
    assert compared(old, new, "f32", reductions=True)
    assert compared(total("addi", "i32"), total("addi", "i32", True), "i32")
    assert "its order" in compared(total("subi", "i32"), total("subi", "i32", True), "i32").reason


def test_a_returned_memref_is_a_result(compared):
    def filled(value):
        made = "%m = memref.alloc() : memref<f32>\n%y = arith.negf %x : f32\n"
        return f"{made}memref.store {value}, %m[] : memref<f32>\nreturn %m : memref<f32>"

    assert compared(filled("%x"), filled("%x"), "memref<f32>")
    assert compared(filled("%x"), filled("%y"), "memref<f32>").status == "violated"
    assert not compared("return %a : memref<?xf32>", "return %b : memref<?xf32>", "memref<?xf32>")


def test_constants_and_signatures_must_agree(function):
    def version(name, contents, arguments="%a: memref<2xi32>"):
        body = (
            "%g = memref.get_global @g : memref<2xi32>\nmemref.copy %g, %a : memref<2xi32> to memref<2xi32>"
        )
        table = f'memref.global "private" constant @g : memref<2xi32> = dense<{contents}>'
        return function(body, arguments, name=f"{name}.mlir", more=table)

    old = version("old", "[1, 1]")
    assert ordain.legal(old, version("same", "1"))
    assert "contents of @g differ" in ordain.legal(old, version("other", "[1, 2]")).reason
    assert (
        "type of @f differs" in ordain.legal(old, version("wider", "1", "%a: memref<2xi32>, %k: i8")).reason
    )


def test_globals_must_start_alike(function):
    def version(name, contents, blob="", kind="constant"):
        body = "%g = memref.get_global @g : memref<1xi8>\nmemref.copy %g, %a : memref<1xi8> to memref<1xi8>"
        more = f'memref.global "private" {kind} @g : memref<1xi8> = {contents}\n'
        more += f"{{-# dialect_resources: {{ builtin: {{ {blob} }} }} #-}}" * bool(blob)
        return function(body, "%a: memref<1xi8>", name=f"{name}.mlir", more=more)

    one, two = (version(f"v{k}", f"dense<{k}>", kind="") for k in (1, 2))
    assert "contents of @g differ" in ordain.legal(one, two).reason
    one, two = (version(f"r{k}", "dense_resource<w>", f'w: "0x010000000{k}"') for k in (1, 2))
    assert "contents of @g differ" in ordain.legal(one, two).reason
    assert ordain.legal(one, version("renamed", "dense_resource<v>", 'v: "0x0100000001"'))
    elided = version("elided", "dense_resource<__elided__>")
    assert "the files leave out" in " ".join(ordain.legal(elided, elided).assumptions)


def test_every_function_is_compared(function):
    def version(name, body):
        return function(COPY, ARGUMENTS, name=f"{name}.mlir", more=body)

    other = "func.func @g(%a: memref<f32>, %x: f32) { affine.store %x, %a[] : memref<f32> return }"
    old, idle = version("old", other), version("idle", "func.func @g(%a: memref<f32>, %x: f32) { return }")
    assert ordain.legal(old, old) and ordain.legal(f"{old}::f", f"{idle}::f")
    assert ordain.legal(old, idle).status == "violated"
    assert "no function @g" in ordain.legal(old, version("less", "")).reason


def test_another_language_is_refused(function):
    with pytest.raises(ordain.InputError, match="only be compared with another"):
        ordain.legal(function(""), EXAMPLES / "c" / "matmul.c")


def test_the_miscompile_in_the_manual_is_real(toolchain, tmp_path):
    old, new = (EXAMPLES / "mlir" / f"{name}.mlir" for name in ("doubled", "doubled_fused"))
    types, call = ["memref<8xf32>", "memref<4xf32>"], [np.ones(8, np.float32), np.zeros(4, np.float32)]
    runs = [toolchain.run(file.read_text(encoding="utf-8"), types, [], [call]) for file in (old, new)]
    assert [y[0] for ((_, y),) in runs] == [2, 4]
    (older := tmp_path / "older.mlir").write_text(
        toolchain.optimised(old.read_text(), "--affine-loop-fusion")
    )
    assert "unset alloc[0]" in ordain.legal(old, older).findings[0].message


@pytest.mark.parametrize(("mutated", "status"), [(False, "proved"), (True, "violated")])
def test_runs_bear_out_the_verdicts_on_passes(toolchain, tmp_path, mutated, status):
    outcomes = (mlir_passes.outcome(toolchain, seed, tmp_path, mutated)[1] for seed in range(12))
    assert Counter(outcome.partition(",")[0] for outcome in outcomes)[status] >= 8
