"""One training step on changing shapes, beside eager and Inductor.

A step is the forward, the backward and an SGD update. The engines take turns in one process, each
on its own copy of the model, and each one's gradients are checked against eager's first.
"""

import copy
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import supple

Batch = tuple[Tensor, Tensor]
ROUNDS = 7
ENGINES: dict[str, Callable[[nn.Module], Any]] = {
    "eager": lambda model: model,
    "inductor": lambda model: torch.compile(model, dynamic=True),
    "supple": supple.compile,
    "supple-backend": lambda model: torch.compile(model, backend="supple", dynamic=True),
}


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(1000, 128)
        layer = nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(128, 10)

    def forward(self, ids: Tensor) -> Any:
        return self.head(self.encoder(self.embed(ids)).mean(1))


def cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in [(3, 16), (16, 32)]:
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))


def backward(run: Any, model: nn.Module, batch: Batch) -> list[Tensor | None]:
    model.zero_grad()
    nn.functional.cross_entropy(run(batch[0]), batch[1]).backward()  # type: ignore[no-untyped-call]
    return [parameter.grad for parameter in model.parameters()]


def race(name: str, original: nn.Module, inputs: list[Tensor]) -> None:
    batches = [(x, torch.randint(10, x.shape[:1])) for x in inputs]
    engines = {}
    cold = {}
    for engine, wrap in ENGINES.items():
        model = copy.deepcopy(original)
        start = time.perf_counter()
        run = wrap(model)
        gradients = [backward(run, model, batch) for batch in batches]
        cold[engine] = time.perf_counter() - start
        wanted = [backward(original, original, batch) for batch in batches]
        torch.testing.assert_close(gradients, wanted, rtol=1e-3, atol=1e-3)
        engines[engine] = (run, model, torch.optim.SGD(model.parameters(), lr=1e-3))

    times: dict[str, list[float]] = {engine: [] for engine in engines}
    for _ in range(ROUNDS):
        for engine, (run, model, optimizer) in engines.items():
            time.sleep(0.25)  # The previous engine's threads stop spinning.
            start = time.perf_counter()
            for batch in batches * 3:
                backward(run, model, batch)
                optimizer.step()
            times[engine].append((time.perf_counter() - start) / (3 * len(batches)))
    print(name)
    for engine, taken in times.items():
        step = statistics.median(taken)
        ratio = statistics.median(times["eager"]) / step
        print(f"  {engine:15}{step * 1e3:8.1f} ms {ratio:6.2f}x eager  cold {cold[engine]:6.1f} s")


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("TORCHINDUCTOR_CACHE_DIR", "SUPPLE_CACHE_DIR"):
            os.environ[cache] = os.path.join(folder, cache)
        race(
            "transformer", Tagger(), [torch.randint(1000, s) for s in [(8, 40), (16, 23), (5, 90)]]
        )
        shapes = [(8, 3, 32, 40), (16, 3, 24, 28), (4, 3, 48, 56)]
        race("cnn", cnn(), [torch.randn(shape) for shape in shapes])
    if fallbacks := supple.stats()["fallback_ops"]:
        raise RuntimeError(f"ops fell back to PyTorch: {fallbacks}")


if __name__ == "__main__":
    main()
