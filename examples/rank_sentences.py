"""Rank sentences against a query with MiniLM, and time Supple beside ONNX Runtime."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import supple

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
THREADS = len(os.sched_getaffinity(0))
QUERY = "I can't log in to my account"
SENTENCES = [
    "Shipping is free.",
    "Our office is closed on public holidays.",
    "To reset a forgotten password, choose Help on the sign-in page and follow the link we send.",
    "You can return any unused item within thirty days for a full refund.",
    "After five failed attempts we lock your profile for an hour to keep it safe.",
    "The soup tastes better on the second day, once the lentils have softened and the smoked "
    "paprika has had time to work its way into everything else in the pot, so make a large batch "
    "on Sunday and keep the rest in the fridge for the week ahead.",
]

Array = npt.NDArray[Any]
Feed = dict[str, Array]


def tokenize(tokenizer: Tokenizer, texts: list[str]) -> Feed:
    batch = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([item.ids for item in batch]),
        "attention_mask": np.array([item.attention_mask for item in batch]),
        "token_type_ids": np.array([item.type_ids for item in batch]),
    }


def embed(program: supple.Program, feed: Feed) -> Array:
    """The mean of each sentence's token vectors, scaled to unit length."""
    sums = (program(**feed) * feed["attention_mask"][..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def time_in_turns(engines: list[Callable[[Feed], object]], feeds: list[Feed]) -> list[list[float]]:
    """Median milliseconds, by feed and then by engine."""
    samples: list[list[list[float]]] = [[[] for _ in engines] for _ in feeds]
    for _ in range(4):
        for column, engine in enumerate(engines):
            time.sleep(0.25)  # The other engine's threads stop spinning.
            for row, feed in list(enumerate(feeds)) * 5:
                start = time.perf_counter()
                engine(feed)
                samples[row][column].append(1000 * (time.perf_counter() - start))
    return [[statistics.median(times) for times in row] for row in samples]


def main() -> None:
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # To the longest in each batch.

    program = supple.load(path, threads=THREADS)
    compiled = supple.stats()["kernels_compiled"]
    singles = [tokenize(tokenizer, [text]) for text in [QUERY, *SENTENCES]]
    query, *vectors = (embed(program, feed)[0] for feed in singles)
    print(f"\nQuery: {QUERY}\n")
    ranking = sorted(zip(np.array(vectors) @ query, SENTENCES, strict=True), reverse=True)
    for place, (score, text) in enumerate(ranking, 1):
        print(f"  {place}. {score:6.3f}  {text if len(text) < 80 else text[:76] + '...'}")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options)
    feeds = sorted([*singles, tokenize(tokenizer, SENTENCES)], key=lambda f: f["input_ids"].shape)
    error = max(np.abs(program(**feed) - session.run(None, feed)[0]).max() for feed in feeds)
    times = time_in_turns([lambda f: program(**f), lambda f: session.run(None, f)], feeds)

    print(f"\n  batch x tokens     Supple  ONNX Runtime  speed-up  ({THREADS} threads)")
    for feed, (ours, theirs) in zip(feeds, times, strict=True):
        batch, length = feed["input_ids"].shape
        print(f"  {batch:5} x {length:<6} {ours:7.2f} ms {theirs:10.2f} ms {theirs / ours:8.2f}x")
    print(f"\nLargest difference from ONNX Runtime: {error:.1e}")
    print(f"Kernels compiled for new shapes: {supple.stats()['kernels_compiled'] - compiled}")


if __name__ == "__main__":
    main()
