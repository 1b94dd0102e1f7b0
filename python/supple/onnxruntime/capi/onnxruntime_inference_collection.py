"""Where ONNX Runtime defines the classes that it writes in Python."""

from supple.onnxruntime._binding import IOBinding
from supple.onnxruntime._session import InferenceSession
from supple.onnxruntime._value import OrtDevice, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
