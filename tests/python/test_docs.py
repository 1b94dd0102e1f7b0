"""Runs every snippet of the README and the docs, and every example in `--help`.

A page's snippets run in order in one folder. They may use `model`, a small encoder, its inputs
`ids` and `mask`, and the same as the files model.onnx, model.pt2, ids.npy and mask.npy.
"""

import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import supple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The tests are themselves run by `make`, so here it only has to know the target.
SHELL = f'make() {{ command make -C "{ROOT}" --dry-run "$@" > /dev/null; }}\n'
ON_A_GPU = f"""import sys, torch, supple
sys.path.append("{ROOT}/tests/gpu")
if not torch.cuda.is_available():
    __import__("emulated_torch").install()
model = torch.nn.Linear(4, 4)
"""
CPP = """#include <supple/supple.h>
int main() {{
  const std::int64_t ones[] = {{1, 1, 1}};
  const auto ids = supple::Tensor::borrow(supple::DType::i64, {{1, 3}}, ones), mask = ids;
  {}
}}"""


@pytest.fixture(scope="module")
def givens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("givens")
    config = transformers.DistilBertConfig(dim=32, n_layers=1, n_heads=2, hidden_dim=64)
    model = transformers.DistilBertModel(config).eval()
    ids, mask = torch.randint(100, (2, 9)), torch.ones(2, 9, dtype=torch.long)
    supple.export(model, (ids, mask)).save(folder / "model.onnx")
    sizes = [dict.fromkeys((0, 1), torch.export.Dim.AUTO)] * 2
    torch.export.save(
        torch.export.export(model, (ids, mask), dynamic_shapes=sizes), folder / "model.pt2"
    )
    np.save(folder / "ids.npy", ids)
    np.save(folder / "mask.npy", mask)
    return folder, {"supple": supple, "torch": torch, "model": model, "ids": ids, "mask": mask}


@pytest.fixture
def namespace(givens, tmp_path, monkeypatch):
    """Also enters a folder that has the given files, and looks like the checkout."""
    folder, names = givens
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    for name in (".venv", "build", "examples", "include"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    yield dict(names)
    logging.getLogger("supple").setLevel(logging.NOTSET)


def run(*words):
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 0, f"{words[-1]}\n{result.stdout}{result.stderr}"
    return result.stdout


def run_snippet(language, text, namespace):
    if language == "python" and "cuda" in text:
        run(sys.executable, "-c", ON_A_GPU + text)
    elif language == "python":
        exec(text, namespace)
    elif language == "sh":
        run("bash", "-euc", SHELL + text)
    elif language == "cpp":
        Path("snippet.cpp").write_text(CPP.format(text))
        flags = ["-std=c++20", "-Iinclude", "-Lbuild/release", "-Wl,-rpath,build/release"]
        run("c++", "snippet.cpp", *flags, "-lsupple")
        run("./a.out")
    elif language == "sir":
        Path("snippet.sir").write_text(text)
        run("supple", "verify", "snippet.sir")
    else:
        assert language == "text", "a snippet must name its language"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, namespace):
    for info, text in re.findall(
        r"^```(.*?)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    ):
        language, _, source = info.partition(" ")
        if source:  # An excerpt from a file that is built and tested on its own.
            assert " ".join(text.split()) in " ".join((ROOT / source).read_text().split())
        else:
            run_snippet(language, text, namespace)


@pytest.mark.parametrize("name", ["", "run", "bench", "explain", "verify", "convert", "opt"])
def test_examples_in_the_help(name, namespace):
    examples = run("supple", *name.split(), "--help").partition("Examples:\n")[2]
    assert f"supple {name}" in examples
    run_snippet("sh", examples, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = "".join(page.read_text().split("```")[::2])
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
