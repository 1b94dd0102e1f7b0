"""Runs PyTorch's own OpInfo database through `supple.compile`, beside eager.

As a script it runs every op and writes docs/coverage.md:

    python tests/python/opinfo.py [--dtypes float32,int64] [--samples 8] [--write] [op ...]
"""

import argparse
import collections
import concurrent.futures
import json
import logging
import multiprocessing
import os
import random
import sys
import textwrap
import warnings
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch_support import counting

import supple
from supple._torch.values import DTYPE_CODES

OPS = {op.full_name: op for op in op_db}
DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in DTYPE_CODES}
VERDICTS = ("native", "fallback", "eager", "crashed", "wrong")
FAULTS = {"crashed", "wrong"}
PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"

# Their elements are not defined, so only their types are compared.
UNDEFINED = {name for name in OPS if "empty" in name or name.startswith("resize_")}
# Where elements tie, any of their positions is right, so only the values are compared.
TIES = {"topk"}
# Likewise, but here eager can be asked for the order that Supple gives.
UNSTABLE = {"sort", "argsort"}


def _clone(item):
    """A copy with the same strides and offset, which `as_strided` needs."""
    if not isinstance(item, torch.Tensor) or item.layout != torch.strided:
        return item
    storage = item.untyped_storage().clone()
    return item.new_empty(0).set_(storage, item.storage_offset(), item.shape, item.stride())


def _call(function, sample, widen=False):
    def prepare(item):
        item = _clone(item)
        is_real = isinstance(item, torch.Tensor) and item.is_floating_point()
        return item.double() if widen and is_real else item

    args, kwargs = pytree.tree_map(prepare, ((sample.input, *sample.args), sample.kwargs))
    torch.manual_seed(0)
    return function(*args, **kwargs), args


def _function_of(op):
    def call(*args, **kwargs):
        if op.name in UNSTABLE:
            kwargs |= dict(zip(("dim", "descending"), args[1:], strict=False)) | {"stable": True}
            args = args[:1]
        return op.op(*args, **kwargs)

    return call


def _difference(got, want, exact):
    """Describes how `got` is wrong, if it is.

    Floats pass within PyTorch's default tolerances of eager, or else if they are about as near to
    the float64 answer as eager is.
    """
    if not isinstance(want, torch.Tensor):
        got, want = (torch.tensor(x) if isinstance(x, float) else x for x in (got, want))
        if not isinstance(want, torch.Tensor):
            return None if type(got) is type(want) and got == want else f"{got} for {want}"
    try:
        torch.testing.assert_close(got, want, equal_nan=True)
    except AssertionError as error:
        message = " ".join(str(error).split())
    else:
        return None
    if not want.is_floating_point() or (got.dtype, got.shape) != (want.dtype, want.shape):
        return message
    truth = exact()
    if truth is None or truth.shape != want.shape:
        truth = want
    got, want, truth = got.double(), want.double(), truth.double()
    # Eager may overflow on the way to an answer that its dtype can hold.
    want = torch.where(want.isfinite() | ~got.isfinite(), want, truth)
    finite = truth.isfinite() & want.isfinite() & got.isfinite()
    alike = [(got == other) | (got.isnan() & other.isnan()) for other in (want, truth)]
    if not (finite | alike[0] | alike[1]).all():
        return message
    got, want, truth = got[finite], want[finite], truth[finite]
    if truth.numel() == 0:
        return None
    return None if _is_about_as_near(got, want, truth, exact.dtype) else message


def _is_about_as_near(got, want, truth, dtype):
    rounding = 4 * torch.finfo(dtype).eps * truth.abs().max()
    return (got - truth).abs().max() <= 4 * (want - truth).abs().max() + rounding


def _is_random(function, sample):
    before = torch.manual_seed(0).get_state()
    _call(function, sample)
    return not torch.equal(before, torch.get_rng_state())


def _judge(op, sample):
    function = _function_of(op)
    try:
        want, want_args = _call(function, sample)
    except Exception:
        return None, ""
    fast = supple.compile(function)
    try:
        with counting() as grown:
            got, got_args = _call(fast, sample)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    # The call goes on eagerly after a failed capture, which must not hide a fault of ours.
    if grown["eager_calls"] and "internal error" in fast.explain():
        return "crashed", fast.explain()

    gots, wants = (pytree.tree_leaves(x) for x in ((got, got_args), (want, want_args)))
    if len(gots) != len(wants):
        return "wrong", f"{len(gots)} results for {len(wants)}"
    types_only = op.name in UNDEFINED or _is_random(function, sample)
    for position, (g, w) in enumerate(zip(gots, wants, strict=True)):
        if isinstance(w, torch.Tensor) and (types_only or (op.name in TIES and position == 1)):
            g, w = torch.zeros_like(g), torch.zeros_like(w)

        def exact(position=position):
            try:
                return pytree.tree_leaves(_call(function, sample, widen=True))[position]
            except Exception:
                return None

        exact.dtype = getattr(w, "dtype", torch.float64)
        if message := _difference(g, w, exact):
            return "wrong", f"result {position}: {message}"
    if grown["eager_calls"]:
        return "eager", fast.explain()
    fallbacks = sorted(grown["fallback_ops"])
    return ("fallback", ", ".join(fallbacks)) if fallbacks else ("native", "")


def run(name, dtype, samples):
    """The op's worst verdict over a seeded choice of its samples, and why. None if it has none."""
    op = OPS[name]
    if DTYPES[dtype] not in op.supported_dtypes("cpu"):
        return None, ""
    # PyTorch's wrapper would seed the generator inside the trace.
    namespace = sys.modules[op.op.__module__].__dict__ if hasattr(op.op, "__globals__") else {}
    if "wrapper_set_seed" in namespace:
        namespace["wrapper_set_seed"] = _call_plainly
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs = list(op.sample_inputs("cpu", DTYPES[dtype]))
        chosen = random.Random(f"{name} {dtype}").sample(
            range(len(inputs)), min(samples, len(inputs))
        )
        worst = (None, "")
        for number in sorted(chosen):
            verdict, reason = _judge(op, inputs[number])
            if verdict and (not worst[0] or VERDICTS.index(verdict) > VERDICTS.index(worst[0])):
                worst = (verdict, f"sample {number}: {' '.join(reason.split())[:240]}")
    return worst


def _call_plainly(op, *args, **kwargs):
    return op(*args, **kwargs)


def page(verdicts, samples):
    by_verdict = collections.defaultdict(list)
    for name, verdict in sorted(verdicts.items()):
        by_verdict[verdict].append(f"`{name}`")
    meanings = {
        "native": "Supple's own kernels do all the work",
        "fallback": "PyTorch runs some part, through `host_call`",
        "eager": "PyTorch runs the whole call; most read tensor values in Python",
        "crashed": "`supple.compile` raises, and eager does not",
        "wrong": "the result differs from eager's",
    }
    version = torch.__version__.partition("+")[0]
    lines = [
        "# PyTorch op coverage",
        "",
        f"The {len(verdicts)} float32 CPU ops in the OpInfo database of PyTorch {version}, each",
        f"run through `supple.compile` on up to {samples} of its samples, and compared with eager.",
        "Floats pass within PyTorch's default tolerances, or if they are about as near to the",
        "float64 answer as eager is. Of random and undefined results, only the types are compared.",
        "An op has the verdict of its worst sample. `make coverage` writes this page.",
        "",
        "| Verdict | Ops | Share | Meaning |",
        "|---|---|---|---|",
    ]
    for verdict in VERDICTS:
        count = len(by_verdict[verdict])
        lines.append(f"| {verdict} | {count} | {count / len(verdicts):.1%} | {meanings[verdict]} |")
    for verdict in (verdict for verdict in VERDICTS if by_verdict[verdict]):
        names = textwrap.fill(", ".join(by_verdict[verdict]), 100, break_on_hyphens=False)
        lines += ["", f"## {verdict.capitalize()}", "", names]
    return "\n".join(lines) + "\n"


def _start_worker():
    torch.set_num_threads(1)
    # The verdict gives the reason for an eager call.
    logging.getLogger("supple").setLevel(logging.ERROR)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=list(OPS))
    parser.add_argument("--dtypes", default="float32", help="names, or `all`")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--write", action="store_true", help="write the coverage page")
    options = parser.parse_args()
    dtypes = DTYPES if options.dtypes == "all" else options.dtypes.split(",")
    verdicts = collections.defaultdict(dict)
    context = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(options.jobs, context, _start_worker) as pool:
        tasks = {
            (n, d): pool.submit(run, n, d, options.samples) for d in dtypes for n in options.ops
        }
        for (name, dtype), task in tasks.items():
            verdict, reason = task.result()
            if verdict:
                verdicts[dtype][name] = verdict
            if verdict not in (None, "native"):
                print(f"{verdict:8} {dtype:8} {name}: {reason}", flush=True)
    for dtype, found in verdicts.items():
        print(dtype, json.dumps(collections.Counter(found.values())))
    if options.write:
        PAGE.write_text(page(verdicts["float32"], options.samples))
    return any(FAULTS & set(found.values()) for found in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
