"""Time engines in processes of their own that take turns, so that noise falls on all alike."""

from __future__ import annotations

import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

THREADS = len(os.sched_getaffinity(0))
# An engine starts, and returns facts about itself and a function that times one round.
Started = tuple[dict[str, Any], Callable[[], list[float]]]


def peak_megabytes() -> float:
    with open("/proc/self/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) / 1024


def _serve(pipe: Connection, start: Callable[..., Started], arguments: tuple[Any, ...]) -> None:
    warnings.filterwarnings("ignore")
    try:
        facts, one_round = start(*arguments)
    except Exception as error:
        pipe.send({"error": f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"})
        return
    pipe.send(facts)
    while pipe.recv():
        pipe.send(one_round())
    pipe.send(peak_megabytes())


def take_turns(
    start: Callable[..., Started], engines: dict[str, tuple[Any, ...]], rounds: int
) -> dict[str, dict[str, Any]]:
    """For each engine: its facts, "seconds" (medians over the rounds) and "mb"; or "error"."""
    context = multiprocessing.get_context("spawn")
    results: dict[str, dict[str, Any]] = {}
    pipes: dict[str, Connection] = {}
    for name, arguments in engines.items():
        ours, theirs = context.Pipe()
        context.Process(target=_serve, args=(theirs, start, arguments)).start()
        theirs.close()
        try:
            results[name] = ours.recv()
        except EOFError:
            results[name] = {"error": "the process died"}
        if "error" not in results[name]:
            pipes[name] = ours
    timed: dict[str, list[list[float]]] = {name: [] for name in pipes}
    for _ in range(rounds):
        for name, pipe in pipes.items():
            time.sleep(0.25)  # the previous engine's threads stop spinning
            pipe.send(True)
            timed[name].append(pipe.recv())
    for name, pipe in pipes.items():
        pipe.send(False)
        results[name]["mb"] = pipe.recv()
        results[name]["seconds"] = [
            statistics.median(times) for times in zip(*timed[name], strict=True)
        ]
    return results


def time_calls(run: Callable[..., Any], calls: list[Any], seconds: float = 0.4) -> list[float]:
    """The median time of each call, with the calls made in rotation."""
    samples: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(samples[0]) < 3:
        for call, taken in zip(calls, samples, strict=True):
            began = time.perf_counter()
            run(*call)
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken[1:]) for taken in samples]


def report_means(speedups: dict[str, list[float]], workloads: int, at_least: float) -> bool:
    """Prints each engine's mean. Returns whether all ran every workload, and reach `at_least`."""
    means = {e: statistics.geometric_mean(s) for e, s in speedups.items() if len(s) == workloads}
    print(
        "geometric mean over the best peer:",
        ", ".join(f"{e} {means[e]:.2f}x" if e in means else f"{e} incomplete" for e in speedups),
    )
    return not any(means.get(engine, -1) < at_least for engine in speedups)
