"""How near each kind of kernel comes to this machine's limits, and what changing shapes cost."""

import ctypes
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from published_model import make_call, minilm_path

import supple
from supple import build

RANDOM = np.random.default_rng(0)
FLOATS = 1 << 25  # In each large array: far more than any cache holds.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def floats(*shape: int) -> Any:
    return RANDOM.random(shape, np.float32)


def matrix(columns: int) -> Any:
    return floats(FLOATS // columns, columns)


def compiled(function: Callable[..., Any], arrays: Sequence[Any]) -> supple.Program:
    """With every size dynamic. Axes that are equal in the arrays are one size."""
    defined = build.Function()
    inputs = [
        defined.input(f"x{i}", array.dtype, [f"n{size}" for size in array.shape])
        for i, array in enumerate(arrays)
    ]
    results = function(*inputs)
    return defined.compile(*(results if isinstance(results, tuple) else [results]))


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_time(call: Callable[[], Any]) -> float:
    return min(seconds(call) for _ in range(9))


def measure_peaks() -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peaks.c"), Path(folder, "peaks")
        subprocess.run(
            ["cc", "-O3", "-march=native", "-fopenmp", source, "-o", program], check=True
        )
        bandwidth, random_rows, peak = map(float, subprocess.check_output([program]).split())
    return bandwidth, random_rows, peak


def layer_norm(x: build.Value) -> build.Value:
    return build.apply("layer_norm", x, axis=-1, epsilon=1e-5)[0]


MEMORY_BOUND: dict[str, tuple[Callable[..., Any], Callable[[], list[Any]]]] = {
    "pointwise": (lambda x, y: build.relu(x * 2 + y), lambda: [matrix(1024), floats(1024)]),
    "transpose": (lambda x: x.permute(1, 0), lambda: [matrix(4000)]),
    "cat": (lambda x: build.cat([x[:, 300:] * 2, x[:, :300]], 1), lambda: [matrix(1024)]),
    "inner reduction": (lambda x: x.sum(1), lambda: [matrix(1024)]),
    "outer reduction": (lambda x: x.sum(0), lambda: [matrix(1024)]),
    "sibling reductions": (lambda x: (x.sum(1), (x * x).sum(1)), lambda: [matrix(1024)]),
    "short rows": (lambda x: x.sum(1), lambda: [matrix(4)]),
    "one long row": (lambda x: x.sum(0), lambda: [floats(FLOATS)]),
    "layer norm": (layer_norm, lambda: [matrix(1024)]),
    "softmax": (build.softmax, lambda: [matrix(1024)]),
    "gather": (lambda x, ids: x[ids], lambda: [matrix(128), RANDOM.permutation(FLOATS // 128)]),
    "embedding bag": (
        lambda x, ids: x[ids].sum(1),
        lambda: [matrix(128), RANDOM.permutation(FLOATS // 128).reshape(-1, 16)],
    ),
}


def print_memory_bound(bandwidth: float, random_rows: float) -> None:
    print(f"Share of the memory bandwidth, {bandwidth / 1e9:.1f} GB/s read and written")
    for name, (function, make) in MEMORY_BOUND.items():
        arrays = make()
        program = compiled(function, arrays)
        results = program(*arrays)
        moved = sum(
            a.nbytes for a in (*arrays, *(results if isinstance(results, tuple) else [results]))
        )
        share = moved / best_time(functools.partial(program, *arrays)) / bandwidth
        print(f"  {name:20}{share:6.0%}")
    print(f"  {'random rows, in C':20}{random_rows / bandwidth:6.0%}")


def print_compute_bound(peak: float) -> None:
    print(f"Share of the FMA peak, {peak / 1e9:.0f} GFLOP/s")
    defined = build.Function()
    product = defined.input("x", "float32", ["m", 768]) @ defined.constant(floats(768, 3072))
    linear, x = defined.compile(product), floats(512, 768)
    print(f"  {'matmul':20}{2 * x.size * 3072 / best_time(lambda: linear(x)) / peak:6.0%}")
    heads = floats(12, 512, 64)
    attend = compiled(lambda q: build.apply("attention", q, q, q, scale=0.125)[0], [heads])
    print(
        f"  {'attention':20}{4 * heads.size * 512 / best_time(lambda: attend(heads)) / peak:6.0%}"
    )


def new_over_repeated(
    program: supple.Program, make: Callable[[int], Sequence[Any]], sizes: range
) -> float:
    """The median, over sizes, of a first call's time over that of a second on other arrays."""
    program(*make(sizes[-1] + 1))
    ratios = []
    for size in RANDOM.permutation(sizes):
        first, second = (seconds(functools.partial(program, *make(size))) for _ in range(2))
        ratios.append(first / second)
    return statistics.median(ratios)


def print_shape_costs(model: str) -> None:
    print("A shape never seen before, over a repeated one")
    norm = compiled(layer_norm, [floats(2, 3)])
    ratio = new_over_repeated(norm, lambda n: [floats(8, n)], range(200, 700))
    print(f"  {'layer norm':20}{ratio:6.2f}")
    minilm = supple.load(model)
    ratio = new_over_repeated(minilm, lambda n: make_call(1, n), range(8, 128))
    print(f"  {'MiniLM':20}{ratio:6.2f}")

    print("The arena over the peak of live bytes, for MiniLM")
    for shape in ("1x9", "4x61", "8x128", "1x512"):
        command = [sys.executable, "-m", "supple", "bench", model, "--seconds=0.01"]
        printed = subprocess.check_output([*command, "--json", f"--shape=input_ids={shape}"])
        (call,) = json.loads(printed)["shapes"]
        print(f"  {shape:20}{call['arena_bytes'] / call['live_bytes']:6.2f}")


def main() -> None:
    # As in the race, malloc keeps freed pages, or large outputs would be timed faulting in.
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    bandwidth, random_rows, peak = measure_peaks()
    print_memory_bound(bandwidth, random_rows)
    print_compute_bound(peak)
    print_shape_costs(minilm_path())


if __name__ == "__main__":
    main()
