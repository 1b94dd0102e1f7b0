"""A call that needs gradients, compiled into a forward and a backward graph."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch._functorch.aot_autograd import aot_function

from supple._core import Error
from supple._torch import overrides
from supple._torch.fx import GraphCompiler
from supple._torch.sizes import Sizes
from supple._torch.tracer import tracing


class _CompiledError(Exception):
    """Stops AOTAutograd from running, on fake tensors, what it has just compiled."""


def compile_training(
    run: Callable[[Sequence[Tensor]], list[Any]],
    fakes: list[Tensor],
    argument_count: int,
    sizes: Sizes,
    compiler: GraphCompiler,
) -> Callable[[list[Tensor]], Sequence[Any]]:
    """Compile `run`, which takes stand-ins for `fakes` and returns the leaves of its results.

    `fakes` are the `argument_count` leaves of the arguments, then the weights. `run` is called
    only before this returns. The result takes the real tensors, and gives those leaves.
    """
    written: list[int] = []

    def flat_function(*tensors: Any) -> list[Any]:
        versions = [tensor._version for tensor in tensors[:argument_count]]
        leaves = run(tensors)
        written[:] = [i for i, version in enumerate(versions) if tensors[i]._version != version]
        return leaves

    def stop_after(compile_graph: Any) -> Any:
        def compile_and_guard(module: Any, examples: Any) -> Any:
            run_graph = compile_graph(module, examples)

            def guarded(given: list[Any]) -> Any:
                if is_capturing:
                    raise _CompiledError
                return run_graph(given)

            guarded._boxed_call = True  # type: ignore[attr-defined]
            return guarded

        return compile_and_guard

    options = compiler.autograd_options()
    stoppers = {key: stop_after(options[key]) for key in ("fw_compiler", "inference_compiler")}
    compiled = aot_function(flat_function, **(options | stoppers), dynamic=True)
    is_capturing = True
    try:
        with tracing(sizes), overrides.for_autograd(fakes):
            compiled(*fakes)
    except _CompiledError:
        pass
    is_capturing = False

    def call(inputs: list[Tensor]) -> Sequence[Any]:
        if written:
            storages = [tensor.untyped_storage().data_ptr() for tensor in inputs]
            if any(storages[i] and storages.count(storages[i]) > 1 for i in written):
                raise Error("with gradients, an argument that is written to cannot share memory")
        leaves: Sequence[Any] = compiled(*inputs)
        return leaves

    return call
