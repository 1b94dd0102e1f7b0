"""The published MiniLM file, against ONNX Runtime."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from models import tokens

import supple

NAMES = ("input_ids", "attention_mask", "token_type_ids")
SHAPES = [(1, 1), (8, 1), (1, 2), (2, 7), (3, 16), (4, 17), (5, 33), (6, 64), (7, 65), (8, 129)]
SHAPES += [(1, 385), (2, 511), (3, 512)]


@pytest.fixture(scope="module")
def reference(minilm_path):
    session = onnxruntime.InferenceSession(minilm_path)
    return lambda *inputs: session.run(None, dict(zip(NAMES, inputs, strict=True)))[0]


def test_matches_on_every_shape_without_compiling_again(minilm_path, reference, isa):
    program = supple.load(minilm_path)
    before = supple.stats()
    for shape in SHAPES:
        inputs = tokens(*shape)
        np.testing.assert_allclose(program(*inputs), reference(*inputs), rtol=0, atol=2e-4)
    after = supple.stats()
    assert "43 kernels in a call" in program.explain()
    # The first is a chain of two, which run one by one where it has too few rows to share out.
    launched = after["kernels_launched"] - before["kernels_launched"]
    assert 43 * len(SHAPES) <= launched <= 44 * len(SHAPES)
    assert after | {"kernels_launched": 0} == before | {"kernels_launched": 0}


def test_a_row_that_is_all_padding(minilm, reference):
    ids, mask, types = tokens(3, 20)
    mask[1] = 0
    np.testing.assert_allclose(minilm(ids, mask, types), reference(ids, mask, types), atol=2e-4)


@pytest.mark.parametrize("shape", [(0, 5), (2, 0)])
def test_empty_inputs_launch_nothing(minilm, shape):
    before = supple.stats()["kernels_launched"]
    assert minilm(*tokens(*shape)).shape == (*shape, 384)
    assert supple.stats()["kernels_launched"] == before


def test_the_thread_count_changes_no_bit(minilm, minilm_path):
    inputs = tokens(3, 50)
    for threads in (1, 3):
        np.testing.assert_array_equal(
            supple.load(minilm_path, threads=threads)(*inputs), minilm(*inputs)
        )


def test_signature_and_explanation(minilm):
    assert [i.name for i in minilm.inputs] == list(NAMES)
    assert (minilm.inputs[0].dtype, minilm.inputs[0].shape) == (
        "int64",
        ("batch_size", "sequence_length"),
    )
    (output,) = minilm.outputs
    assert (output.name, output.dtype) == ("last_hidden_state", "float32")
    assert output.shape == ("batch_size", "sequence_length", 384)
    text = minilm.explain()
    assert text.count("fuses attention") == 6
    assert "sequence_length <= 512" in text
    assert "*batch_size*sequence_length bytes" in text


def with_id(value, shape=(2, 9)):
    ids, mask, types = tokens(*shape)
    ids[-1, 0] = value
    return ids, mask, types


IDS, MASK, TYPES = tokens(2, 9)
BAD_CALLS = [
    ((IDS[0], MASK, TYPES), {}, r'"input_ids" should be i64\[batch_size, .* its rank is 1, not 2'),
    ((IDS, MASK.astype(np.float32), TYPES), {}, r'"attention_mask" .* dtype is float32, not int64'),
    ((IDS, MASK, TYPES.astype(np.uint64)), {}, r'"token_type_ids" should be int64, .* is uint64'),
    ((IDS, MASK), {"types": TYPES}, r'no input named "types"; the inputs are "input_ids", '),
    ((IDS, MASK), {}, r'"token_type_ids" is missing'),
    ((IDS, MASK, TYPES), {"input_ids": IDS}, r'"input_ids" is given twice'),
    ((IDS, MASK, TYPES, TYPES), {}, r"takes 3 inputs .* given 4"),
    ((IDS, None, TYPES), {}, r'"attention_mask" must be an array of int64, not NoneType'),
    (
        (IDS, MASK[:, :5], TYPES),
        {},
        r'axis 1 has size 5, not 9, which is sequence_length in input "input_ids"',
    ),
    (tokens(1, 513), {}, r"/embeddings/Add_1.* sequence_length <= 512, but sequence_length is 513"),
    (with_id(30522), {}, r"word_embeddings/Gather.* index 30522 is out of range for size 30522"),
    (with_id(-30523), {}, r"index -30523 is out of range"),
    (with_id(2**62, (8, 300)), {}, rf"index {2**62} is out of range"),
]


@pytest.mark.parametrize(("args", "kwargs", "message"), BAD_CALLS)
def test_a_bad_call_raises_and_the_next_one_works(minilm, args, kwargs, message):
    expected = minilm(IDS, MASK, TYPES)
    with pytest.raises(supple.Error, match=message):
        minilm(*args, **kwargs)
    np.testing.assert_array_equal(minilm(IDS, token_type_ids=TYPES, attention_mask=MASK), expected)


@pytest.mark.parametrize("kept", [0, 1, 1000, 45_000_000, -1, -4])
def test_a_truncated_file_raises(minilm_path, tmp_path, kept):
    path = tmp_path / "cut.onnx"
    path.write_bytes(Path(minilm_path).read_bytes()[:kept])
    with pytest.raises(supple.Error, match=r"cut\.onnx: the file is truncated"):
        supple.load(path)


def test_the_program_outlives_its_file(minilm, minilm_path, tmp_path):
    path = Path(shutil.copy(minilm_path, tmp_path / "model.onnx"))
    program = supple.load(path)
    assert str(path) not in Path("/proc/self/maps").read_text()
    path.write_bytes(b"")
    np.testing.assert_array_equal(program(IDS, MASK, TYPES), minilm(IDS, MASK, TYPES))


def test_saved_as_text_it_gives_the_same_bits(minilm, tmp_path):
    minilm.save(tmp_path / "model.sir")
    again = supple.load(tmp_path / "model.sir")
    assert repr(again) == repr(minilm)
    np.testing.assert_array_equal(again(IDS, MASK, TYPES), minilm(IDS, MASK, TYPES))
