"""Race in bf16, with real weights and real inputs.

    half.py [MODEL ...] [--at-least 1.6]

eager      the model cast to bf16            supple       the same model, through supple.compile
openvino   the f32 file, with its bf16 hint  supple-own   the f32 model, with precision="bf16"

An engine's error is its RMS distance from f32. Ours may be at most 1.1 times eager's. On a CPU with
neither AMX nor BF16 the peers are slow or run in f32, so compare with supple-f32 there.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import quantised_files as real
from turns import THREADS, Started, report_means, take_turns, time_calls

MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased",
    "resnet18": "resnet18.a1_in1k",
}
PEERS, OURS = ("eager", "openvino"), ("supple", "supple-own")


def build(name: str) -> tuple[Any, list[Any], tuple[int, ...]]:
    import timm
    import torch
    import transformers

    class Hidden(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModel.from_pretrained(MODELS[name])

        def forward(self, ids: Any, mask: Any) -> Any:
            return self.model(input_ids=ids, attention_mask=mask).last_hidden_state

    if name == "resnet18":
        calls = real.photographs((2, 192, 256), (1, 224, 224), (1, 160, 160))
        return timm.create_model(MODELS[name], pretrained=True).eval(), calls, (0, 2, 3)
    calls = real.sentences(MODELS[name], 2)
    return Hidden().eval(), [*calls[::2], tuple(x.repeat(8, 0) for x in calls[3])], (0, 1)


def start(engine: str, name: str) -> Started:
    import torch

    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    model, calls, axes = build(name)
    tensors = [tuple(map(torch.tensor, call)) for call in calls]
    expected = [model(*call) for call in tensors]
    if engine == "openvino":
        import openvino

        with tempfile.TemporaryDirectory() as folder:
            path = real.export(model, calls[0], axes, Path(folder, "m.onnx"))
            config = {"INFERENCE_PRECISION_HINT": "bf16", "INFERENCE_NUM_THREADS": THREADS}
            request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()

        def run(*call: Any) -> Any:
            return request.infer(call, share_inputs=True).to_tuple()[0]
    else:
        run, calls = model, tensors
        if engine in ("eager", "supple"):
            run = copy.deepcopy(model).bfloat16()
            calls = [
                tuple(x.bfloat16() if x.is_floating_point() else x for x in call)
                for call in tensors
            ]
        if engine != "eager":
            import supple

            run = supple.compile(run, precision="bf16" if engine == "supple-own" else None)
    errors = [
        (torch.as_tensor(run(*call)).float() - want).norm() / want.norm()
        for call, want in zip(calls, expected, strict=True)
    ]
    return {"rms": statistics.mean(map(float, errors))}, lambda: time_calls(run, calls)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--at-least", type=float, default=0)
    args = parser.parse_args()
    speedups: dict[str, list[float]] = {engine: [] for engine in OURS}
    for name in args.names:
        results = take_turns(
            start, {e: (e, name) for e in (*PEERS, *OURS, "supple-f32")}, args.rounds
        )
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
            print(
                f"  {engine:11}{ms[engine]:9.2f} ms {best / ms[engine]:5.2f}x best peer"
                f"  error {result['rms']:.4f}",
                flush=True,
            )
            if engine in OURS and result["rms"] <= 1.1 * results["eager"]["rms"]:
                speedups[engine].append(best / ms[engine])
    return int(not report_means(speedups, len(args.names), args.at_least))


if __name__ == "__main__":
    sys.exit(main())
