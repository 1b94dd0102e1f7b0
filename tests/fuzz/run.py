"""run.py [SECONDS [KIND ...]]: fuzzes each reader under a memory cap, seeded from our own files.

The corpus, the log and any input that fails are kept in build/fuzz/runs/KIND.
"""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import supple

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build/fuzz"


def graph_texts():
    for path in sorted(ROOT.glob("tests/*/*.sir")):
        yield from re.findall(r"^graph\(.*?^}$", path.read_text(), re.MULTILINE | re.DOTALL)


def seed_sir(folder):
    for number, text in enumerate(graph_texts()):
        (folder / f"{number}.sir").write_text(text)


def seed_by_converting(folder, extension):
    with tempfile.NamedTemporaryFile("w", suffix=".sir") as source:
        for number, text in enumerate(graph_texts()):
            Path(source.name).write_text(text)
            try:
                supple.load(source.name).save(folder / f"{number}.{extension}")
            except supple.Error:
                continue


def seed_onnx(folder):
    """Our exports, and the models that our tests hold as text, which have many more ops."""
    from models import write_onnx
    from onnx.parser import ParseError

    seed_by_converting(folder, "onnx")
    sources = "".join(path.read_text() for path in sorted(ROOT.glob("tests/python/test_*onnx*.py")))
    for number, text in enumerate(re.findall(r'"""\s*(\w+ \(.*?})\s*"""', sources, re.DOTALL)):
        try:
            write_onnx(folder / f"text-{number}.onnx", text)
        except ParseError:
            continue


def seed_npy(folder):
    for number, dtype in enumerate(["?", "u1", "<i2", ">i4", "<i8", "<f2", ">f4", "<f8"]):
        np.save(folder / f"{number}.npy", np.ones((2, 3, 1)[: number % 4], dtype).T)


def seed_pt2(folder):
    import torch
    from torch import nn

    layers = [
        *(nn.Linear(4, 2), nn.Conv2d(2, 2, 3), nn.ConvTranspose2d(2, 1, 2), nn.LayerNorm(4)),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Softmax(1), nn.Upsample(scale_factor=2), nn.GLU()),
        *(nn.BatchNorm2d(2), nn.ReflectionPad2d(1), nn.AdaptiveAvgPool2d(2), nn.Unfold(2)),
    ]
    sizes = ({0: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO},)
    for number, layer in enumerate(layers):
        exported = torch.export.export(
            layer.eval(), (torch.ones(3, 2, 6, 4),), dynamic_shapes=sizes
        )
        torch.export.save(exported, path := folder / f"{number}.pt2")
        # Without what Supple never reads, more of the changes count.
        with zipfile.ZipFile(path) as archive:
            entries = {
                name: archive.read(name) for name in archive.namelist() if "sample" not in name
            }
        with zipfile.ZipFile(
            path, "w", zipfile.ZIP_STORED if number else zipfile.ZIP_DEFLATED
        ) as archive:
            for name, data in entries.items():
                archive.writestr(
                    name, re.sub(rb'"metadata": {".*?"}(?=,|})', b'"metadata": {}', data)
                )


SEEDERS = {
    "onnx": seed_onnx,
    "sir": seed_sir,
    "pt2": seed_pt2,
    "supple": lambda folder: seed_by_converting(folder, "supple"),
    "npy": seed_npy,
}


def fuzz(kind, seconds):
    folder = BUILD / "runs" / kind
    options = [f"-max_total_time={seconds}", "-rss_limit_mb=2048", "-timeout=30", "-max_len=32768"]
    with tempfile.TemporaryDirectory() as scratch, (folder / "log").open("w") as log:
        environment = os.environ | {
            "FUZZED_FILE": f"{scratch}/input.{kind}",
            "ASAN_OPTIONS": "allocator_may_return_null=1",
        }
        words = [BUILD / "supple_fuzz", *options, "corpus"]
        status = subprocess.call(words, cwd=folder, env=environment, stderr=log)
    print(f"{kind}: {(folder / 'log').read_text(errors='replace').splitlines()[-1]}", flush=True)
    return status == 0


def main(seconds=600, *kinds):
    sys.path.append(str(ROOT / "tests/python"))
    kinds = kinds or SEEDERS
    for kind in kinds:
        if not (corpus := BUILD / "runs" / kind / "corpus").exists():
            corpus.mkdir(parents=True)
            SEEDERS[kind](corpus)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return int(not all(list(pool.map(lambda kind: fuzz(kind, seconds), kinds))))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
