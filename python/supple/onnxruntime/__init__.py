"""ONNX Runtime's Python API, run by Supple. It needs neither ONNX Runtime nor PyTorch.

    import supple.onnxruntime as ort

    session = ort.InferenceSession("model.onnx")
    results = session.run(None, {"input_ids": ids})

After `install()`, other packages get this module when they import `onnxruntime`.
`python -m supple.onnxruntime SCRIPT.py` runs a script so.
"""

from supple.onnxruntime import capi
from supple.onnxruntime._allocators import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
)
from supple.onnxruntime._binding import IOBinding
from supple.onnxruntime._description import ModelMetadata, NodeArg
from supple.onnxruntime._install import install
from supple.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from supple.onnxruntime._process import (
    API_VERSION,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from supple.onnxruntime._session import InferenceSession
from supple.onnxruntime._value import OrtDevice, OrtValue

__version__ = API_VERSION
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
