"""Time Supple on a GPU beside eager and Inductor with dynamic shapes, with and without CUDA graphs.

Each engine's results are checked against eager's before anything is timed. The engines take turns;
a call's time is its median over the rounds, and a workload's the geometric mean over its calls.
"""

import argparse
import copy
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from workloads import WORKLOADS, Call, Hidden, randomised, tokens

import supple

# Each fusion workload's first axis grows this much, to take its data well out of a GPU's cache.
GROWTH = 64
ENGINES = ("eager", "inductor", "supple")
COLUMNS = (*ENGINES, *(f"{name} graph" for name in ENGINES), "supple host")
ROUNDS = 5
TURN_SECONDS = 0.02
TOLERANCES = {torch.float32: 2e-4, torch.float16: 2e-2}  # of the largest expected magnitude


@dataclass
class Job:
    name: str
    group: str
    module: nn.Module
    calls: list[Call]
    dtype: torch.dtype = torch.float32


class NormBackward(nn.Module):
    def forward(self, gradient: Tensor, x: Tensor, mean: Tensor, scale: Tensor, w: Tensor) -> Any:
        backward = torch.ops.aten.native_layer_norm_backward
        return backward(gradient, x, [768], mean, scale, w, w, [True] * 3)


class CausalAttention(nn.Module):
    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def grown(call: Call, growth: int) -> Call:
    return tuple(
        x.repeat(growth, *[1] * (x.dim() - 1)) if len(x) == len(call[0]) else x for x in call
    )


def norm_backward_call(rows: int) -> Call:
    x, weight = torch.randn(rows, 768), torch.randn(768)
    _, mean, scale = torch.native_layer_norm(x, [768], weight, weight, 1e-5)
    return torch.randn(rows, 768), x, mean, scale, weight


def jobs(growth: int) -> Iterator[Job]:
    for name, workload in WORKLOADS.items():
        if workload.group != "model":
            factor = growth if workload.group == "fusion" else 1
            calls = [grown(call, factor) for call in workload.calls()]
            yield Job(name, workload.group, randomised(workload.build()), calls)
    calls = [norm_backward_call(rows * growth) for rows in (128, 17, 700)]
    yield Job("norm_backward", "fusion", NormBackward(), calls)
    sizes = ((2, 200), (1, 37), (1, 2048))
    calls = [tuple(torch.randn(b, heads, n, 128) for heads in (32, 8, 8)) for b, n in sizes]
    yield Job("causal_attention", "model", CausalAttention(), calls, torch.float16)
    from transformers import BertConfig, BertModel

    bert = Hidden(BertModel(BertConfig(), add_pooling_layer=False))
    yield Job("bert", "model", bert, tokens((2, 24), (1, 128), (8, 200), (4, 512)), torch.float16)


def seconds_for(run: Callable[..., Any], call: Call, count: int) -> tuple[float, float]:
    """For one call of `count`: until the host is free, and until the device is."""
    wait: Callable[[], None] = torch.cuda.synchronize if call[0].is_cuda else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(count):
        run(*call)
    queued = time.perf_counter()
    wait()
    return (queued - start) / count, (time.perf_counter() - start) / count


def time_in_turns(engines: list[Callable[..., Any]], call: Call) -> list[tuple[float, float]]:
    count = min(max(int(TURN_SECONDS / seconds_for(engines[0], call, 3)[1]), 1), 200)
    rounds = [[seconds_for(run, call, count) for run in engines] for _ in range(ROUNDS)]
    return [
        (statistics.median(host for host, _ in own), statistics.median(total for _, total in own))
        for own in zip(*rounds, strict=True)
    ]


def check(got: Any, expected: list[Tensor], dtype: torch.dtype) -> None:
    for ours, want in zip(pytree.tree_leaves(got), expected, strict=True):
        allowed = TOLERANCES[dtype] * want.abs().max().item()
        torch.testing.assert_close(ours, want, rtol=0, atol=allowed)


def as_graph(run: Callable[..., Any], call: Call) -> tuple[Callable[..., Any], Any]:
    """A function that replays the call as a CUDA graph, and the results that it writes."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run(*call)
    graph.replay()
    return lambda *_: graph.replay(), results


def time_call(engines: dict[str, Callable[..., Any]], call: Call, job: Job) -> dict[str, float]:
    """The seconds in each column, and the bytes that the call must read and write."""
    expected = pytree.tree_leaves(engines["eager"](*call))
    runs = dict(engines)
    for name, run in engines.items():
        check(run(*call), expected, job.dtype)
        # Transformers' eager code may read its mask on the host, which no graph can capture.
        if call[0].is_cuda and (name != "eager" or job.group != "model"):
            runs[f"{name} graph"], results = as_graph(run, call)
            check(results, expected, job.dtype)
    times = dict(zip(runs, time_in_turns(list(runs.values()), call), strict=True))
    moved = sum(x.nbytes for x in [*call, *expected])
    totals = {name: total for name, (_, total) in times.items()}
    return totals | {"supple host": times["supple"][0], "bytes": moved}


def race(job: Job, device: str, copy_rate: float) -> dict[str, Any]:
    """Print a row, and return its figures."""
    torch._dynamo.reset()
    module = job.module.eval().to(device, job.dtype)
    inductor = torch.compile(copy.deepcopy(module), dynamic=True)
    runs: list[Callable[..., Any]] = [module, inductor, supple.compile(module)]
    engines = dict(zip(ENGINES, runs, strict=True))
    calls = [
        time_call(engines, tuple(x.to(device, dtype_for(x, job)) for x in call), job)
        for call in job.calls
    ]
    means = {
        name: statistics.geometric_mean(call[name] for call in calls)
        for name in COLUMNS
        if name in calls[0]
    }
    speed_up = means["inductor"] / means["supple"]
    share = max(call["bytes"] / call["supple"] / copy_rate for call in calls)
    cells = [f"{1e6 * means[name]:.1f}" if name in means else "" for name in COLUMNS]
    print_row(job.name, [*cells, f"{speed_up:.2f}x", f"{share:.0%}" * (job.group == "fusion")])
    return {"group": job.group, "speed_up": speed_up, "seconds": means, "calls": calls}


def dtype_for(x: Tensor, job: Job) -> torch.dtype:
    return job.dtype if x.is_floating_point() else x.dtype


def print_row(title: str, cells: list[str]) -> None:
    print(f"{title:16}" + "".join(f"{cell:>15}" for cell in cells), flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="groups or workloads (default: all)")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--growth", type=int, default=GROWTH)
    parser.add_argument("--json", type=Path, help="write the figures here after each workload")
    args = parser.parse_args()
    if args.device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.manual_seed(0)
    source = torch.ones(args.growth << 20, device=args.device)
    copy_seconds = time_in_turns([torch.empty_like(source).copy_], (source,))[0][1]
    copy_rate = 2 * source.nbytes / copy_seconds
    print(f"A copy moves {copy_rate / 1e9:.0f} GB/s. Times are in microseconds.")
    print_row("", [*COLUMNS, "speed-up", "of a copy"])
    figures, failures = {}, []
    for job in jobs(args.growth):
        if args.names and not {job.name, job.group} & set(args.names):
            continue
        try:
            figures[job.name] = race(job, args.device, copy_rate)
        except (AssertionError, RuntimeError):
            # Time on a GPU is short, so the other workloads still run.
            traceback.print_exc()
            failures.append(job.name)
        if args.json:
            args.json.write_text(json.dumps({"workloads": figures, "stats": supple.stats()}))
    print(f"Fallbacks: {supple.stats()['fallback_ops'] or 'none'}")
    if failures:
        sys.exit(f"These failed: {', '.join(failures)}")
    ratios = [row["speed_up"] for row in figures.values()]
    print(f"Geometric mean over Inductor: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
