"""Inputs with known answers: this project's loop nests, and Polly's, Clay's, Candl's and isl's files."""

import json
import re
from pathlib import Path

import islpy as isl
import pytest

import ordain
from ordain.readers.schedule import maps_of, nameless, padded
from ordain.readers.scop import Scop, ScopStatement, Touch, program_of

LOOPS = Path(__file__).parent.parent / "cases" / "loops"
EXPECTED = json.loads((LOOPS / "expected.json").read_text())


@pytest.mark.parametrize(
    ("name", "how"),
    [(name, how) for name, case in EXPECTED.items() for how in ("apply", "schedule") if how in case],
)
def test_loop_nests(name, how):
    case = EXPECTED[name]
    verdict = ordain.legal(LOOPS / name, **{how: case[how]})
    assert (verdict.status, verdict.certified) == (case["verdict"], True)
    found = [
        {"kind": f.kind, "lines": [i.line for i in f.instances], "smallest": f.params}
        for f in verdict.findings
    ]
    assert found == case["findings"]


@pytest.mark.parametrize("folder", ["jscop", "openscop"])
def test_pairs(outside_cases, folder):
    root = outside_cases / folder
    for name, case in json.loads((root / "expected.json").read_text()).items():
        if case.get("why") == "malformed":
            with pytest.raises(ordain.InputError):
                ordain.legal(root / case["before"], root / name)
            continue
        verdict = ordain.legal(root / case["before"], root / name, certify=False)
        if case["verdict"] == "not-proved":
            assert not verdict and "more than the order changes" in verdict.reason, name
        else:
            assert verdict.status == case["verdict"], name
        if "kinds" in case:
            assert sorted({finding.kind for finding in verdict.findings}) == case["kinds"], name


def entries(path):
    """The top-level keys of one of isl's test files."""
    text = re.sub(r"(?m)^#.*\n", "", path.read_text())
    return {
        key: value.strip('" \n') if value[0] != "\n" else value
        for key, value in re.findall(r"(?ms)^(\w+):(.*?)(?=^\w|\Z)", text)
    }


def program_from(order, accesses, domain):
    """A program with some (mode, is it certain, relation), and the tuple that each statement stands for."""
    times = maps_of(order.intersect_domain(domain))
    length, statements = max(part.dim(isl.dim_type.out) for part in times), []
    for k, part in enumerate(times):
        touches = tuple(
            Touch(mode, cells.get_tuple_name(isl.dim_type.out), nameless(cells), certain)
            for mode, certain, relation in accesses
            for cells in maps_of(relation.intersect_domain(part.domain()))
        )
        time = padded(nameless(part), length)
        variables = tuple(f"i{n}" for n in range(time.dim(isl.dim_type.in_)))
        statements.append(ScopStatement(f"T{k}", k, variables, time.domain(), time, touches))
    scop = Scop("flow", "", (), isl.Set("{ : }"), tuple(statements))
    return program_of(scop), {f"T{k}": part.domain().get_space() for k, part in enumerate(times)}


def test_value_based_dependences_are_those_of_isl(outside_cases):
    files = sorted((outside_cases / "isl" / "flow").glob("*.ai"))
    assert files
    for path in files:
        given, answer = entries(path), entries(path.with_suffix(".flow"))
        sink, must, may, kill = (
            isl.UnionMap(given.get(k, "{ }")) for k in ("sink", "must_source", "may_source", "kill")
        )
        tree = "schedule" in given and isl.Schedule(re.sub(r"(?m)^  ", "", given["schedule"]).strip())
        order = tree.get_map() if tree else isl.UnionMap(given["schedule_map"])
        accesses = [("read", True, sink), ("write", True, must.union(kill)), ("write", False, may)]
        program, spaces = program_from(order, accesses, sink.union(must).union(may).union(kill).domain())
        flows = [d for d in ordain.deps(program).value if d.kind == "RAW"]
        for key, bound, sources in (
            ("must_dependence", "certain", must),
            ("may_dependence", "relation", must.union(may)),
        ):
            found = isl.UnionMap("{ }")
            for d in flows:
                back = [spaces[name].map_from_set() for name in (d.source, d.target)]
                first, second = (nameless_to(isl.Map.identity(space)) for space in back)
                found = found.union(
                    nameless(isl.Map(getattr(d, bound))).apply_domain(first).apply_range(second)
                )
            # To isl a kill is a write that nothing depends on.
            assert (
                found.intersect_domain(sources.domain()) == isl.UnionMap(answer[key]).range_factor_domain()
            ), path.name


def nameless_to(identity):
    return identity.flatten_domain().reset_tuple_id(isl.dim_type.in_)


def test_trees_from_isl_s_scheduler_keep_their_validity_constraints(outside_cases, tmp_path):
    """Each constraint becomes a cell that its first instance writes and its second reads."""
    files = sorted((outside_cases / "isl" / "schedule").glob("*.st"))
    assert files
    for path in files:
        tree = isl.Schedule(path.read_text())
        order, domain = tree.get_map(), tree.get_domain()
        validity = isl.ScheduleConstraints(path.with_suffix(".sc").read_text()).get_validity()
        statements = []
        for part in (domain.get_set_list().get_at(k) for k in range(domain.n_set())):
            name = part.get_tuple_name()
            own = part.identity().set_tuple_name(isl.dim_type.out, f"{name}_out")
            needs = [
                m.set_tuple_name(isl.dim_type.out, m.get_tuple_name(isl.dim_type.out) + "_out")
                for m in maps_of(validity.reverse().intersect_domain(part))
            ]
            accesses = [{"kind": "write", "relation": str(own)}] + [
                {"kind": "read", "relation": str(m)} for m in needs
            ]
            time = str(order.intersect_domain(part))
            statements.append({"name": name, "domain": str(part), "schedule": time, "accesses": accesses})
        context = str(isl.Set.universe(domain.get_space()))
        (tmp_path / "p.jscop").write_text(json.dumps({"context": context, "statements": statements}))
        verdict = ordain.legal(tmp_path / "p.jscop", schedule=path, certify=False)
        assert verdict, (path.name, verdict.reason)
