"""Random PyTorch scripts with loops over `L` layers and `T` steps. They are safe but for what is left out."""

PRELUDE = """\
import torch
s = [torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
on, live, done = torch.cuda.stream, {}, {}
w = [torch.zeros(4, device="cuda") for _ in range(L)]
rows, columns = torch.zeros(L, 4, device="cuda"), torch.zeros(4, L, device="cuda")
ring, pair = torch.zeros(3, 4, device="cuda"), [torch.zeros(4, device="cuda") for _ in range(2)]
pinned = torch.zeros(2, 4).pin_memory()
torch.cuda.synchronize()
"""
PLACES = ["w[i]", "rows[i]", "columns[:, i]", "ring[i % 3]", "ring[i % 2]", "pair[i % 2]", "rows[: i + 1]"]


def script(rng, slips=0.1, steps=True):
    def needed(line):
        return [] if rng.random() < slips else [line]

    def handed(name):
        """A tensor that one stream makes, and another uses some turns later."""
        maker, user = rng.sample(range(3), 2)
        home, lag = rng.choice([maker, maker, user]), rng.choice([0, 0, 1, 2])
        make = [
            f"with on(s[{home}]): live['{name}', n] = torch.empty(4, device='cuda')",
            *(needed(f"s[{maker}].wait_stream(s[{home}])") if home != maker else []),
            f"with on(s[{maker}]): live['{name}', n].fill_(1); done['{name}', n] = s[{maker}].record_event()",
        ]
        old = f"'{name}', n - {lag}"
        held = rng.choice([f"live[{old}].record_stream(s[{user}])", f"s[{home}].wait_stream(s[{user}])"])
        use = [
            *needed(f"s[{user}].wait_event(done[{old}])"),
            f"with on(s[{user}]): live[{old}].sum()",
            *needed(held),
            f"del live[{old}]",
        ]
        return make + [
            f"if n >= {lag}: {line}" if "with" not in line else f"if n >= {lag}:\n    {line}" for line in use
        ]

    def shared(_):
        """Memory that outlives the loops, which one stream writes and another reads."""
        place, (writer, reader) = rng.choice(PLACES), rng.sample(range(3), 2)
        return [
            *needed(
                rng.choice(["torch.cuda.synchronize()", *[f"[s[{writer}].wait_stream(o) for o in s]"] * 3])
            ),
            f"with on(s[{writer}]): {place}.add_(1)",
            *needed(f"s[{reader}].wait_stream(s[{writer}])"),
            f"with on(s[{reader}]): {place}.sum()",
        ]

    def staged(_):
        lag = rng.choice([1, 2, 2])
        return [
            *needed(f"if ('up', n - {lag}) in done: done['up', n - {lag}].synchronize()"),
            "pinned[n % 2].fill_(1)",
            "with on(s[1]): pinned[n % 2].cuda(non_blocking=True); done['up', n] = s[1].record_event()",
        ]

    def private(_):
        return [f"with on(s[{rng.randrange(3)}]): torch.ones(4, device='cuda').exp()"]

    def fixed(name):
        return ["for _ in range(3):", *indented(shared(name))]

    def alternate(name):
        return [f"if i % 2 == {rng.randrange(2)}:", *indented(shared(name))]

    def loop(number):
        kinds = rng.choices(
            [handed, shared, staged, private, fixed, alternate], [6, 4, 1, 3, 1, 1], k=rng.randint(1, 3)
        )
        body = [line for k, kind in enumerate(kinds) for line in kind(f"x{number}{k}")]
        over = rng.choice(["range(L)", "reversed(range(L))"])
        return [
            f"for n, i in enumerate({over}):",
            *indented(body),
            *needed("torch.cuda.synchronize()"),
            "live.clear()",
        ]

    body = [line for number in range(rng.randint(1, 2)) for line in loop(number)]
    if rng.random() < 0.4:
        body += ["torch._foreach_mul_(w, 2)", *needed("s[0].synchronize()")]
    return PRELUDE + "\n".join(["for t in range(T):", *indented(body)] if steps else body) + "\n"


def indented(lines):
    return ["    " + part for line in lines for part in line.split("\n")]
