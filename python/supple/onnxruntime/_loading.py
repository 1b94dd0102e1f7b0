"""A session's model, from a file or from bytes, and back to a file."""

import os
from pathlib import Path

from supple import _core
from supple.onnxruntime import _errors, _install
from supple.onnxruntime._options import EXTERNAL_DATA_FOLDER, SessionOptions


def load_program(model: str | bytes, options: SessionOptions) -> _core.Program:
    """Raises the exception that ONNX Runtime has for each kind of fault."""
    # Callers take a model for mere data, and a .supple file holds machine code.
    if _core.is_other_format(model):
        name = "the model" if isinstance(model, bytes) else model
        raise _errors.InvalidProtobuf(f"{name} is not ONNX; supple.load reads the other formats")
    threads = min(max(options.intra_op_num_threads, 0), _core.max_threads)
    unread = _install.has_unread_padding()
    try:
        if isinstance(model, bytes):
            folder = options._entries.get(EXTERNAL_DATA_FOLDER, "")
            return _core.load_bytes(model, threads, "", unread, "cpu", [], folder)
        return _core.load(model, threads, "", unread, "cpu", [])
    except _core.Error as error:
        message = str(error)
    if not isinstance(model, bytes) and not os.path.exists(model):
        raise _errors.NoSuchFile(message)
    if "is not an ONNX model" in message or (
        message.startswith("cannot read") and ": it is " in message
    ):
        raise _errors.InvalidProtobuf(message)
    raise (_errors.InvalidGraph if "unsupported ops" in message else _errors.Fail)(message)


def save_model(model: str | bytes, program: _core.Program, path: str) -> None:
    """Write a file that serves every call that `model` does, for a caller that loads it next time.

    That is a copy, since Supple optimises at each load. A copy would lose its external data, so
    such a model is exported.
    """
    target = Path(path)
    if target.suffix == ".ort":
        raise _errors.NotImplemented(f"cannot write {path}: Supple does not write .ort files")
    if isinstance(model, str) and target.exists() and target.samefile(model):
        return
    data = model if isinstance(model, bytes) else Path(model).read_bytes()
    if _core.has_external_data(data):
        program.save(target)
    else:
        target.write_bytes(data)
