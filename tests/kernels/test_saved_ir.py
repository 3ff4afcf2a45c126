"""`check` on IR in generic form, which needs no Triton."""

from pathlib import Path

import pytest

import ordain

EXAMPLE = Path(__file__).parents[2] / "examples/kernels/barrier_ring_release_faulty.ttgir"
RING, TILE = "!ttg.memdesc<2x8xf32, #ttg.s, mutable>", "!ttg.memdesc<8xf32, #ttg.s, mutable>"
BARRIER = "!ttg.memdesc<1xi64, #ttg.s, mutable>"
HEAD = f"""
%c0 = "arith.constant"() <{{value = 0 : i32}}> : () -> i32
%c1 = "arith.constant"() <{{value = 1 : i32}}> : () -> i32
%c2 = "arith.constant"() <{{value = 2 : i32}}> : () -> i32
%ring = "ttg.local_alloc"() : () -> {RING}
%tile = "ttg.memdesc_index"(%ring, %c0) : ({RING}, i32) -> {TILE}
%bar = "ttg.local_alloc"() : () -> {BARRIER}
"""
COPY = f'"ttg.async_copy_global_to_local"(%p, %tile) : (!tt.ptr<i32>, {TILE}) -> !ttg.async.token\n'
READ = f'"ttg.local_load"(%tile) : ({TILE}) -> tensor<8xf32>\n'
DRAIN = '"ttg.async_commit_group"() : () -> ()\n"ttg.async_wait"() <{num = 0 : i32}> : () -> ()\n'
INIT = f'"ttng.init_barrier"(%bar) <{{count = 1 : i32}}> : ({BARRIER}) -> ()\n'
ARRIVE = f'"ttng.arrive_barrier"(%bar) <{{count = 1 : i32}}> : ({BARRIER}) -> ()\n'
LOAD = '%x = "tt.load"(%p) : (!tt.ptr<i32>) -> i32\n'


def wait(phase="%c0"):
    return f'"ttng.wait_barrier"(%bar, {phase}) : ({BARRIER}, i32) -> ()\n'


def when(left, predicate, right, body, name="%if"):
    number = ("eq", "ne", "slt", "sle", "sgt", "sge").index(predicate)
    return f"""{name} = "arith.cmpi"({left}, {right}) <{{predicate = {number} : i64}}> : (i32, i32) -> i1
    "scf.if"({name}) ({{ {body} "scf.yield"() : () -> () }}, {{ }}) : (i1) -> ()\n"""


def loop(body):
    region = f'^bb0(%i: i32): {body} "scf.yield"() : () -> ()'
    return f'"scf.for"(%c0, %n, %c1) ({{ {region} }}) : (i32, i32, i32) -> ()\n'


def arith(name, a, b, result="%v"):
    return f'{result} = "arith.{name}"({a}, {b}) : (i32, i32) -> i32\n'


@pytest.fixture
def check(tmp_path):
    def run(body, head=HEAD, marks="", ctas=1, **options):
        (file := tmp_path / "k.ttgir").write_text(f"""
        "builtin.module"() ({{ "tt.func"() <{{sym_name = "k", arg_attrs = [{{}}, {{{marks}}}]}}> ({{
        ^bb0(%p: !tt.ptr<i32>, %n: i32): {head} {body} "tt.return"() : () -> () }}) : () -> ()
        }}) {{"ttg.num-ctas" = {ctas} : i32, "ttg.num-warps" = 4 : i32}} : () -> ()""")
        return ordain.check(file, **options)

    return run


def found(verdict):
    return [(finding.rule, dict(finding.params)) for finding in verdict.findings]


def test_the_example_fails_from_its_fourth_step():
    assert found(ordain.check(EXAMPLE)) == [("race", {"steps": 4})]
    assert found(ordain.check(EXAMPLE, defines={"steps": 9})) == [("race", {"steps": 9})]
    assert ordain.check(EXAMPLE, defines={"steps": 3}) and ordain.check(EXAMPLE, allow="race")


def test_a_plain_kernel_is_proved_with_no_program(check):
    verdict = check(LOAD, head="")
    assert verdict and verdict.subject is None and "grid" in verdict.assumptions[-1]


@pytest.mark.parametrize(
    ("body", "findings"),
    [
        (COPY + DRAIN + READ, []),
        (COPY + READ, [("race", {})]),
        (COPY + when("%n", "sge", "%c0", DRAIN) + READ, [("race", {"n": -1})]),
        (INIT + loop(ARRIVE) + wait(), [("deadlock", {"n": 0})]),
        (loop(INIT + ARRIVE + wait()), []),
        (when("%n", "sgt", "%c1", wait()), [("uninitialised_read", {"n": 2})]),
        (f'"ttg.local_dealloc"(%ring) : ({RING}) -> ()\n' + READ, [("use_after_free", {})]),
        (
            loop(
                f'%s = "ttg.memdesc_index"(%ring, %i) : ({RING}, i32) -> {TILE}\n'
                + READ.replace("%tile", "%s")
            ),
            [("out_of_bounds", {"n": 3})],
        ),
        # No square is 2, though the parameter that stands for it may be.
        (arith("muli", "%n", "%n") + when("%v", "eq", "%c2", COPY + READ), []),
        (arith("muli", "%n", "%n") + when("%v", "sgt", "%c2", COPY + READ), [("race", {"n": 2})]),
        # The first branch's loop has a length of its own, which is not 0 where the second fails.
        (
            arith("maxsi", "%n", "%c2", "%m")
            + when("%n", "slt", "%c0", loop(COPY + DRAIN).replace("%n", "%m"), "%low")
            + loop(COPY),
            [("race", {"n": 2})],
        ),
        # Half of n is more than n only where the loop has no turn.
        (arith("divsi", "%n", "%c2") + loop(when("%v", "sgt", "%n", COPY + READ)), []),
        # A remainder has the sign of its dividend.
        (arith("remsi", "%n", "%c2") + when("%v", "slt", "%c0", COPY + READ), [("race", {"n": -1})]),
        (loop(LOAD + when("%x", "eq", "%c0", COPY + DRAIN + READ)), []),
    ],
)
def test_small_kernels(check, body, findings):
    verdict = check(body)
    assert (found(verdict), verdict.reason) == (findings, None)


def test_a_witness_is_as_divisible_as_its_argument(check):
    assert found(check(loop(COPY), marks="tt.divisibility = 16 : i32")) == [("race", {"n": 16})]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('"ttng.cluster_barrier"() : () -> ()', "line 10: ttng.cluster_barrier is not modelled"),
        ('"tt.elementwise_inline_asm"() <{pure = false}> : () -> ()', "inline_asm is not modelled"),
        (f'"tt.print"(%tile) : ({TILE}) -> ()', "tt.print is not modelled"),
        (f'"ttg.memdesc_reinterpret"(%tile) : ({TILE}) -> {TILE}', "memdesc_reinterpret is not modelled"),
        (f'"scf.while"() ({{ {COPY} }}) : () -> ()', "scf.while around operations on shared memory"),
        (INIT + ARRIVE.replace("i32}", "i32, multicastCTA = 1 : i32}"), "across a cluster"),
        (INIT + when("%n", "sgt", "%c0", wait("%n")), "may get a phase other than 0 or 1"),
        (when("%n", "eq", "%c0", INIT) + ARRIVE, "lifetime depends on a branch"),
        (INIT + loop(ARRIVE + wait() + INIT), "an earlier turn"),
        (INIT + loop(LOAD + when("%x", "eq", "%c0", ARRIVE + wait())), "depends on data"),
        (LOAD + COPY + when("%x", "eq", "%c0", DRAIN) + READ, "depend on data"),
        (loop(LOAD + COPY + when("%x", "eq", "%c0", DRAIN) + READ + DRAIN), "depends on data"),
    ],
)
def test_what_is_not_modelled_is_named(check, body, reason):
    verdict = check(body)
    assert verdict.status == "unknown" and reason in verdict.reason


def test_what_a_kernel_assumes_is_listed(check):
    claim = '%b = "arith.cmpi"(%n, %c2) <{predicate = 2 : i64}> : (i32, i32) -> i1\n'
    verdict = check(claim + '"llvm.intr.assume"(%b) : (i1) -> ()\n' + loop(COPY))
    assert verdict and "line 11: its assume holds" in verdict.assumptions


@pytest.mark.parametrize(
    ("less", "status"),
    [("%n, %c2", "unknown"), ("%i, %c1", "unknown"), ("%c1, %n", "violated"), ("%i, %c2", "violated")],
)
def test_a_witness_meets_what_a_loop_assumes(check, less, status):
    claim = f'%b = "arith.cmpi"({less}) <{{predicate = 2 : i64}}> : (i32, i32) -> i1\n'
    assert check(loop(claim + '"llvm.intr.assume"(%b) : (i1) -> ()\n' + COPY)).status == status


def test_a_cluster_is_not_modelled(check):
    assert "cluster" in check("", ctas=2).reason


def test_a_fault_that_is_allowed_leaves_the_rest_unknown(check):
    assert check(wait(), allow="uninitialised_read").status == "unknown"


@pytest.mark.parametrize(
    ("body", "defines", "message"),
    [
        ("", {"m": 1}, "has no integer argument 'm'"),
        (COPY, {"n": 2**31}, "does not fit an i32"),
        ("", {"n": "many"}, "takes an integer"),
        ('"ttg.async_wait"() : () -> ()', {}, r"k.ttgir:10:\d+: ttg.async_wait needs a valid attribute num"),
        ('"ttng.wait_barrier"(%c0) : (i32) -> ()', {}, "needs an i32 as its second operand"),
        ("%v = ", {}, r"k.ttgir:10:\d+: "),
    ],
)
def test_bad_input(check, body, defines, message):
    with pytest.raises(ordain.InputError, match=message):
        check(body, defines=defines)


@pytest.mark.parametrize(("flipped", "status"), [("%c0", "proved"), ("%c1", "violated")])
def test_slots_and_phases_as_the_compiler_writes_them_for_sm90(check, flipped, status):
    slot = arith("divui", "%i", "%c2", "%q") + arith("muli", "%q", "%c2", "%m") + arith("subi", "%i", "%m")
    phase = """%bit = "arith.trunci"(%w) : (i32) -> i1
    %phase = "arith.extsi"(%bit) : (i1) -> i32\n"""
    body = slot + arith("addi", "%v", flipped, "%w") + phase + ARRIVE + wait("%phase")
    assert check(INIT + loop(body)).status == status
