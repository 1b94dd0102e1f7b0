"""What PyTorch's objects and functions mean to the watcher of a trace."""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd.function import FunctionCtx
from torch.nn.attention import sdpa_kernel
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.checkpoint import checkpoint

from supple import _core
from supple._torch import ao_layers
from supple._torch.formulas import SYMBOLIC
from supple._watch import classes
from supple._watch.reads import COMPARED_BY_VALUE
from supple._watch.rules import Rules, Treatment, UnsafeError, UnwatchableError
from supple._watch.watcher import call_watched

# The machinery of tracing, and ops written in Python. Modules are told by their names, wherever
# they are installed.
_OPAQUE = re.compile(
    r"(supple|sympy|torch\.(compiler|overrides|library|fx\.experimental|_subclasses|_ops|_library"
    r"|masked|_dispatch|_refs|_prims|_prims_common|_decomp|_meta_registrations|utils\.weak"
    r"|utils\._python_dispatch|utils\._sympy))(\.|$)"
)
_VALUES = (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo)
_NUMBERS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_OP_MODULES = ("torch._C._nn", "torch._C._linalg", "torch._C._fft", "torch._C._special")
# A stand-in has its own, so these would say nothing of the real tensor, or do nothing to it.
_UNLIKE_THE_REAL = frozenset(
    """grad _grad grad_fn is_leaf retain_grad retains_grad register_hook backward _version _base
    register_post_accumulate_grad_hook data_ptr storage untyped_storage _typed_storage is_pinned
    is_shared share_memory_ is_inference _is_view __class__ __dict__""".split()
)
# Every capture checks these modes anyway, or they do not change what a trace computes.
_MODES = re.compile(
    r"is_grad_enabled|_set_grad_enabled|get_default_dtype|is_autocast_enabled|set_autocast_\w+"
    r"|autocast_(in|de)crement_nesting|clear_autocast_cache|_is_autocast_available|_get_tracing_state"
    r"|_is_tracing|_get_cudnn_enabled|_log_api_usage_once|_has_torch_function\w*|_get_\w+_sdp_enabled|_get_dispatch_mode"
    r"|_len_torch_dispatch_stack|_is_torch_function_\w+"
)
_QUESTION = re.compile(r"_?(\w+_)?(is|get|has|are)(_|[A-Z])\w*")
_SHARING = ("from_numpy", "as_tensor", "asarray", "frombuffer")

COMPARED_BY_VALUE.add(torch.device)


class TorchRules(Rules):
    """For one trace. It notes what the guard must check besides the watcher's reads."""

    unnamed_keys = frozenset({"_parameters", "_buffers", "_modules"})
    stand_in_texts = ("FakeTensor(", "FunctionalTensor(")

    def __init__(
        self, classes_of_arguments: Mapping[int, type], substitutes: Mapping[Any, Any]
    ) -> None:
        """The first has the real class of each argument's stand-in, by the stand-in's id."""
        self.absent_attributes: set[str] = set()  # Asked of a tensor among the arguments.
        self.heeds_requires_grad = False
        self.enables_gradients = False
        self._arguments = classes_of_arguments
        self._made_contiguous: set[int] = set()
        self._substitutes = {id(function): other for function, other in substitutes.items()}
        self._substitutes[id(torch._C._InferenceMode)] = _as_grad_mode
        self._substitutes[id(checkpoint)] = _checkpoint
        # These choose among PyTorch's kernels, and name them for its profiler.
        for context in (sdpa_kernel, torch.profiler.record_function):
            self._substitutes[id(context)] = lambda *args, **kwargs: contextlib.nullcontext()

    def is_opaque(self, module: str) -> bool:
        return _is_opaque(module)

    def is_value(self, cls: type) -> bool:
        is_enum = "__entries" in vars(cls)  # As pybind11 makes them.
        return is_enum or issubclass(cls, (*_VALUES, np.generic, np.dtype, np.ufunc))

    def follows(self, cls: type) -> bool:
        if issubclass(cls, (torch.Tensor, *SYMBOLIC)):
            return True
        sees_ops = hasattr(cls, "__torch_function__") or hasattr(cls, "__torch_dispatch__")
        if sees_ops and cls is not DeviceContext and not _is_opaque(cls.__module__):
            raise UnwatchableError(f"uses a {cls.__name__}, which looks at each op")
        return False

    def stands_for(self, item: Any) -> type | None:
        cls = type(item)
        if cls is FakeTensor or cls is FunctionalTensor:
            return self._arguments.get(id(item), torch.Tensor)
        return _NUMBERS.get(cls)

    def settle(self, item: Any) -> Any:
        try:
            return _NUMBERS.get(type(item), type(item))(item)
        except RuntimeError:
            raise UnsafeError("needs the values in a tensor") from None

    def may_overlap(self, first: Any, second: Any) -> bool:
        return not isinstance(first, np.ndarray) or np.may_share_memory(first, second)

    def knows_stand_ins(self, module: str) -> bool:
        return module.partition(".")[0] == "torch"

    def is_opaque_method(self, module: str, first: Any) -> bool:
        """Those of symbolic numbers, and the wrappers that PyTorch puts around a mode's."""
        if module == "torch._dynamo.mutation_guard":
            # Once `torch.compile` has run, Dynamo notes each new module, for its own use alone.
            return not issubclass(type(first), torch.nn.Module)
        is_machinery = type(first) in _NUMBERS or issubclass(type(first), TorchDispatchMode)
        return is_machinery and module in ("torch", "torch._compile", "torch._dynamo.eval_frame")

    def is_made_for_call(self, first: Any) -> bool:
        return issubclass(type(first), FunctionCtx)

    def read_attribute(self, item: Any, name: str, is_in_class: bool) -> None:
        if name in _UNLIKE_THE_REAL:
            kind = UnsafeError if self.stands_for(item) else UnwatchableError
            raise kind(f"uses a tensor's {name}")
        if is_in_class and not hasattr(type(item), name):
            raise UnwatchableError(f"uses the {name} of a size")
        if name == "contiguous":
            self._made_contiguous.add(id(item))
        self.heeds_requires_grad |= name == "requires_grad"
        if not is_in_class and id(item) in self._arguments:
            self.absent_attributes.add(name)

    def write_attribute(self, item: Any, name: str) -> None:
        if name != "requires_grad":
            raise UnsafeError(f"sets {name} on a tensor")

    def check_identity(self, first: Any, second: Any) -> None:
        """A stand-in has no gaps, so `contiguous` may keep it and yet copy the real tensor."""
        if self._made_contiguous & {id(first), id(second)}:
            raise UnwatchableError("asks whether a tensor was copied")

    def substitute_for(self, function: Any) -> Callable[..., Any] | None:
        return self._substitutes.get(id(function))

    def treatment_of(self, function: Any, args: Sequence[Any]) -> Treatment | None:
        cls = type(function)
        if issubclass(cls, type):
            is_tensor = issubclass(function, torch.Tensor) or cls is type(torch.FloatTensor)
            if is_tensor or _is_opaque(str(function.__module__)):
                return Treatment.OPERATION
            return Treatment.PURE if issubclass(function, (*_VALUES, torch.Size)) else None
        if _is_opaque(str(cls.__module__)) and cls is not _core.Program:
            return Treatment.OPERATION
        if cls not in classes.C_FUNCTIONS:
            return None
        owner = getattr(function, "__self__", None)
        home = getattr(function, "__objclass__", None) or type(owner)
        name, module = function.__name__, str(getattr(function, "__module__", None))
        if issubclass(home, torch.Generator):
            raise UnsafeError("sets or reads the state of a random generator")
        is_op = (
            function.__qualname__.startswith("_VariableFunctionsClass.") or module in _OP_MODULES
        )
        if is_op or issubclass(home, torch._C.TensorBase):
            return Treatment.SHARING if name in _SHARING else Treatment.OPERATION
        if issubclass(home, torch.Size):
            return Treatment.PURE
        if isinstance(owner, type) and issubclass(owner, FunctionCtx) and name == "apply":
            if torch.is_grad_enabled():
                raise UnwatchableError(f"applies {owner.__name__}, which has its own backward")
            return Treatment.PURE
        return self._of_setting(name, args) if self.knows_stand_ins(module) else None

    def is_unchanging(self, function: Any, argument: Any) -> bool:
        return ao_layers.is_packed_weight(function, argument)

    def outside(self, work: Callable[[], Any]) -> Any:
        with torch._C.DisableTorchFunction(), _disable_current_modes(), no_python_dispatcher():
            return work()

    def _of_setting(self, name: str, args: Sequence[Any]) -> Treatment | None:
        self.enables_gradients |= name == "_set_grad_enabled" and args[:1] == [True]
        if _MODES.fullmatch(name):
            return Treatment.PURE
        if not _QUESTION.fullmatch(name):
            return None
        return (
            Treatment.PURE if any(self.follows(type(arg)) for arg in args) else Treatment.QUESTION
        )


@functools.cache
def _is_opaque(module: str) -> bool:
    return _OPAQUE.match(module) is not None


def _checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Its hooks and its copies of the generators' states are followed by the trace for training."""
    return checkpoint(functools.partial(call_watched, function), *args, **kwargs)


def _as_grad_mode(is_inference: bool) -> Any:
    """In inference mode, PyTorch would skip the layer that breaks its composite ops down."""
    return torch.no_grad() if is_inference else torch.enable_grad()
