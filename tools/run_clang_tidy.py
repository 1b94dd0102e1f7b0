"""Run clang-tidy on every C++ file, with the flags from the release build and the wheel's."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def own_sources() -> dict[Path, Path]:
    """Each of our source files, and a build folder that knows how to compile it."""
    sources = {}
    builds = [*sorted(ROOT.glob("build/wheel-*")), ROOT / "build" / "release"]
    for build in builds:
        for entry in json.loads((build / "compile_commands.json").read_text()):
            path = Path(entry["file"])
            if path.exists() and path.is_relative_to(ROOT) and ".venv" not in path.parts:
                # Both builds have the library's batches, each in its own folder.
                key = path.relative_to(build) if path.is_relative_to(build) else path
                sources[key] = path, build
    return dict(sources.values())


def parts_of(source: Path) -> set[Path]:
    """The file itself, and those that it includes if it is one of the build's batches."""
    included = re.findall(r'^#include "(/.*\.cpp)"', source.read_text(), re.MULTILINE)
    return {source, *(Path(name).resolve() for name in included)}


def check(source: Path, build: Path) -> bool:
    command = ["clang-tidy-19", "--quiet", "-p", str(build), str(source)]
    command += ["--extra-arg=-Wno-unknown-warning-option"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    chosen = {Path(name).resolve() for name in sys.argv[1:]}
    sources = {
        path: build
        for path, build in own_sources().items()
        if not chosen or chosen & parts_of(path)
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, sources, sources.values()))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files and batches are clean")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
