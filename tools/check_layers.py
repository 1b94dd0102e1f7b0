"""Check that includes point one way, as the table in docs/architecture.md has the layers."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The layer that implements each public header. Any other belongs to `base/`.
PUBLIC_HEADERS = {
    "driver/": ("builder.h", "program.h", "supple.h"),
    "kernels/": ("gpu.h",),
    "capi/": ("runtime.h", "runtime_cpp.h"),
}
# A library that only one layer may include, by how its headers start.
PRIVATE_LIBRARIES = {
    "llvm": "codegen/cpu/",
    "hwy/": "kernels/",
    "cpu_features/": "kernels/",
    "protozero/pbf": "formats/onnx/",
    "CLI/": "cli/",
    "nanobind/": "python/",
    "dlpack/": "python/",
}


def read_layers(page: str) -> dict[str, set[str]]:
    """Each layer, with all that it may use: itself, those in its row, and what they may use."""
    table = page.partition("| May use |\n")[2].partition("\n\n")[0]
    usable: dict[str, set[str]] = {}
    for row in table.splitlines()[1:]:
        folders, _, uses = (cell.strip() for cell in row.strip("|").split("|"))
        named = list(usable) if uses == "all above" else [f"{n}/" for n in re.findall(r"\w+", uses)]
        below = set().union(*(usable[name] for name in named))
        usable |= {layer: {layer} | below for layer in re.findall(r"`(.+?)`", folders)}
    return usable


def layer_of(path: str, layers: dict[str, set[str]]) -> str | None:
    """Takes a path as an include spells it."""
    if path.startswith("supple/"):
        owners = (layer for layer, names in PUBLIC_HEADERS.items() if Path(path).name in names)
        return next(owners, "base/")
    known = {**{layer: layer for layer in layers}, **PRIVATE_LIBRARIES}
    return next((layer for start, layer in known.items() if path.startswith(start)), None)


def faults(root: Path) -> Iterator[str]:
    layers = read_layers((root / "docs/architecture.md").read_text())
    for folder, pattern in (("src", "**/*"), ("include", "**/*"), (".", "python/bindings/*")):
        for file in sorted((root / folder).glob(pattern)):
            if file.suffix not in (".h", ".cpp", ".cuh", ".def"):
                continue
            name = file.relative_to(root)
            own = layer_of(file.relative_to(root / folder).as_posix(), layers)
            if own is None:
                yield f"{name}: its folder is not among the layers"
                continue
            for header in re.findall(r'^#include [<"](.+)[>"]', file.read_text(), re.MULTILINE):
                is_library = header.startswith(tuple(PRIVATE_LIBRARIES))
                allowed = {None, own} if is_library else {None, *layers[own]}
                if ".." in header or layer_of(header, layers) not in allowed:
                    yield f"{name}: {own} may not include {header}"


def main() -> int:
    found = list(faults(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]))
    print("\n".join(found) or "layers: all includes point the right way")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
