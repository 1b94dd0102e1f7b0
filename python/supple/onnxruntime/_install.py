"""Making `import onnxruntime` give this package."""

import importlib.machinery
import sys
import warnings
from pathlib import Path

from supple._options import checked_options

_REDIRECT = str(Path(__file__).with_name("_redirect"))
_MODULES = [
    "",
    ".capi",
    ".capi._pybind_state",
    ".capi.onnxruntime_inference_collection",
    ".capi.onnxruntime_pybind11_state",
]
# A worker gets its parent's `sys.path`, and learns what `install` was told from this entry in it.
_UNREAD_PADDING = str(Path(_REDIRECT, "unread_padding"))


def has_unread_padding() -> bool:
    return _UNREAD_PADDING in sys.path


def install(*, unread_padding: bool | None = None) -> None:
    """From here on, `import onnxruntime` gives this package, in `multiprocessing`'s workers too.

    Call it before importing the packages that use ONNX Runtime. Tools that are written in Python,
    such as `onnxruntime.quantization`, still come from ONNX Runtime if it is installed.
    `unread_padding` is as in `supple.load`, for the sessions that are made from here on.
    """
    if unread_padding is not None:
        sys.path[:] = [folder for folder in sys.path if folder != _UNREAD_PADDING]
        if checked_options(unread_padding=unread_padding).unread_padding:
            sys.path.append(_UNREAD_PADDING)
    ours = sys.modules["supple.onnxruntime"]
    before = sys.modules.get("onnxruntime")
    if before is ours:
        return
    if before is not None:
        warnings.warn(
            "onnxruntime was imported before install(), so the modules that imported it keep it",
            RuntimeWarning,
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    for name in _MODULES:
        sys.modules["onnxruntime" + name] = importlib.import_module("supple.onnxruntime" + name)
    others = [folder for folder in sys.path if folder != _REDIRECT]
    real = importlib.machinery.PathFinder.find_spec("onnxruntime", others)
    if real is not None:
        ours.__path__ = [*ours.__path__, *(real.submodule_search_locations or ())]
    if _REDIRECT not in sys.path:
        sys.path.insert(1, _REDIRECT)  # Programs take the first entry for their own folder.
