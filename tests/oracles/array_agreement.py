"""Compares the cells that the reader gives each op with those of a run on NumPy arrays."""

import islpy as isl

import ordain
from oracles.arrays import touched
from oracles.sources import parsed


def modelled(source, sizes):
    found, program = set(), parsed(source)
    for mode in ("reads", "writes"):
        for block in _maps(ordain.query(program, mode, defines=sizes).isl):
            names = [block.get_tuple_name(kind) for kind in (isl.dim_type.in_, isl.dim_type.out)]
            depth, pairs = block.dim(isl.dim_type.in_), block.project_out_all_params().wrap()
            points = []
            pairs.foreach_point(points.append)
            for point in points:
                values = [
                    point.get_coordinate_val(isl.dim_type.set, k).to_python()
                    for k in range(pairs.dim(isl.dim_type.set))
                ]
                found.add((names[0], tuple(values[:depth]), mode, names[1], tuple(values[depth:])))
    return found


def _maps(union):
    maps = []
    union.foreach_map(maps.append)
    return maps


def assert_same_cells(source, random):
    sizes = {"N": random.randint(1, 5), "M": random.randint(1, 4)}
    assert modelled(source, sizes) == touched(source, sizes), (source, sizes)
