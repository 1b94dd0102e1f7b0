"""How the time to load an ONNX file grows with its graph, for graphs that are large in one way.

Each kind is loaded at two sizes with an empty cache. The exponent is 1 where time is linear.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import onnx.parser

import supple

FACTOR = 4
KINDS: dict[str, tuple[Callable[[int], str], int]] = {}


def kind(size: int) -> Callable[[Callable[[int], str]], Callable[[int], str]]:
    """Lists a function from a size to a graph's text, with the smaller size to try."""

    def add(function: Callable[[int], str]) -> Callable[[int], str]:
        KINDS[function.__name__] = (function, size)
        return function

    return add


def each(count: int, pattern: str, separator: str = ", ") -> str:
    """`#` stands for the item's number, and `@` for the next."""
    items = (pattern.replace("#", str(i)).replace("@", str(i + 1)) for i in range(count))
    return separator.join(items)


def chain(count: int, link: str, inputs: str = "", constants: str = "") -> str:
    return f"""(float[n, 4] x0 {inputs}) => (float[?, ?] x{count}) {constants}
        {{ {each(count, link, " ")} }}"""


def variadic(count: int, op: str, shape: str) -> str:
    return f"""({each(count, f"float[{shape}] x#")}) => (float[?, ?] y)
        {{ c = {op}({each(count, "x#")}) y = Relu(c) }}"""


def nest(depth: int, level: str, innermost: str) -> str:
    """Each level makes `y#` of `x#`, and `$` stands for the levels inside it."""
    text = innermost.replace("#", str(depth))
    for i in reversed(range(depth)):
        text = level.replace("#", str(i)).replace("@", str(i + 1)).replace("$", text)
    return f"(float[n] x0, int64 k, bool p) => (float[?] y0) {{ {text} }}"


LOOP = """y# = Loop(k, "", x#) <body = g# (int64 i#, bool c#, float[?] x@)
    => (bool d#, float[?] y@) { d# = Identity(c#) $ }>"""
BRANCH = """y# = If(p) <then_branch = t# () => (float[?] y@) { x@ = Tanh(x#) $ },
    else_branch = e# () => (float[?] z#) { z# = Neg(x#) }>"""


@kind(250)
def concat_of_lengths(count: int) -> str:
    return variadic(count, "Concat<axis=0>", "n#, 4")


@kind(250)
def concat_of_widths(count: int) -> str:
    return variadic(count, "Concat<axis=1>", "b, n#")


@kind(250)
def concat_of_features(count: int) -> str:
    return variadic(count, "Concat<axis=1>", "n, 3")


@kind(250)
def sum_of_inputs(count: int) -> str:
    return variadic(count, "Sum", "n, 4")


@kind(250)
def max_of_unnamed_sizes(count: int) -> str:
    return variadic(count, "Max", "?, 4")


@kind(250)
def split(count: int) -> str:
    return f"""(float[n, 4] x) => ({each(count, "float[?, ?] y#")})
        {{ {each(count, "y#")} = Split<axis=0, num_outputs={count}>(x) }}"""


@kind(250)
def split_into_columns(count: int) -> str:
    return f"""(float[n, {count}] x) => ({each(count, "float[?, ?] y#")})
        {{ {each(count, "y#")} = Split<axis=1, num_outputs={count}>(x) }}"""


@kind(250)
def outputs_of_one_input(count: int) -> str:
    return f"""(float[n, 4] x) => ({each(count, "float[?, ?] y#")})
        {{ {each(count, "k# = Constant<value_float=@.5>() y# = Mul(x, k#)", " ")} }}"""


@kind(250)
def separate_inputs(count: int) -> str:
    return f"""({each(count, "float[n#, 4] x#")}) => ({each(count, "float[?, ?] y#")})
        {{ {each(count, "y# = Softmax(x#)", " ")} }}"""


@kind(250)
def embedding_tables(count: int) -> str:
    return f"""(float[9, 4] table, {each(count, "int64[n] x#")}) => (float[?, ?] y)
        {{ {each(count, "e# = Gather(table, x#)", " ")}
        y = Concat<axis=1>({each(count, "e#")}) }}"""


@kind(1000)
def chain_of_pointwise(count: int) -> str:
    return chain(count, "t# = Tanh(x#) x@ = Add(t#, x#)")


@kind(250)
def chain_of_matmuls(count: int) -> str:
    return chain(count, "t# = MatMul(x#, w) x@ = Softmax(t#)", ", float[4, 4] w")


@kind(1000)
def chain_of_views(count: int) -> str:
    link = "t# = Transpose(x#) x@ = Reshape(t#, rows)"
    return chain(count, link, constants="<int64[2] rows = {-1, 4}>")


@kind(100)
def chain_of_concats(count: int) -> str:
    return chain(count, "x@ = Concat<axis=0>(x#, p#)", ", " + each(count, "float[m#, 4] p#"))


@kind(25)
def chain_of_cuts(count: int) -> str:
    link = "s# = Shape(p#) x@ = Slice(x#, zero, s#)"
    return chain(count, link, ", " + each(count, "float[m#] p#"), "<int64[1] zero = {0}>")


@kind(100)
def chain_of_filters(count: int) -> str:
    link = "m# = ReduceMax<keepdims=0>(x#, last) k# = Cast<to=9>(m#) x@ = Compress<axis=0>(x#, k#)"
    return chain(count, link, constants="<int64[1] last = {1}>")


@kind(100)
def chain_of_branches(count: int) -> str:
    link = """x@ = If(p) <then_branch = t# () => (float[?, ?] a#) { a# = Tanh(x#) },
        else_branch = e# () => (float[?, ?] b#) { b# = Neg(x#) }>"""
    return chain(count, link, ", bool p")


@kind(50)
def chain_of_growing_loops(count: int) -> str:
    link = """x@ = Loop(k, "", x#) <body = g# (int64 i#, bool c#, float[?, 4] a#)
        => (bool d#, float[?, 4] b#) { d# = Identity(c#) b# = Concat<axis=0>(a#, x0) }>"""
    return chain(count, link, ", int64 k")


@kind(7)
def nested_loops(depth: int) -> str:
    return nest(depth, LOOP, "y# = Tanh(x#)")


@kind(7)
def nested_growing_loops(depth: int) -> str:
    return nest(depth, LOOP, "y# = Concat<axis=0>(x#, x0)")


@kind(7)
def nested_branches(depth: int) -> str:
    return nest(depth, BRANCH, "y# = Concat<axis=0>(x#, x0)")


def model_of(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> g {graph}')


def load_seconds(graph: str) -> float:
    """The process's CPU time, which other work on the machine disturbs least."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model_of(graph), path := Path(folder) / "model.onnx")
        os.environ["SUPPLE_CACHE_DIR"] = folder
        start = time.process_time()
        supple.load(path, threads=1)
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"all by default: {', '.join(KINDS)}")
    load_seconds(chain_of_pointwise(1))  # It starts LLVM.
    for name in parser.parse_args().kinds or KINDS:
        graph, size = KINDS[name]
        small, large = load_seconds(graph(size)), load_seconds(graph(FACTOR * size))
        print(
            f"{name:24}{size:5}:{small:6.2f} s{FACTOR * size:6}:{large:6.2f} s"
            f"   exponent {math.log(large / small, FACTOR):.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
