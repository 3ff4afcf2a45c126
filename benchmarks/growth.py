"""How the time of `check` and `fix --prune` grows with a program's text: python benchmarks/growth.py"""

import tempfile
import time
from pathlib import Path

import ordain

HEAD = "@program\ndef f(N: size):\n    s, t, e = stream(), stream(), event()\n"


def statements(count, streams="s", waits=False):
    """All use one buffer. With `waits`, each first waits for the other stream."""
    text = f"{HEAD}    a = buffer(N)\n    for i in range(N):\n"
    for k in range(count):
        own = streams[k % len(streams)]
        wait = f"            wait({'t' if own == 's' else 's'})\n" * waits
        text += f"        with {own}:\n{wait}            op('k{k}', reads=[a[i]], writes=[a[i]])\n"
    return text


def nest(depth):
    """One op hands each cell to another, through an event."""
    loops = "".join(f"{'    ' * (k + 1)}for i{k} in range(N):\n" for k in range(depth))
    cell, indent = f"a[{', '.join(f'i{k}' for k in range(depth))}]", "    " * (depth + 1)
    return (
        f"{HEAD}    a = buffer({'N, ' * depth})\n{loops}"
        f"{indent}with s: op('w', writes=[{cell}]); record(e)\n"
        f"{indent}with t: wait(e); op('r', reads=[{cell}])\n"
    )


def certified(path):
    return ordain.check(path).certified


def pruned(path):
    return ordain.fix(path, prune=True).verdict.certified


ROWS = {
    "check, statements on one stream": (certified, statements, (20, 200, 2000)),
    "check, statements on two streams in turn": (certified, lambda n: statements(n, "st", True), (6, 60)),
    "fix --prune, statements with no wait": (pruned, statements, (6, 60)),
    "fix --prune, each after a needless wait": (pruned, lambda n: statements(n, "s", True), (6, 60)),
    "fix --prune, each after a needed wait": (pruned, lambda n: statements(n, "st", True), (3, 30)),
    "check, levels of a nest, uncertified": (
        lambda path: ordain.check(path, certify=False),
        nest,
        (4, 8, 12),
    ),
    "check, levels of a nest": (certified, nest, (4, 8, 12)),
}


def seconds(work, text):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "p.py")).write_text(text)
        start = time.process_time()
        if not work(path):
            raise SystemExit(f"not proved:\n{text}")
        return time.process_time() - start


if __name__ == "__main__":
    seconds(pruned, statements(2))  # imports
    for label, (work, make, sizes) in ROWS.items():
        print(label, *(f"{size}: {seconds(work, make(size)):.2f} s" for size in sizes), sep="; ", flush=True)
