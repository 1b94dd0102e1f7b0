"""Embed a dataset with MiniLM and Ray Data. The program is compiled once, for all the workers."""

import os

# A private instance, on the loopback address and reporting nothing. Ray reads these on import.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import ray
import ray.data
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import supple

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WORKERS = 2

Batch = dict[str, npt.NDArray[Any]]


class Embedder:
    def __init__(self, program: supple.Program, tokenizer: Tokenizer) -> None:
        self.program, self.tokenizer = program, tokenizer

    def __call__(self, batch: Batch) -> Batch:
        encoded = self.tokenizer.encode_batch(list(batch["text"]))
        ids = np.array([item.ids for item in encoded])
        mask = np.array([item.attention_mask for item in encoded])
        sums = (self.program(ids, mask, np.zeros_like(ids)) * mask[..., None]).sum(axis=1)
        return batch | {
            "embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True),
            "plans_built": np.full(len(ids), supple.stats()["concretizations"]),
        }


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    """Without this file in its home, Ray asks the clouds' metadata services where it is."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        os.environ["HOME"] = home
        with ray.init(address="local", num_cpus=WORKERS + 1, include_dashboard=False):
            yield


def main() -> None:
    program = supple.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"), threads=1)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    texts = [f"Order {n} is {'very ' * (n % 11)}late." for n in range(256)]

    with private_ray():
        items = [{"text": text} for text in texts]
        dataset = ray.data.from_items(items, override_num_blocks=8).map_batches(
            Embedder,
            fn_constructor_args=(program, tokenizer),
            batch_size=32,
            num_cpus=1,
            compute=ray.data.ActorPoolStrategy(size=WORKERS),
        )
        rows = dataset.take_all()

    here = Embedder(program, tokenizer)({"text": np.array([row["text"] for row in rows])})
    error = np.abs(here["embedding"] - [row["embedding"] for row in rows]).max()
    print(f"Embedded {len(rows)} sentences, which differ from this process's by {error:.1e}")
    print(f"The workers built {max(row['plans_built'] for row in rows)} plans")


if __name__ == "__main__":
    main()
