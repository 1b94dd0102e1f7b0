"""The options of a session and of a call.

Those that only tune ONNX Runtime are kept and have no effect. One that would change results, and
that Supple lacks, raises.
"""

import enum
from dataclasses import dataclass, field
from typing import Any, NoReturn

from supple import _core
from supple.onnxruntime import _errors
from supple.onnxruntime._process import check_providers

EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
SHRINK_ARENAS = "memory.enable_memory_arena_shrinkage"
# With any value but "0", these have ONNX Runtime compute other numbers.
_LACKING_ENTRIES = {"optimization.enable_gelu_approximation", "session.set_denormal_as_zero"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refuse(option: str, advice: str = "") -> NoReturn:
    raise _errors.NotImplemented(f"Supple lacks {option}, which would change results{advice}")


@dataclass(slots=True, eq=False)
class SessionOptions:
    """`intra_op_num_threads` and `optimized_model_filepath` take effect."""

    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict)
    _fixed_sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key in _LACKING_ENTRIES and value != "0":
            _refuse(f"{key}={value}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the session's options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The session then reports this size for the axes of that name, and takes no other."""
        self._fixed_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Such axes stay free, which changes no result."""

    def add_provider(self, provider_name: str, provider_options: dict[str, str]) -> None:
        check_providers([provider_name])

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, name: str, value: Any) -> None:
        _refuse("add_initializer", ": list the weight among the model's inputs, and pass it")

    def add_external_initializers(self, names: Any, values: Any) -> None:
        _refuse("add_external_initializers", ": keep the data in a file beside the model")

    def add_external_initializers_from_files_in_memory(self, *files: Any) -> None:
        _refuse("external initializers in memory", ": keep the data in a file beside the model")

    def register_custom_ops_library(self, path: str) -> None:
        _refuse("libraries of custom ops")


class RunOptions:
    """Setting `terminate`, from any thread, makes the calls that use these options raise."""

    __slots__ = (
        "_entries",
        "_stop",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._stop = _core.StopFlag()
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the call's options have no entry {key!r}")
        return self._entries[key]

    def add_active_adapter(self, adapter: Any) -> None:
        _refuse("LoRA adapters", ": pass their weights as inputs")
