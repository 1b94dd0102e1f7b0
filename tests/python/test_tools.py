"""The checks that keep the tree in order."""

import ast
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import supple

ROOT = Path(__file__).parents[2]


def test_the_layer_check_finds_each_kind_of_fault(tmp_path):
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/architecture.md", tmp_path / "docs")
    includes = {
        "src/fusion/fine.cpp": '"base/fail.h"',
        "src/ir/up.cpp": '"passes/pipeline.h"',
        "src/runtime/public.h": '"supple/program.h"',
        "src/formats/onnx/sideways.cpp": '"formats/aten/model.h"',
        "src/driver/library.cpp": "<llvm/IR/Module.h>",
        "src/sym/relative.cpp": '"../ir/graph.h"',
        "src/utils/new.h": "<vector>",
    }
    for name, header in includes.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"#include {header}\n")
    words = [sys.executable, ROOT / "tools/check_layers.py", tmp_path]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 1
    blamed = {line.partition(":")[0] for line in result.stdout.splitlines()}
    assert blamed == includes.keys() - {"src/fusion/fine.cpp"}


def public_members(owner):
    return {name: getattr(owner, name) for name in vars(owner) if not name.startswith("_")}


def test_the_stub_has_what_the_extension_has():
    stub = ast.parse((ROOT / "python/supple/_core.pyi").read_text())
    declared = {getattr(node, "name", None): node for node in stub.body}
    variables = {node.target.id for node in stub.body if isinstance(node, ast.AnnAssign)}
    for name, member in public_members(supple._core).items():
        assert name in declared or name in variables
        if inspect.isclass(member):
            methods = {getattr(node, "name", None): node for node in declared[name].body}
            for method, real in public_members(member).items():
                assert (ast.get_docstring(methods[method]) or "") in (real.__doc__ or "")


def test_what_is_public_is_documented():
    names = [name for name in supple.__all__ if name != "__version__"]
    items = {name: getattr(supple, name) for name in names}
    for owner in (supple.Program, supple.TensorInfo, supple.Report, supple.build.Function):
        items |= {f"{owner.__name__}.{k}": v for k, v in public_members(owner).items()}
    assert [name for name, item in items.items() if not item.__doc__] == []


def test_any_change_to_the_sources_changes_the_key_of_cached_kernels(tmp_path):
    def key():
        words = [f"-DROOT={tmp_path}", "-DLLVM=19", f"-DOUTPUT={tmp_path}/id.cpp"]
        subprocess.run(["cmake", *words, "-P", ROOT / "cmake/GeneratorId.cmake"], check=True)
        return (tmp_path / "id.cpp").read_text()

    names = ["src/kernels/cpu.h", "src/base/number.cpp", "src/a/new/folder.def", "include/x.h"]
    keys = set()
    for text in ("added", "changed"):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            keys.add(key())
    assert len(keys) == 2 * len(names)
    assert key() in keys
