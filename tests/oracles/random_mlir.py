"""Random MLIR functions with most of what the reader models, and no undefined behaviour."""

from contextlib import contextmanager
from typing import NamedTuple

ARGUMENTS = {
    "a": "memref<8xf32>", "b": "memref<4x6xf32>", "c": "memref<8xi32>", "d": "memref<?xf64>",
    "n": "index", "k": "i32", "x": "f32",
}  # fmt: skip
RESULTS = ["f32", "i32"]
BITS = {"i8": 8, "i32": 32, "i64": 64, "index": 64}
CALLEE = """func.func private @bump(%m: memref<8xf32>, %at: index, %by: f32) -> f32 {
  %old = memref.load %m[%at] : memref<8xf32>
  %new = arith.addf %old, %by : f32
  memref.store %new, %m[%at] : memref<8xf32>
  return %old : f32
}
"""


class Buffer(NamedTuple):
    name: str
    shape: tuple
    element: str
    layout: str = ""

    @property
    def type(self):
        return f"memref<{''.join(f'{n}x' for n in self.shape)}{self.element}{self.layout}>"


class Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.count, self.depth = rng, [], 0, 0
        self.values = [("%n", "index"), ("%size", "index"), ("%k", "i32"), ("%x", "f32")]
        self.dims = []
        """The counters that affine operations may use."""
        self.buffers = [Buffer("%a", (8,), "f32"), Buffer("%b", (4, 6), "f32"), Buffer("%c", (8,), "i32")]

    def pick(self, *choices):
        return self.rng.choice(choices)

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text):
        self.lines.append("  " * (self.depth + 1) + text)

    def let(self, text, type=None):
        self.emit(f"{(name := self.name())} = {text}")
        self.values += [(name, type)] * bool(type)
        return name

    @contextmanager
    def region(self, head, values=(), dims=()):
        saved = self.values, self.dims, self.buffers
        self.emit(head + " {")
        self.values, self.dims, self.buffers = [*self.values, *values], [*self.dims, *dims], [*self.buffers]
        self.depth += 1
        yield
        self.depth -= 1
        self.emit("}")
        self.values, self.dims, self.buffers = saved

    # Values

    def constant(self, number, type="index"):
        return self.let(f"arith.constant {number} : {type}")

    def affine(self):
        """An expression of the inputs that `applied` passes."""
        names = [f"d{k}" for k in range(len(self.dims))] * 2 + ["s0", "s1"]
        text = f"{self.pick(*names)} * {self.pick(1, 1, 1, 2, -1)} + {self.rng.randint(-2, 3)}"
        text += self.pick("", "", f" + {self.pick(*names)}", f" - {self.pick(*names)}")
        return self.pick(text, text, f"({text}) {self.pick('floordiv', 'ceildiv', 'mod')} {self.pick(2, 3)}")

    def applied(self, *results, kind="map"):
        inputs = f"({', '.join(f'd{k}' for k in range(len(self.dims)))})[s0, s1]"
        body = f"{inputs} {'->' if kind == 'map' else ':'} ({', '.join(results)})"
        return f"affine_{kind}<{body}>({', '.join(self.dims)})[%n, %size]"

    def value(self, type, fuel=2):
        known = [name for name, own in self.values if own == type]
        if known and (fuel <= 0 or self.rng.random() < 0.25):
            return self.pick(*known[-4:], self.pick(*known))
        if type == "i1":
            return self.truth(fuel - 1)
        if fuel <= 0:
            return self.constant(self.pick(-3, 0, 1, 5, 100) if type in BITS else self.pick(0.1, -2.5), type)
        kind = self.rng.random()
        if kind < 0.3 and (buffers := [b for b in self.buffers if b.element == type]):
            return self.let("{}.load {}".format(*self.place(self.pick(*buffers))), type)
        if kind > 0.9:
            operands = [self.value(own, fuel - 1) for own in ("i1", type, type)]
            return self.let(f"arith.select {', '.join(operands)} : {type}", type)
        if kind > 0.72:
            return self.converted(type, fuel - 1)
        return self.integer(type, fuel - 1) if type in BITS else self.real(type, fuel - 1)

    def truth(self, fuel):
        if fuel > 0 and self.rng.random() < 0.3:
            op = self.pick("andi", "ori", "xori")
            return self.let(f"arith.{op} {self.truth(fuel - 1)}, {self.truth(fuel - 1)} : i1", "i1")
        type = self.pick("index", "index", "index", "i32", "i8", "f32")
        floats = "oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno"
        words = "eq ne slt sle sgt sge ult ule ugt uge" if type in BITS else floats
        op = f"arith.cmp{'i' if type in BITS else 'f'} {self.pick(*words.split())}"
        return self.let(f"{op}, {self.value(type, fuel)}, {self.value(type, fuel)} : {type}", "i1")

    def real(self, type, fuel):
        first = self.value(type, fuel)
        if self.rng.random() < 0.2:
            op = self.pick("arith.negf", "math.absf", "math.sqrt", "math.floor", "math.ceil", "math.trunc")
            return self.let(f"{op} {first} : {type}", type)
        op = self.pick("addf", "addf", "subf", "mulf", "divf", "remf", "minimumf", "maximumf", "maxnumf")
        return self.let(f"arith.{op} {first}, {self.value(type, fuel)} : {type}", type)

    def integer(self, type, fuel):
        if type == "index" and self.rng.random() < 0.3:
            op = self.pick("apply", "min", "max")
            results = [self.affine() for _ in range(1 if op == "apply" else 2)]
            return self.let(f"affine.{op} {self.applied(*results)}", type)
        if type == "index" and self.rng.random() < 0.1:
            flat, basis = self.below(24), f"{self.constant(4)}, {self.constant(2)}, {self.constant(3)}"
            name = self.name()
            self.emit(f"{name}:3 = affine.delinearize_index {flat} into ({basis}) : index, index, index")
            return f"{name}#{self.pick(0, 1, 2)}"
        op, second = self.pick(
            *[("addi subi minsi maxsi minui maxui", None)] * 3,
            ("muli andi ori xori", None if type != "index" else (2, 3)),
            ("muli andi ori xori", (-4, -1, 0, 3, 7)),
            ("divsi remsi floordivsi ceildivsi", (2, 3, -3)),
            ("divui remui ceildivui" if type != "index" else "remui", (2, 5)),
            ("shli shrsi shrui" if type != "index" else "shli shrsi", (1, 3)),
        )
        first = self.value(type, fuel)
        other = self.constant(self.pick(*second), type) if second else self.value(type, fuel)
        return self.let(f"arith.{self.pick(*op.split())} {first}, {other} : {type}", type)

    def converted(self, type, fuel):
        source = self.pick(*(own for own in ("i1", "i8", "i32", "i64", "index", "f32", "f64") if own != type))
        if "index" in (source, type) and {source, type} & {"f32", "f64", "i1", "i64"}:
            source = "i32"
        value = self.value(source, fuel)
        if source[0] == "f" and type[0] == "i":
            op, low = self.pick(("fptosi", -100.0), ("fptoui", 0.0))
            value = self.let(f"arith.maxnumf {value}, {self.constant(low, source)} : {source}")
            value = self.let(f"arith.minnumf {value}, {self.constant(100.0, source)} : {source}")
        elif type[0] == "f":
            op = self.pick("sitofp", "uitofp") if source[0] == "i" else "extf" if type == "f64" else "truncf"
        elif "index" in (source, type):
            op = self.pick("index_cast", "index_castui")
        else:
            op = "trunci" if BITS.get(source, 1) > BITS[type] else self.pick("extsi", "extui")
        return self.let(f"arith.{op} {value} : {source} to {type}", type)

    # Memory

    def below(self, extent):
        index = self.value("index", 1)
        if self.rng.random() < 0.5:
            return self.let(f"arith.remui {index}, {self.constant(extent)} : index")
        index = self.let(f"arith.maxsi {index}, {self.constant(0)} : index")
        return self.let(f"arith.minsi {index}, {self.constant(extent - 1)} : index")

    def place(self, buffer):
        """A dialect, and a cell as it spells it."""
        if self.rng.random() < 0.4:
            return "memref", f"{buffer.name}[{', '.join(map(self.below, buffer.shape))}] : {buffer.type}"
        text = ", ".join(f"({self.affine()}) mod {extent}" for extent in buffer.shape)
        for k, name in enumerate(self.dims):
            text = text.replace(f"d{k}", name)
        text = text.replace("s0", "symbol(%n)").replace("s1", "symbol(%size)")
        return "affine", f"{buffer.name}[{text}] : {buffer.type}"

    def store(self):
        value = self.value((buffer := self.pick(*self.buffers, self.buffers[-1])).element, 3)
        dialect, cell = self.place(buffer)
        self.emit(f"{dialect}.store {value}, {cell}")

    def dynamic(self):
        at = self.value("index", 1)
        with self.region(f"scf.if {self.let(f'arith.cmpi ult, {at}, %size : index')}"):
            self.let(f"memref.load %d[{at}] : memref<?xf64>", "f64")
            self.emit(f"memref.store {self.value('f64')}, %d[{at}] : memref<?xf64>")

    def scratch(self):
        source, op = self.pick(*self.buffers), self.pick("alloc", "alloca")
        made = source._replace(layout="")
        made = made._replace(name=self.let(f"memref.{op}() : {made.type}"))
        self.emit(f"memref.copy {source.name}, {made.name} : {source.type} to {made.type}")
        self.buffers.append(made)
        self.statements(2)
        if op == "alloc":
            self.emit(f"memref.dealloc {made.name} : {made.type}")
            self.buffers = self.buffers[: self.buffers.index(made)]

    def view(self):
        at = self.below(2)
        op, source, *rest = self.pick(
            (f"subview %a[{at}] [3] [2]", 0, (3,), "f32", ", strided<[2], offset: ?>"),
            (f"subview %b[{at}, 2] [1, 4] [1, 1]", 1, (4,), "f32", ", strided<[1], offset: ?>"),
            (f"subview %b[0, {at}] [2, 1] [3, 1]", 1, (2,), "f32", ", strided<[18], offset: ?>"),
            (f"subview %b[1, {at}] [2, 3] [2, 2]", 1, (2, 3), "f32", ", strided<[12, 2], offset: ?>"),
            ("transpose %b (i, j) -> (j, i)", 1, (6, 4), "f32", ", strided<[1, 6]>"),
            ("collapse_shape %b [[0, 1]]", 1, (24,), "f32"),
            ("expand_shape %c [[0, 1]] output_shape [2, 4]", 2, (2, 4), "i32"),
        )
        made, word = Buffer("", *rest), "into" if "_shape" in op else "to"
        name = self.let(f"memref.{op} : {self.buffers[source].type} {word} {made.type}")
        self.buffers.append(made._replace(name=name))

    def call(self):
        operands = f"%a, {self.below(8)}, {self.value('f32', 1)}"
        self.let(f"func.call @bump({operands}) : (memref<8xf32>, index, f32) -> f32", "f32")

    # Control

    def yielding(self, dialect, types, fixed=None):
        self.statements(self.pick(1, 1, 2))
        values = [fixed or self.value(type) for type in types]
        self.emit(f"{dialect}.yield {', '.join(values)}{' : ' * bool(types)}{', '.join(types)}")

    def results(self, types):
        """The start and the end of an operation's first line, and its results."""
        name = self.name()
        ends = (f"{name}:{len(types)} = ", f" -> ({', '.join(types)})") if types else ("", "")
        return *ends, [(f"{name}#{k}", type) for k, type in enumerate(types)]

    def types(self):
        return self.pick([], [], ["f32"], ["i32"], ["f32", "f32"], ["index"])

    def loop(self):
        dialect, counter, types = self.pick("affine", "scf"), self.name(), self.types()
        lower, upper, step = self.rng.randint(-2, 1), self.rng.randint(2, 4), self.pick(1, 1, 2, 3)
        if dialect == "affine":
            low, high = self.applied(str(lower), self.affine()), self.applied(str(upper), self.affine())
            span = f"{self.pick(lower, f'max {low}')} to {self.pick(upper, '%n', f'min {high}')} step {step}"
        else:
            high = self.pick(self.constant(upper), "%size", self.below(5))
            span = f"{self.constant(lower)} to {high} step {self.constant(step)}"
        carried = [(self.name(), type) for type in types]
        firsts = ", ".join(f"{name} = {self.value(type, 1)}" for name, type in carried)
        start, end, results = self.results(types)
        head = f"{start}{dialect}.for {counter} = {span}{f' iter_args({firsts})' * bool(types)}{end}"
        with self.region(head, [(counter, "index"), *carried], [counter] * (dialect == "affine")):
            counts = types in (["index"], ["i32"]) and self.rng.random() < 0.7
            more = counts and self.let(f"arith.addi {carried[0][0]}, {self.constant(3, *types)} : {types[0]}")
            self.yielding(dialect, types, more)
        self.values += results

    def branch(self):
        dialect, types = self.pick("affine", "scf"), self.types()
        constraint = f"{self.affine()} {self.pick('>=', '>=', '==')} 0"
        test = self.applied(constraint, kind="set") if dialect == "affine" else self.truth(1)
        start, end, results = self.results(types)
        for head in [f"{start}{dialect}.if {test}{end}", "else"][: 2 if types else self.pick(1, 2)]:
            with self.region(head):
                self.yielding(dialect, types)
        self.values += results

    def parallel(self):
        """The real run takes the iterations in order, so they may race."""
        counter, form = self.name(), self.pick("affine", "scf", "forall")
        op, type = self.pick(("addf", "f32"), ("maximumf", "f32"), ("muli", "i32"), ("andi", "i32"))
        start, end, results = self.results([type] * (form != "forall"))
        if form == "affine":
            head = f'affine.parallel ({counter}) = (1) to (min(symbol(%n), 4)) step (2) reduce ("{op}")'
        elif form == "scf":
            span = f"({self.constant(0)}) to (%size) step ({self.constant(2)})"
            head = f"scf.parallel ({counter}) = {span} init ({self.value(type, 1)})"
        else:
            head = f"scf.forall ({counter}) = (1) to (%size) step (2)"
        with self.region(start + head + end, [(counter, "index")], [counter] * (form == "affine")):
            self.store()
            value = self.value(type)
            if form == "affine":
                self.emit(f"affine.yield {value} : {type}")
            elif form == "scf":
                with self.region(f"scf.reduce({value} : {type})"):
                    self.emit(f"^bb0(%left: {type}, %right: {type}):")
                    self.emit(f"scf.reduce.return {self.let(f'arith.{op} %left, %right : {type}')} : {type}")
        self.values += results

    def statements(self, count):
        for _ in range(count):
            nested = [self.loop, self.loop, self.loop, self.branch, self.branch, self.parallel, self.scratch]
            room = self.depth < 3 and len(self.lines) < 60
            self.pick(*[self.store] * 3, self.dynamic, self.view, self.call, *nested * room)()


def function(rng):
    writer = Writer(rng)
    writer.emit(f"%size = memref.dim %d, {writer.constant(0)} : memref<?xf64>")
    writer.statements(3)
    writer.emit(f"return {', '.join(writer.value(type, 1) for type in RESULTS)} : {', '.join(RESULTS)}")
    arguments = ", ".join(f"%{name}: {type}" for name, type in ARGUMENTS.items())
    head = f"func.func @f({arguments}) -> ({', '.join(RESULTS)}) {{"
    return "\n".join([CALLEE, head, *writer.lines, "}\n"])
