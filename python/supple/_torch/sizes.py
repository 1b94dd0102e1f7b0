"""Fake tensors whose sizes are symbols, and the conditions that a trace puts on those."""

import contextlib
import enum
from collections.abc import Iterator
from types import FrameType
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo

from supple import _core, _frames
from supple._core import Error
from supple._torch.layouts import Layouts
from supple._torch.recorder import Condition, Recorder
from supple._torch.suppositions import Source, Suppositions


class Generality(enum.Enum):
    """Which sizes are symbols. A trace that fails is tried again with the next."""

    ALL = enum.auto()
    FROM_TWO = enum.auto()
    NONE = enum.auto()


class _Environment(ShapeEnv):
    def _get_user_frame(self) -> FrameType:
        """Where each guard is said to come from. PyTorch would stop at some frames of its own."""
        return _frames.user_frame()


class Sizes:
    def __init__(self, generality: Generality) -> None:
        self._generality = generality
        self._env = _Environment(duck_shape=False, allow_dynamic_output_shape_ops=True)
        self._hints: dict[sympy.Symbol, int] = {}
        self._least: dict[sympy.Symbol, int] = {}
        self._reals: list[sympy.Symbol] = []
        self._sources: dict[sympy.Symbol, Source] = {}
        self._by_formula: dict[Any, Any] = {}
        self._leaf_count = 0
        self.layouts = Layouts()
        self.fake_mode = FakeTensorMode(shape_env=self._env, allow_non_fake_inputs=True)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with _config.patch(backed_size_oblivious=self._generality is Generality.ALL):  # type: ignore[attr-defined]
            yield

    def argument(self, example: Any, name: str) -> Any:
        """What stands for a tensor or a number that is the next leaf of the arguments."""
        leaf = self._leaf_count
        self._leaf_count += 1
        if isinstance(example, float):
            self._reals.append(self._symbol(example))
            return self._env.create_symfloatnode(self._reals[-1], hint=example)
        if not isinstance(example, torch.Tensor):
            return self._integer(example, None, Source(leaf, None, name))
        least = {Generality.ALL: 0, Generality.FROM_TWO: 2}.get(self._generality)
        sizes = [
            n
            if least is None or n < least
            else self._integer(n, least, Source(leaf, axis, f"{name}.shape[{axis}]"))
            for axis, n in enumerate(example.shape)
        ]
        return self._tensor(example, sizes, name)

    def with_formulas(self, example: Any, name: str, formulas: list[Any]) -> Any:
        """As `argument`, but only the sizes that have a formula vary, and equal ones together."""
        leaf = self._leaf_count
        self._leaf_count += 1
        is_tensor = isinstance(example, torch.Tensor)
        sizes = list(example.shape) if is_tensor else [example]
        for axis, formula in enumerate(formulas):
            if formula is None or (is_tensor and sizes[axis] < 2):
                continue
            if is_tensor and self._generality is Generality.NONE:
                continue
            if formula not in self._by_formula:
                source = Source(leaf, axis, f"{name}.shape[{axis}]")
                self._by_formula[formula] = (
                    self._integer(sizes[axis], 2, source)
                    if is_tensor
                    else self._integer(example, None, Source(leaf, None, name))
                )
            sizes[axis] = self._by_formula[formula]
        return self._tensor(example, sizes, name) if is_tensor else sizes[0]

    def weight(self, example: torch.Tensor, name: str) -> torch.Tensor:
        return self._tensor(example, list(example.shape), name)

    def settled(self, expr: Any) -> Any:
        """In the symbols that are left of those that the trace found to be equal or fixed."""
        return self._env.replace(expr)

    def unguarded(self) -> Any:
        """A context in which questions about sizes put no condition on later calls."""
        return self._env.suppress_guards()

    def add_conditions(self, recorder: Recorder, *, at_entry_only: bool = False) -> None:
        """Have each call check all that the trace supposed, or just that of its inputs' sizes."""
        env = self._env
        recorder.layouts = self.layouts
        supposed = [symbol >= least for symbol, least in self._least.items()]
        supposed += [guard.expr for guard in env.guards]
        for symbol in self._hints:
            bounds = env.var_to_range[symbol]
            supposed += [symbol >= bounds.lower] if bounds.lower.is_Integer else []
            supposed += [symbol <= bounds.upper] if bounds.upper.is_Integer else []
        places = {env.replace(expr): place for expr, place in self.suppositions().places.items()}
        for expr in reversed(dict.fromkeys(map(env.replace, supposed))):
            if expr is not sympy.true:
                reason = "the model was captured for other sizes"
                reason += f" by {places[expr]}" if expr in places else ""
                recorder.require(Condition(expr, self._hints), reason, at_entry=True)
        for checks in () if at_entry_only else env.deferred_runtime_asserts.values():
            for check in checks:
                if (expr := env.replace(check.expr)) is not sympy.true:
                    recorder.require(Condition(expr, {}), f"{expr} must hold", at_entry=False)

    def suppositions(self) -> Suppositions:
        """The guards so far, each with the first line that asked for it."""
        found = Suppositions(self._sources)
        for guard in self._env.guards:
            frame: Any = guard.sloc.framework_loc
            is_known = hasattr(frame, "filename")
            place = _frames.place(frame.filename, frame.lineno) if is_known else "the model"
            found.places.setdefault(guard.expr, place)
        return found

    def depends_on_reals(self) -> bool:
        """Whether the trace looked at the value of a float that was meant to vary."""
        return any(guard.expr.free_symbols & set(self._reals) for guard in self._env.guards)

    def _symbol(self, hint: Any) -> sympy.Symbol:
        # A symbol that SymPy knew to be positive would decide `size == 0` with no guard.
        source = ConstantSource(f"size{len(self._hints)}_{len(self._reals)}")
        return self._env.create_symbol(
            hint, source, DimDynamic.DYNAMIC, positive=None, do_not_specialize_zero_one=True
        )

    def _integer(self, hint: int, least: int | None, source: Source) -> Any:
        symbol = self._symbol(hint)
        self._sources[symbol] = source
        self._hints[symbol] = hint
        if least is not None:
            self._least[symbol] = least
            self._env.constrain_symbol_range(symbol, least, int_oo)
        return self._env.create_symintnode(symbol, hint=hint)

    def _tensor(self, example: torch.Tensor, sizes: list[Any], name: str) -> torch.Tensor:
        """It has the example's order of axes in memory, but no gaps."""
        try:
            order = _core.stride_order(example)
        except Error:
            found = f"{type(example).__name__} ({example.layout} on {example.device})"
            raise Error(
                f"{name} must be a plain, dense CPU or CUDA tensor, but is a {found}"
            ) from None
        strides: list[Any] = [0] * len(sizes)
        stride: Any = 1
        for axis in reversed(order):
            strides[axis] = stride
            stride = stride * sizes[axis]
        with self.fake_mode, self.tracing():
            fake = torch.empty_strided(sizes, strides, dtype=example.dtype, device=example.device)
            if isinstance(example, torch.nn.Parameter):
                fake._is_param = True
            fake.requires_grad_(example.requires_grad)
        self.layouts.add_input(name, example, fake, order)
        return fake
