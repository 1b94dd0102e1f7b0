"""Pretrained models beside ONNX Runtime. Both read the same file, from PyTorch's exporter."""

import argparse
import tempfile
import warnings
from pathlib import Path

from duel import duel


def measure(name: str, folder: Path) -> None:
    # The engines' processes import this file too, and PyTorch would count in their memory.
    import pretrained

    print(name, flush=True)
    if name == "piper":
        duel(*pretrained.voice(), cold_starts=1, rounds=5)
        return
    case = pretrained.CASES[name]()
    path = folder / f"{name}.onnx"
    if not path.exists():
        pretrained.export_to_onnx(case, path)
    calls = [[tensor.numpy() for tensor in call] for call in case.calls]
    duel(str(path), calls, case.drive, cold_starts=1, rounds=5)


def main() -> None:
    from pretrained import CASES

    names = [*CASES, "piper"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(names)} (default: all)")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the exported files")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    warnings.filterwarnings("ignore")
    for name in arguments.names or names:
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
