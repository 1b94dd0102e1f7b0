"""Run all the checks that need a GPU, from what `make gpu-kit` has built, and log them in a folder.

It needs the wheel's Python with torch, pytest-xdist, transformers, onnx and onnxruntime, and no
network or LLVM. The tests run side by side for at most 40% of the time, and then the race alone.
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import emulated_torch
import torch

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / "build" / "gpu-kit"
TESTS_SHARE = 0.4


def unpack_kit(folder, is_emulated):
    """Return the environment in which the wheel is installed."""
    (wheel,) = KIT.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder)
    nvidia = Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib")
    libraries = [folder / "supple", KIT, *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    return os.environ | {
        "PYTHONPATH": str(folder),
        "LD_LIBRARY_PATH": ":".join(map(str, filter(None, libraries))),
        "SUPPLE_CUDA_PATH": ":".join(map(str, [emulated_torch.FOLDER] if is_emulated else nvidia)),
        "SUPPLE_TEST_GPU": "emulated" if is_emulated else "real",
    }


def test_commands(is_emulated):
    """By name. One that cannot run here is None."""
    pytest = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    workers = min(os.cpu_count() // 2, 8)
    sanitizer = None if is_emulated else shutil.which("compute-sanitizer")

    def sanitized(tool, *command):
        options = ["--tool", tool, "--report-api-errors", "no", "--error-exitcode", "1"]
        return sanitizer and [sanitizer, *options, *command]

    cpp = KIT / "supple_tests"
    return {
        "python-tests": [*pytest, f"--numprocesses={workers}", "tests/gpu"],
        "cpp-tests": [cpp, f"--gtest_filter={os.environ.get('GTEST_FILTER', '*Gpu*')}"],
        "memcheck": sanitized("memcheck", cpp, "--gtest_filter=Gpu.*"),
        "racecheck": sanitized("racecheck", cpp, "--gtest_filter=Gpu.*"),
        "memcheck-libraries": sanitized("memcheck", *pytest, "tests/gpu/test_cuda_libraries.py"),
    }


def run_part(command, log, environment, deadline):
    """Return how it went. At the deadline, it and all that it has started are stopped."""
    if command is None:
        return "skipped"
    start = time.monotonic()
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            status = process.wait(max(deadline - start, 0))
            verdict = "passed" if status == 0 else f"FAILED with status {status}"
        except subprocess.TimeoutExpired:
            verdict = "RAN OUT OF TIME"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return f"{verdict} in {time.monotonic() - start:.0f} s"


def main():
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the logs, race.json and summary.txt")
    parser.add_argument("--minutes", type=float, default=9.5, help="the most that it may take")
    parser.add_argument("--emulated", action="store_true", help="rehearse without a GPU")
    args = parser.parse_args()
    if not any(KIT.glob("*.whl")):
        parser.error(f"{KIT} has no wheel; run `make gpu-kit`")
    if not args.emulated and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --emulated uses the emulator")
    folder = args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    lines = []

    def note(line):
        print(line, flush=True)
        lines.append(line + "\n")
        (folder / "summary.txt").write_text("".join(lines))

    card = "The emulator" if args.emulated else torch.cuda.get_device_name()
    note(f"{card}, with Python {sys.version.split()[0]} and torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as unpacked:
        environment = unpack_kit(Path(unpacked), args.emulated)

        def run(name, command, share=TESTS_SHARE):
            deadline = start + 60 * args.minutes * share
            verdict = run_part(command, folder / f"{name}.log", environment, deadline)
            note(f"{name}: {verdict}")
            return verdict.startswith(("passed", "skipped"))

        commands = test_commands(args.emulated)
        with ThreadPoolExecutor(len(commands)) as pool:
            outcomes = list(pool.map(run, commands, commands.values()))
        # Eager and Inductor have no kernels for the emulator.
        options = ["--device=cpu", "--growth=1", "three_ops"] if args.emulated else []
        race = [sys.executable, "bench/gpu.py", "--json", folder / "race.json", *options]
        outcomes.append(run("race", race, share=1))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
