"""Time Supple on a GPU beside eager and Inductor with dynamic shapes.

Each engine's results are checked against eager's before anything is timed. The engines take turns;
a call's time is its median over the rounds, and a workload's the geometric mean over its calls.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from workloads import WORKLOADS, Call, Hidden, randomised, tokens

import supple

# Each fusion workload's first axis grows this much, to take its data well out of a GPU's cache.
GROWTH = 64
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


def grown(call: Call, growth: int) -> Call:
    return tuple(
        x.repeat(growth, *[1] * (x.dim() - 1)) if len(x) == len(call[0]) else x for x in call
    )


def norm_backward_call(rows: int) -> Call:
    x, weight = torch.randn(rows, 768), torch.randn(768)
    _, mean, scale = torch.native_layer_norm(x, [768], weight, weight, 1e-5)
    return torch.randn(rows, 768), x, mean, scale, weight


def jobs(growth: int) -> Iterator[Job]:
    from transformers import BertConfig, BertModel

    for name, workload in WORKLOADS.items():
        if workload.group != "model":
            factor = growth if workload.group == "fusion" else 1
            calls = [grown(call, factor) for call in workload.calls()]
            yield Job(name, workload.group, randomised(workload.build()), calls)
    calls = [norm_backward_call(rows * growth) for rows in (128, 17, 700)]
    yield Job("norm_backward", "fusion", NormBackward(), calls)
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


def race(job: Job, device: str, copy_rate: float) -> float:
    """Print a row, and return Supple's speed over Inductor's."""
    torch._dynamo.reset()
    module = job.module.eval().to(device, job.dtype)
    inductor = torch.compile(copy.deepcopy(module), dynamic=True)
    engines: list[Callable[..., Any]] = [module, inductor, supple.compile(module)]
    times, shares = [], []
    for call in (tuple(x.to(device) for x in call) for call in job.calls):
        expected = pytree.tree_leaves(module(*call))
        for run in engines[1:]:
            for got, want in zip(pytree.tree_leaves(run(*call)), expected, strict=True):
                allowed = TOLERANCES[job.dtype] * want.abs().max().item()
                torch.testing.assert_close(got, want, rtol=0, atol=allowed)
        times.append(time_in_turns(engines, call))
        shares.append(sum(x.nbytes for x in [*call, *expected]) / times[-1][2][1] / copy_rate)
    eager, peer, ours = (
        statistics.geometric_mean(total for _, total in own) for own in zip(*times, strict=True)
    )
    host = min(row[2][0] for row in times)
    share = f"{max(shares):.0%}" if job.group == "fusion" else ""
    figures = "".join(f"{1e6 * seconds:12.1f}" for seconds in (eager, peer, ours, host))
    print(f"{job.name:16}{figures}{peer / ours:11.2f}x{share:>12}", flush=True)
    return peer / ours


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="groups or workloads (default: all)")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--growth", type=int, default=GROWTH)
    args = parser.parse_args()
    if args.device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.manual_seed(0)
    source = torch.ones(args.growth << 20, device=args.device)
    copy_seconds = time_in_turns([torch.empty_like(source).copy_], (source,))[0][1]
    copy_rate = 2 * source.nbytes / copy_seconds
    print(f"A copy moves {copy_rate / 1e9:.0f} GB/s. Times are in microseconds.")
    titles = ("eager", "inductor", "supple", "its host", "speed-up", "of a copy")
    print(" " * 16 + "".join(f"{title:>12}" for title in titles))
    chosen = (
        job
        for job in jobs(args.growth)
        if not args.names or {job.name, job.group} & set(args.names)
    )
    ratios = [race(job, args.device, copy_rate) for job in chosen]
    print(f"Geometric mean over Inductor: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
