"""ONNX's ops that read and write numbers as bits, beyond their node tests."""

import gguf
import numpy as np
import onnx
import pytest
from one_node import OneNode

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("name", "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K IQ4_NL MXFP4".split())
def test_gguf_blocks_decode_as_in_gguf(name, tmp_path):
    kind = gguf.GGMLQuantizationType[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    data = RANDOM.integers(0, 256, (40, 2 * size), np.uint8)
    with np.errstate(all="ignore"):
        wanted = gguf.dequantize(data, kind)
    more = {"format": f"gguf:{name.lower()}", "shape": [40, 2 * elements]}
    OneNode(tmp_path, "DequantizePacked", data.ravel(), opset=29, **more).assert_matches(
        [wanted], 0
    )


@pytest.mark.parametrize("form", [{"bits": 7}, {"radix": 5, "group_size": 27}])
def test_packing_along_a_middle_axis(form, tmp_path):
    codes = RANDOM.integers(0, 5, (2, 61, 3), np.uint8)
    pack = OneNode(tmp_path, "Pack", codes, opset=29, is_dynamic=True, axis=1, **form)
    pack.assert_matches_reference()
    unpack = OneNode(tmp_path, "Unpack", *pack.run(), np.array(61), opset=29, axis=1, **form)
    unpack.assert_matches([codes])


def test_a_bit_cast_keeps_each_nan(tmp_path):
    bits = np.array([[0x7FC00001, -1], [0x7F800001, 1]], np.int32)
    one = OneNode(tmp_path, "BitCast", bits.view(np.float32).T, opset=26, to=onnx.TensorProto.INT32)
    np.testing.assert_array_equal(one.run()[0], bits.T, strict=True)
