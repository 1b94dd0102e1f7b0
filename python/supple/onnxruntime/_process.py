"""What ONNX Runtime says of itself, and its settings for the whole process."""

import random
import warnings
from typing import Any

from supple import _arrays, _core

# The release of ONNX Runtime whose API this follows. Packages compare it with what they need.
API_VERSION = "1.32.0"
PROVIDER = "CPUExecutionProvider"


def check_providers(providers: Any) -> None:
    """Like ONNX Runtime, warn of each that is not available and go on with the CPU."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != PROVIDER:
            warnings.warn(f"{name} is not available, so the CPU is used", stacklevel=3)


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"Supple {_core.__version__}, with the API of ONNX Runtime {API_VERSION}"


def set_seed(seed: int) -> None:
    """Make the random ops that have no seed of their own repeat from run to run."""
    _arrays.seeds = random.Random(seed)


def set_default_logger_severity(severity: int) -> None:
    """Supple logs through Python's logger "supple", so this does nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Supple logs through Python's logger "supple", so this does nothing."""


def disable_telemetry_events() -> None:
    """Supple has no telemetry."""


def enable_telemetry_events() -> None:
    """Supple has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Sessions run on the CPU, and need no other library."""
