"""What a token of SmolLM2-135M costs early and late in a text, and how soon the first one comes.

Each precision has a process of its own, which finds the kernel cache full. Guesses are off.
"""

import json
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import transformers
from generate import SMOL, pretrained, prose
from turns import peak_megabytes

import supple

EARLY, LATE, TOKENS = 50, 2000, 25
# For each weight of the layers and of the head, with their scales. In f32 the head is screened.
BYTES = {"f32": (2, 34 / 32), "int8": (34 / 32, 34 / 32), "int4": (18 / 32, 34 / 32)}


class Clock:
    """A streamer that notes when each token comes."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        del self.times[0]  # The prompt's.


def resident_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def measure(precision: str) -> dict[str, float]:
    model = pretrained(SMOL)
    model.model.norm.register_forward_hook(lambda *_: None)  # A hook stops the guessing.
    ids = transformers.AutoTokenizer.from_pretrained(SMOL)(prose()).input_ids * 2
    fast = supple.compile(model, precision=None if precision == "f32" else precision)

    def times_near(position: int, generator: Any) -> list[float]:
        clock, prompt = Clock(), torch.tensor([ids[: position - TOKENS // 2]])
        generator.generate(prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS, streamer=clock)
        return clock.times

    times_near(EARLY, model)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    eager, began = resident_megabytes(), time.perf_counter()
    figures = {"first token, s": times_near(EARLY, fast)[0] - began}
    gaps: dict[int, list[float]] = {EARLY: [], LATE: []}
    for position in [EARLY, LATE] * 3:
        gaps[position] += [b - a for a, b in pairwise(times_near(position, fast))]
    figures |= {f"ms at {n}": 1e3 * statistics.median(gaps[n]) for n in gaps}

    config, head = model.config, model.lm_head.weight.numel()
    weights = (model.num_parameters() - head) * BYTES[precision][0] + head * BYTES[precision][1]
    cached = 8 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    growth = (weights + LATE * cached) / (weights + EARLY * cached)
    figures["predicted by bytes"] = figures[f"ms at {EARLY}"] * growth
    return figures | {"MB beyond eager": peak_megabytes() - eager}


def main() -> None:
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
        return
    for precision in BYTES:
        for _ in range(2):  # The first fills the cache.
            output = subprocess.check_output([sys.executable, __file__, precision])
        figures = json.loads(output).items()
        print(precision, *(f"{name}: {value:.1f}" for name, value in figures), sep="  ", flush=True)


if __name__ == "__main__":
    main()
