"""Random C functions over what the C reader accepts. Nothing here knows what they do: gcc says that."""

HEAD = """#include <assert.h>
#include <stdlib.h>
#include <string.h>
struct point { double x; double y[2]; };
enum colour { RED, GREEN = 3, BLUE };
typedef unsigned char byte;
extern double g;
extern int *const outer;
static const int table[6] = {4, 2, 0, 1, 3, 5};
#define MIN(p, q) ((p) < (q) ? (p) : (q))
#define MAX(p, q) ((p) > (q) ? (p) : (q))
static int twice(int x) { return 2 * x; }
static int clamp(int x, int top) { if (x < 0) return 0; if (x > top) return top; return x; }
static void bump(int *x) { *x += 1; }
static void put(double *p, int at) { p[at] = 1; }
static void fill(double *p, int count) { for (int q = 0; q < count; q++) p[q] = 2; }
"""
ARGUMENTS = "int n, int m, double *a, double *b, double c[][3], struct point *s, double **r, int *d"
TYPES = ["unsigned", "long", "size_t", "byte", "signed char", "short", "unsigned short", "enum colour"]
CONSTANTS = ["'\\n' - 8", "'c' - 'a'", "BLUE", "(int) sizeof(short)", "03", "0x2", "(int) 4294967295u"]


class Writer:
    def __init__(self, rng, wild):
        self.rng, self.pick = rng, rng.choice
        self.wild = wild
        """How often to choose a form that the reader cannot follow exactly."""

    def rarely(self):
        return self.rng.random() < self.wild

    def atom(self, names):
        if self.rng.random() < 0.05:
            return f"({self.pick(CONSTANTS)})"
        return self.pick([*names, *names, "n", "m", "k", str(self.rng.randint(0, 4))])

    def integer(self, names, depth=1):
        if not depth or self.rng.random() < 0.35:
            return self.atom(names)
        x, y, k = self.integer(names, depth - 1), self.atom(names), self.rng.randint(1, 4)
        if self.rarely():
            return self.pick(
                [f"d[{x}]", f"({x} * {y})", f"({x} ^ {y})", f"table[{x} & 3]", f"(int) ({x} * 0.5)"]
            )
        forms = [f"({x} + {y})", f"({x} - {y})", f"({x} + {k})", f"({x} - {k})", f"({k} * {x})"] * 3
        forms += [f"({x} / {k})", f"({x} % {k})", f"({x} / -{k})", f"({x} >> 1)", f"({x} & 3)", f"({x} | 1)"]
        forms += [f"({x} ^ 1)", f"({x} & ~1)", f"(~{x})", f"(-{x})", f"(!{x})", f"({x} < {y})", f"abs({x})"]
        forms += [f"MIN({x}, {y})", f"MAX({x}, {y})", f"twice({x})", f"clamp({x}, {y})", f"(_Bool) {x}"]
        forms += [f"(({self.pick(TYPES)}) {x} % 5)", f"(int) ({self.pick(TYPES)}) {x}", f"(int) ({x} / 2.0)"]
        forms += [f"(signed char) (byte) ({x} + 126)", f"((1 ? {x} : 0u) < 2)", f"(int) ({x} - 1u)"]
        return self.pick(forms)

    def test(self, names, depth=1):
        if depth and self.rng.random() < 0.3:
            form = self.pick(["({} && {})", "({} || {})", "!({} && {})"])
            return form.format(self.test(names, 0), self.test(names, 0))
        relation = self.pick(["<", "<=", ">", ">=", "==", "!="])
        return f"{self.integer(names)} {relation} {self.atom(names)}"

    def place(self, names):
        x, y = self.integer(names, 2), self.integer(names)
        forms = [f"a[{x}]", f"a[{y}]", f"b[{x}]", f"c[{x}][{y}]", f"*(b + {x})", f"s[{x}].x", "g"]
        forms += [f"(s + {x})->y[{y} & 1]", f"r[{y} & 3][{x}]", f"p[{x}]", f"(&c[{y}][1])[{x}]", f"({y})[a]"]
        return self.pick(forms)

    def assignment(self, names):
        to, x, y = (self.place(names) for _ in range(3))
        forms = [f"{to} = 1", f"{to} = {x}", f"{to} += {x}", f"{to} = {x} + {y}", f"({to})++"]
        return self.pick([*forms, f"{to} = {self.test(names)} ? {x} : {y}"])

    def statement(self, names, free, jumps):
        roll, x = self.rng.random(), self.integer(names)
        if roll < 0.35 and free:
            return self.loop(names, free)
        if 0.35 <= roll < 0.47:
            otherwise = f" else {self.block(names, [], jumps)}" if self.rng.random() < 0.4 else ""
            return f"if ({self.test(names)}) {self.block(names, free[1:], jumps)}{otherwise}"
        if 0.47 <= roll < 0.53 and jumps:
            return (
                f"if ({self.test(names)}) {self.pick(['break', 'return']) if self.rarely() else 'continue'};"
            )
        if 0.53 <= roll < 0.65:
            forms = [f"k = {x}", f"p = b + {x}", f"put(a, {x})", f"fill(b + {x}, {self.atom(names)})"]
            return self.pick([*forms, f"k = {x}, {self.assignment(names)}"]) + ";"
        if self.rarely():
            one, two = self.assignment(names), self.assignment(names)
            forms = ["k++;", "bump(&k);", "a[k++] = 1;", "m--;", "p++;", f"memset(a + {x}, 0, 16);"]
            forms += [f"switch ({x}) {{ case 0: {one}; case 1: k = 2; break; default: {two}; }}"]
            forms += [f"if (d[{x}] > 1) {one};", f"memcpy(a, b + {x}, 8);", f"((char *) a)[{x}] = 0;"]
            forms += [f"{name} += {self.pick([1, 2])};" for name in names]
            return self.pick(forms)
        return self.assignment(names) + ";"

    def block(self, names, free, jumps):
        lines = [self.statement(names, free, jumps) for _ in range(self.rng.randint(1, 2))]
        return "{\n" + "\n".join(lines) + "\n}"

    def condition(self, name, names, rising):
        def bound():
            limit = self.integer(names)
            towards = self.pick(["<", "<="] if rising else [">", ">="])
            return self.pick(
                [f"{name} {towards} {limit}"] * 4
                + [f"2 * {name} {towards} {limit}", f"!({limit} {towards} {name})"]
            )

        other = self.integer(names)
        forms = [bound()] * 5 + [f"{bound()} && {bound()}", f"{bound()} && {self.test([*names, name], 0)}"]
        forms += [f"{name} != {other}", f"{name} {'< 6' if rising else '> -2'} && {name} != {other}"] * 2
        if self.rarely():
            forms = [f"{bound()} || {name} == {other}", f"{name} == {other}", f"{name} * {name} < 9"]
            forms += [f"{bound()} && d[{name}]", f"(k = {name}, {bound()})", f"{bound()} && k++ < 3"]
        return self.pick(forms)

    def loop(self, names, free):
        name, rising = free[0], self.rng.random() < 0.7
        sign, start = "+" if rising else "-", self.pick([self.integer(names), "0" if rising else "4"])
        test, body = self.condition(name, names, rising), self.block([*names, name], free[1:], True)
        steps = [f"{name}{sign * 2}"] * 5 + [
            f"{name} {sign}= 2",
            f"{name} = {name} {sign} 3",
            f"{name} {sign}= n",
        ]
        if self.rarely():
            steps = [
                f"{name} {sign}= {self.atom(names)}",
                f"{name} {sign}= (k = 2)",
                f"{name} = 2 * {name} {sign} 1",
            ]
            steps += [f"{name} {sign}= d[0] + 1", f"{name} += -1u"]
        step, more = self.pick(steps), self.assignment([*names, name])
        step = self.pick([step] * 6 + [f"{step}, {more}", f"{more}, {step}"])
        if self.rarely():
            forms = [f"while ({test}) {{ {step}; {body} }}", f"do {{ {step}; {body} }} while ({test});"]
            return f"{name} = {start}; {self.pick(forms)}"
        type = self.pick(["", "", "int ", "int ", f"{self.pick(TYPES)} "])
        after = f"\na[{name}] = 3;" * (not type and self.rng.random() < 0.4)
        return f"for ({type}{name} = {start}; {test}; {step}) {body}{after}"


def function(rng, name):
    writer = Writer(rng, wild=rng.choice([0, 0.1, 0.3]))
    before = ["", "", f"k = {writer.integer([])};", f"if ({writer.test([])}) k = 2;"]
    plain = Writer(rng, wild=0)  # a region is modelled as if it were reached, where data decides that
    before += [f"if ({plain.test([])}) return;", f"assert({plain.test([])});"]
    before += [f"for (k = 0; {writer.condition('k', ['l'], True)}; k++) {rng.choice([';', 'l--;'])}"]
    first = rng.choice(before).replace("d[", "outer[")  # what is read outside a region is not logged
    nest = writer.loop([], ["i", "j", "l"][: rng.choice([1, 2, 2, 3])])
    regions = [f"if (n + m > 99) g = 0;\n{nest}"]  # so that both are parameters of the model
    regions += [f"b[{rng.choice('ijk')}] = 4;"] * (rng.random() < 0.3 and "return" not in nest)
    scops = "".join(f"#pragma scop\n{region}\n#pragma endscop\n" for region in regions)
    start = f"int i = 0, j = 0, l = 0, k = 1; double *p = a + 1;\n{first}"
    return f"void {name}({ARGUMENTS}) {{\n{start}\n{scops}}}\n"
