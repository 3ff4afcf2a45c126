"""The cells that two tilings of a matrix product load, as formulas and as a plot: traffic.py PLOT.png"""

import sys
from pathlib import Path

import sympy
from matplotlib.figure import Figure

import ordain

MATMUL = Path(__file__).parents[1] / "c" / "matmul.c"
TILINGS = {"32 x 32 x 32": (32, 32, 32), "4 x 52 x 52": (4, 52, 52)}


def traffic(sides):
    """It relates the first instance of each tile to all of the tile's, and so to their cells."""
    within = " and ".join(f"{x} % {side} = 0 and {x} <= {x}2 < {x} + {side}" for x, side in zip("ijk", sides))
    return ordain.query(MATMUL, f"{{ S0[i, j, k] -> S0[i2, j2, k2] : {within} }} ; touches").count()


if __name__ == "__main__":
    figure, sizes = Figure(figsize=(6, 3.2), layout="constrained"), range(16, 321)
    axes = figure.subplots()
    for name, sides in TILINGS.items():
        cells = traffic(sides)
        print(f"{name}: {cells}")
        at = sympy.lambdify(list(cells.free_symbols), cells, "math")
        axes.plot(sizes, [at(n) / n**3 for n in sizes], label=name)
    axes.set(xlabel="n", ylabel="cells loaded for each multiplication", ylim=0)
    axes.legend(title="tile (i x j x k)")
    figure.savefig(sys.argv[1])
