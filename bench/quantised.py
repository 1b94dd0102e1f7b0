"""Race on quantised ONNX files, with real weights and real inputs.

    quantised.py [FILE ...] [--engines ort,supple] [--at-least 1.3]

ort, openvino, supple   run the quantised file
supple-own              runs the f32 file with precision="int8" or "int4"
ort-f32, supple-f32     run the f32 file, for scale

An engine's error is its RMS distance from the f32 file's results, over their RMS. Ours may be at
most 1.1 times ONNX Runtime's on the quantised file, or its speed does not count.
"""

from __future__ import annotations

import argparse
import os
import pickle
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from turns import THREADS, Started, report_means, take_turns, time_calls

PEERS, OURS = ("ort", "openvino"), ("supple", "supple-own")


def open_engine(engine: str, path: str, precision: str) -> Any:
    if engine.startswith("ort"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = THREADS, 3
        session = onnxruntime.InferenceSession(path, options)
        names = [given.name for given in session.get_inputs()]
        return lambda *call: session.run(None, dict(zip(names, call, strict=True)))[0]
    if engine == "openvino":
        import openvino

        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
        request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
        return lambda *call: request.infer(call, share_inputs=True).to_tuple()[0]
    import supple

    program = (
        supple.load(path, precision=precision) if engine == "supple-own" else supple.load(path)
    )
    return program if len(program.outputs) == 1 else lambda *call: program(*call)[0]


def start(engine: str, path: str, precision: str, data: str, cache: str) -> Started:
    os.environ["SUPPLE_CACHE_DIR"] = os.path.join(cache, engine)
    calls, expected = pickle.loads(Path(data).read_bytes())
    began = time.perf_counter()
    run = open_engine(engine, path, precision)
    run(*calls[0])
    cold = time.perf_counter() - began
    errors = []
    for call, want in zip(calls, expected, strict=True):
        kept = call[1].astype(bool) if len(call) > 1 else ...  # padded tokens are not judged
        errors.append(np.linalg.norm((run(*call) - want)[kept]) / np.linalg.norm(want[kept]))
    return {"cold": cold, "rms": float(np.mean(errors))}, lambda: time_calls(run, calls)


def prepare(source: str, name: str, folder: Path) -> None:
    exact, quantised, precision, calls = runpy.run_path(source)["FILES"][name](folder)
    expected = [open_engine("ort", exact, "")(*call) for call in calls]
    (folder / "calls.pickle").write_bytes(pickle.dumps((calls, expected)))
    (folder / "paths.pickle").write_bytes(pickle.dumps((exact, quantised, precision)))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--engines", default=",".join((*PEERS, *OURS, "ort-f32", "supple-f32")))
    parser.add_argument("--files", default=str(Path(__file__).with_name("quantised_files.py")))
    parser.add_argument("--keep", type=Path, default=Path(tempfile.gettempdir(), "supple-race"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--at-least", type=float, default=0)
    args = parser.parse_args()
    engines = list(dict.fromkeys(["ort", *args.engines.split(",")]))
    names = args.names or list(runpy.run_path(args.files)["FILES"])
    speedups: dict[str, list[float]] = {engine: [] for engine in engines if engine in OURS}
    for name in names:
        folder = args.keep / name
        if not (folder / "paths.pickle").exists():
            folder.mkdir(parents=True, exist_ok=True)
            prepare(args.files, name, folder)
        exact, quantised, precision = pickle.loads((folder / "paths.pickle").read_bytes())
        with tempfile.TemporaryDirectory() as cache:
            files = {e: exact if e.endswith(("f32", "own")) else quantised for e in engines}
            jobs = {
                e: (e, files[e], precision, str(folder / "calls.pickle"), cache) for e in engines
            }
            results = take_turns(start, jobs, args.rounds)
        ms = {
            e: 1e3 * statistics.geometric_mean(r["seconds"])
            for e, r in results.items()
            if "seconds" in r
        }
        best = min(ms[e] for e in PEERS if e in ms)
        print(name)
        for engine, result in results.items():
            if "error" in result:
                print(f"  {engine:11} failed: {result['error']}", flush=True)
                continue
            counts = result["rms"] <= 1.1 * results["ort"]["rms"]
            print(
                f"  {engine:11}{ms[engine]:9.2f} ms {best / ms[engine]:5.2f}x best peer  error "
                f"{result['rms']:.4f}{'' if counts else ' (too large)'}"
                f"  cold {result['cold']:.2f} s"
                f"  {result['mb']:.0f} MB",
                flush=True,
            )
            if engine in speedups and counts:
                speedups[engine].append(best / ms[engine])
    return int(not report_means(speedups, len(names), args.at_least))


if __name__ == "__main__":
    sys.exit(main())
