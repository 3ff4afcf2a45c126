"""Proofs as commented SMT-LIB files that any solver can check."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ordain.algebra.expr import Expr
from ordain.algebra.rules import RuleSet
from ordain.engines.smt.fitting import Route
from ordain.engines.smt.prover import Proof
from ordain.engines.symbolic.findings import Claim, subject_of
from ordain.model import terms
from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, write_text

_MAX_COMMENT = 400
_MAX_STEM = 80
_FAMILIES = {"q": "a quotient", "r": "a remainder", "c": "a choice"}


def write_proofs(folder: PathLike, proofs: Mapping[Claim, Proof], rules: RuleSet) -> None:
    """One file for each claim. Its name ends in a digest, so several programs can share a folder."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make this folder: {error.strerror}", Position(os.fspath(folder))) from None
    names = {readings[0]: name for name, readings in reversed(list(rules.names.items()))}
    for claim, proof in proofs.items():
        text = "".join(f"{line}\n" for line in _lines(claim, proof, names))
        words = (claim.rule.name, claim.rule.kind, claim.source.name, claim.target.name)
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", "-".join(filter(None, words)))[:_MAX_STEM]
        write_text(Path(folder, f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:10]}.smt2"), text)


def _lines(claim: Claim, proof: Proof, names: Mapping[Expr, str]) -> Iterator[str]:
    script, rule = proof.script, claim.rule
    context, existing, fault = script.assertions
    yield _comment(f"Ordain's claim: for all sizes there is no {subject_of(claim)}.")
    yield _comment(
        f"Rule: {rule.name}{f', kind {rule.kind}' if rule.kind else ''}, at line {rule.position.line}"
    )
    yield _comment("The last assertion denies the claim, so the answer must be unsat.")
    yield from (_comment(_route(route, names)) for route in proof.routes)
    yield "(set-info :smt-lib-version 2.6)"
    yield f"(set-logic {script.logic})"
    meanings = {symbol: name for name, symbol in script.symbols.items() if "." not in name}
    for space, coordinates in ((claim.source, terms.xs), (claim.target, terms.ys)):
        for var, dim in zip(coordinates(space.rank), space.dims):
            if var.name in script.symbols:
                meanings[script.symbols[var.name]] = f"{dim} of {space.label}"
    for symbol in script.constants:
        meaning = meanings.get(symbol) or _FAMILIES.get(symbol[0], "a cell, a step or data")
        yield f"(declare-const {symbol} Int) {_comment(meaning)}"
    sections = {
        "Divisions, which round down, and choices.": script.definitions,
        "Facts of multiplication, true of all integers.": script.lemmas,
        "What is known of the parameters.": [context],
        "The negated claim: these exist, and break the rule.": [f"(and {existing}\n  {fault})"],
    }
    for title, assertions in sections.items():
        if assertions:
            yield _comment(title)
            yield from (f"(assert {assertion})" for assertion in assertions)
    yield "(check-sat)"


def _route(route: Route, names: Mapping[Expr, str]) -> str:
    hops = (
        f"{names.get(hop.term, hop.term.op)} to {hop.space.label} at line {hop.space.line}"
        for hop in route.chain
    )
    ending = (
        "" if route.onward is None else "; that step is a closer pair's first, so induction does the rest"
    )
    return f"Hops: {', '.join(hops)}{ending}."


def _comment(text: str) -> str:
    """Only printable ASCII, so that no name can end the comment, and no parenthesis to unbalance it."""
    plain = text.encode("unicode_escape").decode().translate(str.maketrans("()", "[]"))
    return f"; {plain[:_MAX_COMMENT]}"
