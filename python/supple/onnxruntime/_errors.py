"""ONNX Runtime's exception types, under its names. Each is also a `supple.Error`."""

from supple._core import Error


class Fail(Error):
    """A model that cannot be loaded, or a call that went wrong or was terminated."""


class InvalidArgument(Error):
    """A wrong name, dtype or shape, or an index that is out of range."""


class NoSuchFile(Error):
    """The model's file is not there."""


class InvalidProtobuf(Error):
    """The file is no ONNX model."""


class InvalidGraph(Error):
    """The model has an op that Supple lacks."""


class NotImplemented(Error):
    """An option that would change results, and that Supple lacks."""


# Callers name these in `except` clauses. Nothing raises them.


class EPFail(Error): ...


class EngineError(Error): ...


class ModelLoaded(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


class RuntimeException(Error): ...
