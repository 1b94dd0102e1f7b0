"""What a small call costs under `torch.compile`, beside the least that any backend could cost.

That floor is a backend which computes once, and then hands back the same results.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from turns import time_calls
from workloads import WORKLOADS

import supple

ROUNDS = 5


def idle_backend(graph: Callable[..., Any], examples: list[Any]) -> Callable[..., Any]:
    kept: list[Any] = []

    def run(*inputs: Any) -> Any:
        if not kept:
            kept.append(graph(*inputs))
        return kept[0]

    return run


ENGINES: dict[str, Callable[[Any], Any]] = {
    "floor": lambda model: torch.compile(model, backend=idle_backend, dynamic=True),
    "supple.compile": supple.compile,
    "backend": lambda model: torch.compile(model, backend="supple", dynamic=True),
}


def measure(run: Any, calls: list[Any]) -> float:
    torch.compiler.reset()  # Otherwise each call would test the other engine's guards too.
    for call in calls:
        run(*call)
    time.sleep(0.25)  # The previous engine's threads stop spinning.
    return statistics.geometric_mean(time_calls(run, calls))


def main() -> None:
    torch.set_grad_enabled(False)
    for name, workload in WORKLOADS.items():
        if workload.group != "small":
            continue
        model, calls = workload.build().eval(), workload.calls()
        rounds = [[measure(wrap(model), calls) for wrap in ENGINES.values()] for _ in range(ROUNDS)]
        medians = [1e6 * statistics.median(times) for times in zip(*rounds, strict=True)]
        print(name, *(f"{e} {us:.1f} us" for e, us in zip(ENGINES, medians, strict=True)), sep="  ")


if __name__ == "__main__":
    main()
