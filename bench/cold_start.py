"""From a file to the first answer: the C example on a saved MiniLM, beside ONNX Runtime.

Supple's time is that of the whole process, start and exit included. ONNX Runtime's is that of
making a session and calling it once, in a fresh process that has already imported it.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from duel import in_new_process, loader, row
from published_model import minilm_path

import supple

EXAMPLE = Path(__file__).parents[1] / "build/release/serve"
IDS = np.array([[101, 7592, 2088, 102]])
CALL = (IDS, np.ones_like(IDS), np.zeros_like(IDS))
ROUNDS = 9


def time_onnxruntime(path: str) -> float:
    load = loader("onnxruntime")
    start = time.perf_counter()
    run = load(path)
    run(*CALL)
    return time.perf_counter() - start


def main() -> None:
    path = minilm_path()
    program = supple.load(path)
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        program.save(saved := Path(folder, "model.supple"))
        for _ in range(ROUNDS):
            start = time.perf_counter()
            printed = subprocess.check_output([EXAMPLE, saved])
            ours.append(time.perf_counter() - start)
            theirs.append(in_new_process(time_onnxruntime, path))
    np.testing.assert_array_equal(np.array(printed.split(), np.float32), program(*CALL)[0, 0])
    row("load and first call", [1000 * statistics.median(times) for times in (ours, theirs)], "ms")


if __name__ == "__main__":
    main()
