"""Supple beside ONNX Runtime on the published MiniLM file: speed, cold start, memory and error.

Each engine has a process of its own with an empty cache, and the processes take turns, so that
noise falls on both alike. The stream changes shape on every call.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from huggingface_hub import hf_hub_download

ENGINES = ("supple", "onnxruntime")
THREADS = len(os.sched_getaffinity(0))
SHAPES = [
    (1, 1),
    (1, 9),
    (2, 24),
    (1, 37),
    (8, 16),
    (1, 128),
    (4, 61),
    (3, 200),
    (1, 512),
    (8, 128),
]
COLD_STARTS = 5
ROUNDS = 7

Array = npt.NDArray[Any]
Feed = dict[str, Array]


def make_feed(batch: int, length: int) -> Feed:
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length - length // 4 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def loader(engine: str) -> Callable[[str], Callable[[Feed], Any]]:
    """Imports the engine, so that loading can be timed without that."""
    if engine == "supple":
        import supple

        def load_ours(path: str) -> Callable[[Feed], Any]:
            program = supple.load(path, threads=THREADS)
            return lambda feed: program(**feed)

        return load_ours

    import onnxruntime

    def load_theirs(path: str) -> Callable[[Feed], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(path, options)
        return lambda feed: session.run(None, feed)[0]

    return load_theirs


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def serve(pipe: Connection, engine: str, path: str, cache: str) -> None:
    os.environ["SUPPLE_CACHE_DIR"] = cache
    load, feeds = loader(engine), [make_feed(*shape) for shape in SHAPES]
    start = time.perf_counter()
    run = load(path)
    run(feeds[2])
    pipe.send((time.perf_counter() - start, peak_megabytes()))
    while request := pipe.recv():
        if request == "outputs":
            pipe.send([run(feed) for feed in feeds])
            continue
        times = []
        for feed in feeds[:2] + feeds:  # The first two wake the threads.
            start = time.perf_counter()
            run(feed)
            times.append(1000 * (time.perf_counter() - start))
        pipe.send((times[2:], peak_megabytes()))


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


def main(folder: str) -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    starts: dict[str, list[tuple[float, float]]] = {engine: [] for engine in ENGINES}
    pipes: dict[str, Connection] = {}
    for engine in ENGINES * COLD_STARTS:
        if engine in pipes:
            pipes[engine].send(None)
        time.sleep(0.25)
        pipes[engine] = start_engine(engine, path, folder)
        starts[engine].append(pipes[engine].recv())
    rounds = [[ask(pipes[engine], "times") for engine in ENGINES] for _ in range(ROUNDS)]
    ours, theirs = (ask(pipes[engine], "outputs") for engine in ENGINES)
    for pipe in pipes.values():
        pipe.send(None)

    print(f"{f'{THREADS} threads':28}{'Supple':>12}{'ONNX Runtime':>15}{'ratio':>10}")
    medians = np.median([[times for times, _ in both] for both in rounds], axis=0)
    for shape, times in zip(SHAPES, medians.T, strict=True):
        row("{} x {}".format(*shape), list(times), "ms")
    row("geometric mean", [statistics.geometric_mean(times) for times in medians], "ms")
    seconds, megabytes = np.median([starts[engine] for engine in ENGINES], axis=1).T
    row("load and first call", list(1000 * seconds), "ms")
    row("peak memory by then", list(megabytes), "MB")
    row("peak memory after all", [peak for _, peak in rounds[-1]], "MB")
    error = max(np.abs(a - b).max() for a, b in zip(ours, theirs, strict=True))
    print(f"largest difference {error:.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
