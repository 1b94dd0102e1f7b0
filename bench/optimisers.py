"""`supple convert` beside other ONNX optimisers: node counts, and speed in ONNX Runtime."""

import collections
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import onnxsim
import onnxslim
import torch
from duel import Call
from published_model import make_call, minilm_path
from race import onnx_file
from workloads import WORKLOADS, randomised

OTHERS: dict[str, Any] = {
    "onnxslim": onnxslim.slim,
    "onnxsim": lambda model: onnxsim.simplify(model)[0],
    "onnxscript": onnxscript.optimizer.optimize,
}
ROUNDS = 15


def session_for(path: str, fused: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    options.optimized_model_filepath = str(fused)
    # Two sessions take turns in this process, and spinning would slow the other.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options)


def timed(session: Any, call: Call) -> tuple[float, Any]:
    feed = {given.name: x for given, x in zip(session.get_inputs(), call, strict=True)}
    start = time.perf_counter()
    answer = session.run(None, feed)[0]
    return time.perf_counter() - start, answer


def print_row(label: str, cells: list[Any]) -> None:
    print(f"{label:18}" + "".join(f"{cell:>11}" for cell in cells))


def compare(name: str, path: str, calls: list[Call], folder: Path) -> None:
    ours = str(folder / "ours.onnx")
    subprocess.run(
        [sys.executable, "-m", "supple", "convert", path, ours],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    counts = [len(onnx.load(path).graph.node)]
    counts += [len(optimise(onnx.load(path)).graph.node) for optimise in OTHERS.values()]
    counts.append(len(onnx.load(ours).graph.node))
    fused = [folder / "before.onnx", folder / "after.onnx"]
    sessions = [session_for(*pair) for pair in zip((path, ours), fused, strict=True)]
    ratios = []
    for call in calls:
        want, got = (timed(session, call)[1] for session in sessions)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max())
        times = [[timed(session, call)[0] for session in sessions] for _ in range(ROUNDS)]
        ratios.append(statistics.median(before / after for before, after in times))
    print_row(name, [*counts, f"{statistics.geometric_mean(ratios):.2f}x"])
    for label, file in zip(("the input", "the output"), fused, strict=True):
        kernels = collections.Counter(
            node.op_type
            for node in onnx.load(file).graph.node
            if node.domain or "Norm" in node.op_type
        )
        print(f"  ONNX Runtime fuses in {label}: {dict(sorted(kernels.items()))}", flush=True)


def main() -> None:
    warnings.filterwarnings("ignore")
    print_row("nodes", ["input", *OTHERS, "Supple", "speed-up"])
    with tempfile.TemporaryDirectory() as folder:
        calls = [make_call(*shape) for shape in [(1, 9), (2, 24), (1, 128), (4, 61)]]
        path = minilm_path()
        compare("published MiniLM", path, calls, Path(folder))
    for name in ("minilm", "distilgpt2", "resnet18"):
        workload = WORKLOADS[name]
        tensors = workload.calls()
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            path = onnx_file(randomised(workload.build()).eval(), workload, tensors[0], folder)
            compare(name, path, [[x.numpy() for x in call] for call in tensors], Path(folder))


if __name__ == "__main__":
    main()
