"""Two actors, built in the model: each engine must see past the order of the text."""

from array import array
from dataclasses import replace

import pytest

import ordain
from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import check_model
from ordain.model import terms
from ordain.model.program import Access, Array, Loop, Place, Program, Statement
from ordain.model.terms import Var

N, K = Var("N"), Var("k")
(X,), (Y,) = terms.xs(1), terms.ys(1)


def program(matching):
    """The reader of x[k] stands first in the text, and the writer after it."""

    def step(position, name, actor, *accesses):
        loop, domain = Loop("k", 1, line=position // 2), terms.conj(terms.le(0, K), terms.lt(K, N))
        time = (position // 2, K, position % 2)
        return Statement(name, position + 1, (loop,), domain, time, accesses, actor=Place(actor, ()))

    statements = (
        step(0, "receive", "consumer"),
        step(1, "read", "consumer", Access.at("read", "x", (K,))),
        step(2, "write", "producer", Access.at("write", "x", (K,))),
        step(3, "send", "producer"),
    )
    arrays = (Array("x", (N,)), *(Array(name, (), kind="actor") for name in ("consumer", "producer")))
    return Program("p", ("N",), terms.le(1, N), arrays, statements, matching=matching)


def trace(matching):
    built = ordain.Trace()
    for name, stream, uses in [
        ("receive", "c", ""),
        ("read", "c", "reads"),
        ("write", "p", "writes"),
        ("send", "p", ""),
    ]:
        built.add({"kind": "op", "name": name, "stream": stream, **({uses: ["x"]} if uses else {})})
    return replace(built._data, hosts=array("i", [0, 1, 2]), matching=matching)


def checked(model):
    return check_model(model, RuleOptions(), certify=True)


@pytest.mark.parametrize("model", [program({(3, 0): terms.eq(X, Y)}), trace([(3, 0)])])
def test_a_wait_that_points_backwards_in_the_text_orders_the_pair(model):
    verdict = checked(model)
    assert (verdict.status, verdict.certified) == ("proved", True)


@pytest.mark.parametrize("model", [program({}), program({(3, 0): terms.eq(terms.add(X, 1), Y)}), trace([])])
def test_without_it_they_race_whatever_the_text_says(model):
    verdict = checked(model)
    (finding,) = verdict.findings
    assert verdict.certified and [instance.stage for instance in finding.instances] == ["read", "write"]
    order = [step.stage for step in finding.interleaving]
    assert order.index("write") < order.index("read")


def test_z3_finds_the_race_between_actors_on_its_own(monkeypatch):
    monkeypatch.setattr("ordain.analyses.judge.outcomes", lambda *_: ())
    assert "ENGINES DISAGREE" in checked(program({})).reason
