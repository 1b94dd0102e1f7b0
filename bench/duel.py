"""Supple beside ONNX Runtime on one file: speed, cold start, memory and error.

Each engine has a process of its own with an empty cache, and the processes take turns, so that
noise falls on both alike. The stream changes shape on every call.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

ENGINES = ("supple", "onnxruntime")
THREADS = len(os.sched_getaffinity(0))
NEW_TOKENS = 32

Array = npt.NDArray[Any]
Call = list[Array]
Run = Callable[..., Any]
Driver = Callable[[Run, Call], Any]  # Makes one request of a model, and returns its answer.


def call_once(run: Run, call: Call) -> Any:
    return run(*call)[0]


def decode_greedily(run: Run, call: Call) -> Array:
    """The model takes tokens and a cache, and returns the next logits and the grown cache."""
    tokens, *cache = call
    chosen = []
    for _ in range(NEW_TOKENS):
        logits, *cache = run(tokens, *cache)
        tokens = logits.argmax(-1)[:, None]
        chosen.append(np.asarray(tokens))
    return np.concatenate(chosen, 1)


def loader(engine: str) -> Callable[[str], Run]:
    """Imports the engine, so that loading can be timed without that."""
    if engine == "supple":
        import supple

        def load_ours(path: str) -> Run:
            program = supple.load(path, threads=THREADS)
            return program if len(program.outputs) > 1 else lambda *call: [program(*call)]

        return load_ours

    import onnxruntime

    def load_theirs(path: str) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(path, options)
        names = [given.name for given in session.get_inputs()]
        return lambda *call: session.run(None, dict(zip(names, call, strict=True)))

    return load_theirs


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def in_new_process(work: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def serve(pipe: Connection, engine: str, path: str, cache: str) -> None:
    os.environ["SUPPLE_CACHE_DIR"] = cache
    load, (calls, drive) = loader(engine), pipe.recv()
    start = time.perf_counter()
    run = load(path)
    run(*calls[0])
    pipe.send((time.perf_counter() - start, peak_megabytes()))
    while request := pipe.recv():
        if request == "outputs":
            pipe.send([drive(run, call) for call in calls])
            continue
        run(*calls[0])  # It wakes the threads.
        times = []
        for call in calls:
            start = time.perf_counter()
            drive(run, call)
            times.append(1000 * (time.perf_counter() - start))
        pipe.send((times, peak_megabytes()))


def start_engine(engine: str, path: str, folder: str) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(
        target=serve, args=(theirs, engine, path, tempfile.mkdtemp(dir=folder)), daemon=True
    ).start()
    theirs.close()
    return ours


def ask(pipe: Connection, request: str) -> Any:
    time.sleep(0.25)  # The other engine's threads stop spinning.
    pipe.send(request)
    return pipe.recv()


def row(label: str, values: list[float], unit: str) -> None:
    ours, theirs = values
    print(f"{label:28}{ours:9.2f} {unit}{theirs:12.2f} {unit}{theirs / ours:9.2f}x")


def duel(
    path: str, calls: list[Call], drive: Driver = call_once, cold_starts: int = 5, rounds: int = 7
) -> None:
    starts: dict[str, list[tuple[float, float]]] = {engine: [] for engine in ENGINES}
    pipes: dict[str, Connection] = {}
    with tempfile.TemporaryDirectory() as folder:
        for engine in ENGINES * cold_starts:
            if engine in pipes:
                pipes[engine].send(None)
            time.sleep(0.25)
            pipes[engine] = start_engine(engine, path, folder)
            pipes[engine].send((calls, drive))
            starts[engine].append(pipes[engine].recv())
        ours, theirs = (ask(pipes[engine], "outputs") for engine in ENGINES)
        timed = [[ask(pipes[engine], "times") for engine in ENGINES] for _ in range(rounds)]
        for pipe in pipes.values():
            pipe.send(None)

    print(f"{f'{THREADS} threads':28}{'Supple':>12}{'ONNX Runtime':>15}{'ratio':>10}")
    medians = np.median([[times for times, _ in both] for both in timed], axis=0)
    for call, times in zip(calls, medians.T, strict=True):
        row(" x ".join(map(str, call[0].shape)), list(times), "ms")
    means = [statistics.geometric_mean(times) for times in medians]
    row("geometric mean", means, "ms")
    if drive is decode_greedily:
        rates = [1000 * NEW_TOKENS / mean for mean in means]
        print(f"{'tokens per second':28}{rates[0]:9.1f}{rates[1]:15.1f}")
    seconds, megabytes = np.median([starts[engine] for engine in ENGINES], axis=1).T
    row("load and first call", list(1000 * seconds), "ms")
    row("peak memory by then", list(megabytes), "MB")
    row("peak memory after all", [peak for _, peak in timed[-1]], "MB")
    error = max(np.abs(a - b).max() for a, b in zip(ours, theirs, strict=True))
    largest = max(np.abs(answer).max() for answer in theirs)
    print(f"largest difference {error:.1e}, in values up to {largest:.1e}", flush=True)
