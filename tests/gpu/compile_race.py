"""Compile every kernel of the races for sm_80 and sm_90, in each dtype. It needs no GPU."""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

import supple

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

import gpu
from workloads import WORKLOADS


def jobs():
    yield from gpu.jobs(growth=1)
    for name, workload in WORKLOADS.items():
        if workload.group == "model":
            yield gpu.Job(name, workload.group, workload.build(), workload.calls())


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="groups or workloads (default: all)")
    names = set(parser.parse_args().names)
    for job in jobs():
        if names and not names & {job.name, job.group}:
            continue
        for dtype in (torch.float32, torch.float16):
            call = tuple(x.to(dtype) if x.is_floating_point() else x for x in job.calls[0])
            program = supple.export(job.module.eval().to(dtype), call)
            with tempfile.TemporaryDirectory() as folder:
                program.save(path := Path(folder) / "m.supple", targets=["sm_80", "sm_90"])
                cubins = path.read_bytes().count(b"\x7fELF\x02\x01\x01")
            assert cubins > 0
            print(f"{job.name} in {dtype}: {cubins} cubins", flush=True)


if __name__ == "__main__":
    main()
