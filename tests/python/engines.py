"""Other engines, which validate and run what Supple exports."""

import subprocess

import iree.compiler
import iree.runtime
import numpy as np
import onnx
import onnxruntime

from supple import Error


def onnx_runner(path):
    """The file in ONNX Runtime, once it has passed the full check."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options)
    names = [given.name for given in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def ops_in(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]


def tool(*words, text):
    done = subprocess.run(words, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def verified(text):
    """As `mlir-opt` prints it. That fails on an op that is invalid, or of no upstream dialect."""
    return tool("mlir-opt-19", "--split-input-file", text=text)


def mlir_runner(text):
    """The module in IREE. Its functions take and return arrays."""
    binary = iree.compiler.compile_str(
        text,
        extra_args=[
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            "--iree-llvmcpu-target-cpu=host",
            "--iree-llvmcpu-link-embedded=false",  # This links the C library's math.
            "--iree-input-demote-f64-to-f32=false",
        ],
    )
    module = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")

    def run(*arrays, function="main"):
        results = module[function](*(x.view(np.int8) if x.dtype == np.uint8 else x for x in arrays))
        return [
            np.array(y.to_host()) for y in (results if isinstance(results, tuple) else [results])
        ]

    return run


def accepts(program, inputs):
    try:
        program(*inputs)
    except Error:
        return False
    return True
