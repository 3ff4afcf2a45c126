import pytest

import ordain

STORE = "memref.store %x, %a[{}] : memref<8xf32>"
PARALLEL = "scf.parallel (%i) = (%c0) to (%c8) step (%c1) {{\n{}\n}}"
ROWS = "affine.parallel (%i, %j) = (0, 0) to (2, 4) {{ affine.store %x, %a[%i * {} + %j] : memref<8xf32> }}"
ALIGNED = "%v = memref.assume_alignment %a, 16 : memref<8xf32>\n"
SCRATCH = "%t = memref.alloc() : memref<f32>\n"
USE = "memref.store %x, %t[] : memref<f32>\n"
FREE = "memref.dealloc %t : memref<f32>\n"
VIEW = "memref<4xf32, strided<[1], offset: 2>>"
SUBVIEW = f"%v = memref.subview %a[2] [4] [1] : memref<8xf32> to {VIEW}\n"


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (PARALLEL.format(STORE.format("%i")), None),
        (PARALLEL.format(STORE.format("%c0")), "race"),
        (PARALLEL.format("%j = arith.divui %i, %c2 : index\n" + STORE.format("%j")), "race"),
        (f"scf.forall (%i) in (2) {{ {STORE.format('%c1')} }}", "race"),
        (ROWS.format(4), None),
        (ROWS.format(3), "race"),
        (PARALLEL.format(SCRATCH + USE + FREE), None),
        (SCRATCH + PARALLEL.format(USE), "race"),
        (PARALLEL.format("%o = memref.atomic_rmw addf %x, %a[%c0] : (f32, memref<8xf32>) -> f32"), None),
        (PARALLEL.format("%u = memref.load %a[%c0] : memref<8xf32>\n" + STORE.format("%i")), "race"),
        (SCRATCH + FREE + USE, "use_after_free"),
        (STORE.format("%c8"), "out_of_bounds"),
        (f"{SUBVIEW}memref.store %x, %v[%c2] : {VIEW}", None),
        (f"{SUBVIEW}memref.store %x, %v[%c4] : {VIEW}", "out_of_bounds"),
        ("%y:2 = affine.delinearize_index %c8 into (3, 3) : index, index\n" + STORE.format("%y#0"), None),
        ("%y = affine.linearize_index [%c2, %c1] by (3, 3) : index\n" + STORE.format("%y"), None),
        ("%y = affine.linearize_index [%c2, %c2] by (3) : index\n" + STORE.format("%y"), "out_of_bounds"),
        (ALIGNED + "%y = memref.load %v[%c8] : memref<8xf32>", "out_of_bounds"),
    ],
)  # fmt: skip
def test_rules(function, body, rule):
    verdict = ordain.check(function(body))
    assert (verdict.status, [f.rule for f in verdict.findings]) == (
        ("violated", [rule]) if rule else ("proved", [])
    )


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("linalg.fill ins(%x : f32) outs(%a : memref<8xf32>)", "linalg.fill"),
        ('"my.barrier"() : () -> ()', "my.barrier"),
        ("scf.while : () -> () { %t = arith.constant true scf.condition(%t) } do { }", "scf.while"),
        ("%v = arith.constant dense<0.0> : vector<4xf32>", "vector<4xf32>"),
        ("func.call @elsewhere(%a) : (memref<8xf32>) -> ()", "@elsewhere"),
        ("func.call @f(%a, %x) : (memref<8xf32>, f32) -> ()", "recursive"),
        ("scf.for unsigned %i = %c0 to %c8 step %c1 { }", "unsignedCmp"),
        ("%t = memref.alloc() : memref<4xf32, affine_map<(i) -> (i mod 2)>>", "one address"),
        ("affine.for %i = 0 to 4 { %j = affine.apply affine_map<(i) -> (i mod 0)>(%i) }", "divisor"),
        ("memref.copy %a, %a : memref<8xf32> to memref<8xf32>", "overlap"),
        (
            "%v = memref.reinterpret_cast %a to offset: [0], sizes: [2], strides: [0] : memref<8xf32> to\n"
            "memref<2xf32, strided<[0]>>",
            "memref.reinterpret_cast",
        ),
    ],
)  # fmt: skip
def test_what_is_not_modelled_is_named(function, body, named):
    file = function(f"{body}\n{STORE.format('%c0')}", more="func.func private @elsewhere(memref<8xf32>)")
    for verdict in (ordain.check(file), ordain.legal(file, file)):
        assert verdict.status == "unknown"
        assert "line 3: " in verdict.reason and named in verdict.reason


def test_a_loop_over_its_own_memref_is_held_to_that_size(function):
    loop = "affine.for %i = 0 to %n { affine.store %x, %a[%i + 1] : memref<?xf32> }"
    file = function(f"%n = memref.dim %a, %c0 : memref<?xf32>\n{loop}", "%a: memref<?xf32>, %x: f32")
    (finding,) = ordain.check(file).findings
    assert (finding.rule, finding.params) == ("out_of_bounds", {"a_dim0": 1})
    assert ordain.check(file, defines={"a_dim0": 0})


def test_a_size_that_only_the_caller_knows_is_assumed_to_fit(function):
    loop = "affine.for %i = 0 to %n { affine.store %x, %a[%i] : memref<?xf32> }"
    file = function(loop, "%a: memref<?xf32>, %x: f32, %n: index")
    verdict = ordain.check(file)
    assert verdict and "callers are assumed to pass sizes that fit: n <= a_dim0" in verdict.assumptions
    assert ordain.check(file, defines={"n": 5, "a_dim0": 4}).findings[0].rule == "out_of_bounds"


def test_only_the_strongest_of_such_assumptions_is_listed(function):
    stores = "".join(f"affine.store %x, %a[%i + {k}] : memref<?xf32>\n" for k in range(3))
    file = function(f"affine.for %i = 0 to %n {{ {stores} }}", "%a: memref<?xf32>, %x: f32, %n: index")
    assert "callers are assumed to pass sizes that fit: n + 2 <= a_dim0" in ordain.check(file).assumptions


def test_an_allocation_starts_with_no_value(function):
    load = "%v = memref.load %t[] : memref<f32>"
    assert ordain.check(function(SCRATCH + USE + load), deny="uninitialised_read")
    (finding,) = ordain.check(function(SCRATCH + load), deny="uninitialised_read").findings
    assert finding.rule == "uninitialised_read"


def test_a_narrow_integer_wraps(function):
    index = "%k = arith.index_cast %i : index to i8\n%j = arith.index_castui %k : i8 to index"
    loop = f"scf.forall (%i) in (%n) {{\n{index}\nmemref.store %x, %a[%j] : memref<256xf32> }}"
    (finding,) = ordain.check(function(loop, "%a: memref<256xf32>, %x: f32, %n: index")).findings
    assert (finding.rule, finding.params) == ("race", {"n": 257})


def test_a_subscript_from_data_may_race(function):
    scatter = PARALLEL.format("%j = memref.load %p[%i] : memref<8xindex>\n" + STORE.format("%j"))
    verdict = ordain.check(function(scatter, "%a: memref<8xf32>, %x: f32, %p: memref<8xindex>"))
    assert verdict.status == "unknown"


def test_a_private_function_is_judged_at_its_calls(function):
    callee = (
        f"func.func private @put(%a: memref<8xf32>, %x: f32, %i: index) {{ {STORE.format('%i')} return }}"
    )
    call = "func.call @put(%a, %x, {}) : (memref<8xf32>, f32, index) -> ()"
    assert ordain.check(function(PARALLEL.format(call.format("%i")), more=callee))
    assert ordain.check(function(PARALLEL.format(call.format("%c1")), more=callee)).findings[0].rule == "race"


def test_each_function_is_checked_or_one_by_name(function, run):
    other = "func.func @g(%a: memref<8xf32>) { %x = affine.load %a[9] : memref<8xf32> return }"
    file = function(STORE.format("%c0"), more=other)
    assert [run("check", name).returncode for name in (file.parent, f"{file}::f", f"{file}::g")] == [1, 0, 1]
    missing = run("check", f"{file}::h")
    assert missing.returncode == 2 and "no function 'h'" in missing.stderr


def test_deps_and_steps_and_query(function, run):
    copy = (
        "%v = affine.load %a[%i - 1, %j + 1] : memref<9x9xf32>\naffine.store %v, %a[%i, %j] : memref<9x9xf32>"
    )
    file = function(
        f"affine.for %i = 1 to 9 {{\naffine.for %j = 0 to 8 {{\n{copy} }} }}", "%a: memref<9x9xf32>"
    )
    assert "RAW S0 -> S0 on a, distance in (i, j): (1, -1)" in run("deps", file).stdout
    assert ordain.legal(file, apply="parallel(j)")
    assert ordain.legal(file, apply="interchange(i, j)").findings[0].rule == "broken_dependence"
    assert "S0" in run("query", file, "conflict").stdout


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = memref.load %a[%c0, %c0] : memref<8xf32>", "needs 1 subscripts, not 2"),
        ("affine.for %i = 0 to 4 step 0 { }", "needs a positive step"),
        ("%y = arith.addi %x, %x : f32", "of other types"),
        ("%y = arith.constant 300 : i8", "fits i8"),
        ("%y = affine.apply affine_map<(i, j) -> (i)>(%c0)", "needs 2 operands"),
        ("%y = arith.negf %z : f32\n%z = arith.negf %x : f32", "%z is not defined here"),
        ('"scf.for"(%c0, %c1, %c1) : (index, index, index) -> ()', "needs a region"),
    ],
)
def test_bad_input(function, body, message):
    with pytest.raises(ordain.InputError, match=message) as caught:
        ordain.check(function(body))
    assert caught.value.position.line == 3
