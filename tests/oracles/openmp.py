"""Random OpenMP programs, and what clang with LLVM's OpenMP runtime makes of them.

Races are judged by ThreadSanitizer, which the runtime tells of its synchronisation through Archer. Transfers
are judged by offloading to the host's own processor, for which the runtime keeps a separate memory.
"""

import os
import subprocess
from dataclasses import dataclass

LARGEST = 4
"""The greatest n. With twice as many threads, each iteration of a loop has a thread to itself."""
GLOBALS = (
    "double a[64], b[64], c[16][16], s, t; int count;\nstatic double own;\n#pragma omp threadprivate(own)\n"
)
GLOBALS += "static void put(double *p, double v) { double w = v; *p = w; }\n"
_ENVIRONMENT = {
    "TSAN_OPTIONS": "ignore_noninstrumented_modules=1:symbolize=0:halt_on_error=1:atexit_sleep_ms=0",
    "OMP_NUM_THREADS": str(2 * LARGEST),
    "OMP_MAX_ACTIVE_LEVELS": "2",
    "KMP_TEAMS_THREAD_LIMIT": "64",
    "KMP_BLOCKTIME": "0",
}


def omp(text):
    return f"\n#pragma omp {text}\n"


@dataclass
class Racer:
    """Writes the body of `void f(int n)`."""

    rng: object
    shows: bool = True
    """Whether each race is one between threads that nothing orders by chance, so that a run shows it."""

    def some(self, *choices):
        return self.rng.choice(choices)

    def maybe(self, text, chance=0.3):
        return text if self.rng.random() < chance else ""

    def hidden(self, text):
        self.shows &= not text
        return text

    def cell(self, i):
        index = self.some(i, i, i, i, i, f"{i} + 1", f"2 * {i}", f"{i} + k", f"n - {i}", "0", f"{i} + 8")
        return self.some(
            f"a[{index}]",
            f"a[{index}]",
            f"a[{index}]",
            f"b[{index}]",
            f"p[{index}]",
            f"c[{i}][{self.some(0, 1, i)}]",
        )

    def statement(self, i, nested=False):
        cell, other, kind = self.cell(i), self.cell(i), self.rng.randrange(14)
        if kind == 0:
            return f"{{ t = {other}; {cell} = t; }}"
        if kind == 1:
            return f"{self.some('s', 'own', 'a[0]', 'b[1]', '*q')} += {other};"
        if kind == 2:
            form = self.some(
                ("", "s += X;"), ("write", "s = X;"), ("read", "X = s;"), ("capture", "X = count++;")
            )
            return f"{{{omp(f'atomic {form[0]}')}{form[1].replace('X', cell)} }}"
        if kind == 3:
            return (
                f"{{{self.hidden(omp('critical' + self.maybe('(x)')))}{self.some('s', cell)} += {other}; }}"
            )
        if kind == 4:
            return f"for ({self.some('int ', 'int ', '')}j = 0; j < 2; j++) c[{i}][j] += 1;"
        if kind == 5:
            return f"if ({i} {self.some('== 1', '% 2', '< 1')}) {self.statement(i, nested)}"
        if kind == 6:
            return f"put(&{cell}, {other});"
        if kind == 7 and not nested:
            clause = self.some(
                "num_threads(2)", "if(0)", "num_threads(2) reduction(+: s)", "if(0) reduction(+: s)"
            )
            if "reduction" in clause:  # the runtime has two teams combine their shares under one lock
                self.hidden(clause)
            inner = self.some(f"c[{i}][u] = 1;", "a[u] = 1;", "s += 1;", f"b[{i}] += 1;")
            return f"{{{omp(f'parallel for {clause}')}for (int u = 0; u < 2; u++) {inner} }}"
        return f"{cell} = {self.some(other, cell, 'k', 'k', 's')} + 1;"

    def loop(self, words, clauses=""):
        body = self.statement("i", "teams" in words or "distribute" in words or "simd" in words)
        body += self.maybe(self.statement("i", True), 0.6)
        if "simd" in words:
            body = self.hidden(f"{self.cell('i')} = {self.cell('i')};")
        if "distribute" in words and "own" in body:
            return self.loop(words, clauses)
        if "t =" in body:
            clauses += self.some("", " private(t)", " private(t)", " firstprivate(t)", " lastprivate(t)")
        if "s +=" in body and words != "distribute":
            clauses += self.maybe(" reduction(+: s)", 0.7)
        if "a[0] +=" in body and words != "distribute":
            clauses += self.some("", " reduction(+: a[0:1])", " reduction(+: a)")
        if "(j =" in body:
            clauses += self.maybe(" private(j)", 0.6)
        if words.endswith("for") and "distribute" not in words and self.rng.random() < 0.08:
            clauses += self.hidden(" ordered")
            body += omp("ordered") + f"s += {self.cell('i')};"
        header = self.some("i = 0; i < n; i++", "int i = n - 1; i >= 0; i--", "i = 0; i < n; i += 2")
        return f"{omp(words + clauses)}for ({header}) {{ {body} }}"

    def work(self):
        """One step of a team."""
        kind, nowait = self.rng.randrange(10), self.maybe(" nowait")
        if kind == 0:
            return omp("single" + nowait) + self.statement("1", True)
        if kind == 1:
            return omp(self.some("master", "masked", "masked filter(1)")) + self.statement("0", True)
        if kind == 2:
            return omp("barrier")
        if kind == 3:
            return self.sections("sections" + nowait)
        if kind == 4:
            return self.some(f"mine = {self.cell('1')};", "own += 1;", self.statement("1", True))
        if kind == 5:
            return f"for (int r = 0; r < 2; r++) {{ {self.work()} }}"
        return self.loop(self.some("for", "for", "for", "for simd"), nowait)

    def sections(self, words):
        return omp(words) + "{" + "".join(omp("section") + self.statement(k, True) for k in "01") + "}"

    def region(self):
        kind = self.rng.randrange(10)
        limit = self.some(*[""] * 8, " if(n > 2)", " if(n < 2)", " num_threads(1)")
        if kind < 4:
            return self.loop(self.some("parallel for", "parallel for", "parallel for simd"), limit)
        if kind < 7:
            steps = "".join(self.work() for _ in range(self.rng.randint(1, 3)))
            clause = self.some(
                "", "", " private(t)" * ("stprivate(t)" not in steps), " copyin(own)", " firstprivate(k)"
            )
            return f"{omp('parallel' + limit + clause)}{{ double mine = 0; {steps} }}"
        if kind == 7:
            return self.sections("parallel sections" + limit)
        teams = f" num_teams({self.some(1, LARGEST, LARGEST)}) thread_limit({self.some(1, LARGEST)})"
        self.shows = False  # the runtime may make fewer teams
        if kind == 8:
            return self.loop(self.some("teams distribute", "teams distribute parallel for"), teams)
        loops = [
            self.loop(self.some("distribute", "distribute parallel for")) for _ in range(self.some(1, 2))
        ]
        return f"{omp('teams' + teams)}{{ {''.join(loops)} }}"

    def body(self):
        pointers = (
            f"*p = {self.some('a + 16', 'a + 16', 'b + 1', 'a')}, *q = &{self.some('s', 'own', 'b[40]')}"
        )
        start = (
            f"if (n < 0 || n > {LARGEST}) return; int i, j, k = {self.some(0, 1, 8, 8)}; double {pointers};"
        )
        return start + self.region()


def racer_source(body):
    return f"{GLOBALS}void f(int n) {{ {body}\n}}\n"


def _build(clang, folder, text, *flags):
    (folder / "all.c").write_text(text)
    command = [clang, "-fopenmp", "-fopenmp-version=51", "-w", *flags, "all.c", "-o", "all"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]
    return folder / "all"


def sanitised(clang, folder, bodies):
    """A function that runs one of the bodies at some sizes, and says whether a race was seen.

    It gives None where Archer itself crashes, as that of LLVM 14 does on some `teams`.
    """
    functions = "".join(f"void f{k}(int n) {{ {body}\n}}\n" for k, body in enumerate(bodies))
    table = ", ".join(f"f{k}" for k in range(len(bodies)))
    main = f"""void (*all[])(int) = {{{table}}};
        int atoi(const char *);
        int main(int argc, char **argv) {{
            for (int k = 2; k < argc; k++) all[atoi(argv[1])](atoi(argv[k]));
        }}"""
    program = _build(clang, folder, GLOBALS + functions + main, "-fsanitize=thread")

    def races(number, sizes):
        # The sanitiser's layout of memory does not allow for the widest address randomisation.
        command = ["setarch", "-R"] * _CAN_FIX_ADDRESSES + [program, *map(str, (number, *sizes))]
        done = subprocess.run(
            command, env=os.environ | _ENVIRONMENT, capture_output=True, text=True, timeout=120
        )
        if "DEADLYSIGNAL" in done.stderr and "libarcher" in done.stderr:
            return None
        assert done.returncode == 0 or "data race" in done.stderr, done.stderr
        return done.returncode != 0

    return races


_CAN_FIX_ADDRESSES = subprocess.run("setarch -R true", shell=True, capture_output=True).returncode == 0


def random_offload(rng):
    """The body of `void f(int n, double *a, double *b)`, with transfers that may or may not be enough."""

    def items(types):
        sections = ["0:n"] * 25 + [":n - 1", "1:n - 1", "0:n + 1"]
        names = rng.sample("ab", rng.choice([1, *[2] * 9]))
        return " ".join(types(rng).format(f"{name}[{rng.choice(sections)}]") for name in names)

    def maps(*types):
        return items(lambda rng: f"map({rng.choice(types)}: {{}})")

    def loop():
        x, y = rng.sample("ab", 2)
        body = rng.choice(
            [f"{x}[i] = {y}[i] + 1;", f"{x}[i] += {y}[i];", f"{x}[i] = i;", f"{x}[i] = {y}[n - 1 - i];"]
        )
        return f"for (int i = {rng.choice([0, 0, 0, 1])}; i < n; i++) {body}"

    def step(depth, mapped):
        kind, usual = rng.randrange(10 if depth < 2 else 7), maps("tofrom", "tofrom", "tofrom", "to", "from")
        if kind < 5:
            clauses = (
                rng.choice(["", "", usual, maps("always, to", "always, from", "alloc")]) if mapped else usual
            )
            return omp(f"target {rng.choice(['', 'teams distribute', 'simd'])} {clauses}") + loop()
        if kind < 7:
            before, after = (omp("target update " + items(lambda _, w=w: w + "({})")) for w in ("from", "to"))
            return rng.choice([loop(), before + loop() + after, before + loop()] if mapped else [loop()])
        inner = "".join(step(depth + 1, mapped or kind > 7) for _ in range(rng.randint(1, 2)))
        if kind == 7:
            return f"for (int r{depth} = 0; r{depth} < 2; r{depth}++) {{ {inner} }}"
        if kind == 8:
            return f"{omp('target data ' + usual)}{{ {inner} }}"
        leave = omp("target exit data " + maps("from", "from", "from", "release", "delete"))
        return omp("target enter data " + maps("to", "to", "to", "alloc")) + inner + leave

    return "".join(step(0, False) for _ in range(rng.randint(1, 2)))


def offload_source(body, name="f", pragmas=True):
    lines = [line for line in body.split("\n") if pragmas or not line.startswith("#pragma")]
    return f"void {name}(int n, double *a, double *b) {{\n" + "\n".join(lines) + "\n}\n"


def offloaded(clang, folder, bodies):
    """A function that says whether one of the bodies gives the results that it does without its pragmas."""
    functions = "".join(
        offload_source(body, f"f{k}") + offload_source(body, f"g{k}", False) for k, body in enumerate(bodies)
    )
    table = ", ".join(f"{{f{k}, g{k}}}" for k in range(len(bodies)))
    main = f"""void (*all[][2])(int, double *, double *) = {{{table}}};
        int atoi(const char *), memcmp(const void *, const void *, unsigned long);
        int main(int argc, char **argv) {{
            static double cells[2][2][16];
            for (int n = 2; n < 7; n++) {{
                for (int v = 0; v < 2; v++) {{
                    for (int k = 0; k < 32; k++) cells[v][k / 16][k % 16] = 1000 * n + k * k + 0.5;
                    all[atoi(argv[1])][v](n, cells[v][0], cells[v][1]);
                }}
                if (memcmp(cells[0], cells[1], sizeof cells[0])) return 1;
            }}
        }}"""
    machine = subprocess.run([clang, "-dumpmachine"], capture_output=True, text=True).stdout.strip()
    libraries = os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(clang))), "lib")
    program = _build(clang, folder, functions + main, f"-fopenmp-targets={machine}", f"-L{libraries}")
    environment = {"OMP_TARGET_OFFLOAD": "MANDATORY", "LD_LIBRARY_PATH": libraries, "KMP_BLOCKTIME": "0"}

    def agrees(number):
        command = [program, str(number)]
        return (
            subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=120).returncode
            == 0
        )

    return agrees
