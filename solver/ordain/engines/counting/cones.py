"""Barvinok's algorithm for a polytope without parameters: its cost grows with the coefficients' digits only.

The generating function of a polytope's points is the sum of those of the cones at its vertices
(Brion). Each cone is a signed sum of unimodular ones, whose functions are single fractions, and the
count is the constant term of their sum along any direction that is square to no edge.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import ceil, factorial, prod
from typing import Any

import islpy as isl

from ordain.engines.counting.polynomials import bernoulli
from ordain.engines.counting.rows import ONE, Row, System, polytope, variables
from ordain.model.errors import UndecidedError

MAX_CONES = 50_000

Vector = list[Any]
Matrix = list[Vector]


class _CoincidenceError(Exception):
    """A random choice was not general enough."""


def count_points(rows: Sequence[Row]) -> int:
    """How many integer points leave no row negative. At least one must, and only finitely many."""
    order = variables(*rows)
    sample = polytope(System(list(rows), []), order).sample_point()
    inside = [sample.get_coordinate_val(isl.dim_type.set, k).to_python() for k in range(len(order))]
    normals = [[row.get(column, 0) for column in order] for row in rows]
    chance = random.Random(0)
    while True:
        # Moving a facet out by less than one gains no point, and leaves as many facets at a vertex as axes.
        offsets = [row.get(ONE, 0) + Fraction(chance.randrange(1, 2**40), 2**40) for row in rows]
        direction = [chance.randrange(2**30) for _ in order]
        try:
            return _sum_over_cones(normals, offsets, inside, direction)
        except _CoincidenceError:
            continue


def _sum_over_cones(normals: Matrix, offsets: Vector, inside: Vector, direction: Vector) -> int:
    total, cones = Fraction(0), 0
    for vertex, facets, edges in _vertices(normals, offsets, inside):
        for sign, faces, rays in _unimodular(facets, edges):
            if (cones := cones + 1) > MAX_CONES:
                raise UndecidedError(f"an exact count would take more than {MAX_CONES:,} cones")
            speeds = [int(_dot(direction, ray)) for ray in rays]
            apex = _dot([ceil(_dot(face, vertex)) for face in faces], speeds)
            total += sign * _constant_term(apex, speeds)
    return int(total)


def _vertices(normals: Matrix, offsets: Vector, inside: Vector) -> Iterator[tuple[Vector, Matrix, Matrix]]:
    """Each vertex with its facets and edges, where edge k leaves facet k and stays on the others."""

    def follow(point: Vector, basis: list[int], edges: Matrix, k: int) -> tuple[Vector, list[int], Matrix]:
        speeds = [_dot(normal, edges[k]) for normal in normals]
        hits = sorted(
            (-(_dot(normals[n], point) + offsets[n]) / speed, n)
            for n, speed in enumerate(speeds)
            if speed < 0
        )
        if len(hits) > 1 and hits[0][0] == hits[1][0]:
            raise _CoincidenceError
        length, facet = hits[0]
        moved = [x + length * step for x, step in zip(point, edges[k])]
        return moved, [*basis[:k], facet, *basis[k + 1 :]], _exchanged(edges, k, normals[facet])

    rank = len(inside)
    corner = inside, [-1] * rank, [[Fraction(i == k) for i in range(rank)] for k in range(rank)]
    for k in range(rank):
        corner = follow(*corner, k)
    stack, seen = [corner], {frozenset(corner[1])}
    while stack:
        point, basis, edges = stack.pop()
        yield point, [normals[n] for n in basis], edges
        for k in range(rank):
            neighbour = follow(point, basis, edges, k)
            if frozenset(neighbour[1]) not in seen:
                seen.add(frozenset(neighbour[1]))
                stack.append(neighbour)


def _exchanged(edges: Matrix, k: int, facet: Vector) -> Matrix:
    """The edges of a cone once `facet` has taken the place of its facet k."""
    speeds = [_dot(facet, edge) for edge in edges]
    pivot = [x / speeds[k] for x in edges[k]]
    return [
        pivot if n == k else [x - speeds[n] * y for x, y in zip(edge, pivot)] for n, edge in enumerate(edges)
    ]


def _unimodular(facets: Matrix, edges: Matrix) -> Iterator[tuple[int, Matrix, Matrix]]:
    """A cone as a signed sum of cones with integer edges, leaving out those that hold a line and count 0."""
    stack = [(1, facets, edges)]
    while stack:
        sign, facets, edges = stack.pop()
        if all(x.denominator == 1 for edge in edges for x in edge):
            yield sign, facets, edges
            continue
        # Weights of at most 1/2 that make an integer vector of the facets: each exchange halves the index.
        candidates = [[x - round(x) for x in vector] for vector in _short_basis([*map(list, zip(*edges))])]
        weights = min(filter(any, candidates), key=lambda vector: max(map(abs, vector)))
        if max(weights) <= 0:
            weights = [-x for x in weights]
        facet = [int(_dot(weights, column)) for column in zip(*facets)]
        stack.extend(
            (
                sign if weight > 0 else -sign,
                [*facets[:k], facet, *facets[k + 1 :]],
                _exchanged(edges, k, facet),
            )
            for k, weight in enumerate(weights)
            if weight
        )


def _short_basis(basis: Matrix) -> Matrix:
    """Lenstra, Lenstra and Lovász's reduction. sympy's rounds through floats, which large entries break."""
    square: Matrix = []
    while (k := len(square)) < len(basis):
        upright = basis[k]
        for n in reversed(range(k)):
            share = _dot(basis[k], square[n]) / _dot(square[n], square[n])
            basis[k] = [x - round(share) * y for x, y in zip(basis[k], basis[n])]
            along = _dot(upright, square[n]) / _dot(square[n], square[n])
            upright = [x - along * y for x, y in zip(upright, square[n])]
        if k and 2 * _dot(upright, upright) < _dot(square[-1], square[-1]):
            basis[k - 1], basis[k] = basis[k], basis[k - 1]
            square.pop()
        else:
            square.append(upright)
    return basis


def _constant_term(apex: int, speeds: list[int]) -> Fraction:
    """Of the series in t of `exp(apex*t) / prod(1 - exp(speed*t))`."""
    if 0 in speeds:
        raise _CoincidenceError
    degrees = range(len(speeds) + 1)
    series = [Fraction(apex**n, factorial(n)) for n in degrees]
    for speed in speeds:
        todd = [bernoulli(n) * speed**n / factorial(n) for n in degrees]
        series = [_dot(series[: n + 1], todd[n::-1]) for n in degrees]
    return series[-1] / prod(-speed for speed in speeds)


def _dot(a: Sequence[Any], b: Sequence[Any]) -> Any:
    return sum(x * y for x, y in zip(a, b) if x and y)
