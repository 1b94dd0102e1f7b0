"""Supple beside ONNX Runtime on the published MiniLM file."""

import numpy as np
from duel import Call, duel
from huggingface_hub import hf_hub_download

SHAPES = [
    (2, 24),
    (1, 1),
    (1, 9),
    (1, 37),
    (8, 16),
    (1, 128),
    (4, 61),
    (3, 200),
    (1, 512),
    (8, 128),
]


def minilm_path() -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def make_call(batch: int, length: int) -> Call:
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length - length // 4 :] = 0
    return [ids, mask, np.zeros_like(ids)]


if __name__ == "__main__":
    duel(minilm_path(), [make_call(*shape) for shape in SHAPES])
