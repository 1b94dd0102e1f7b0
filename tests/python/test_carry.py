"""`program.carry`, against ONNX Runtime with the state passed by hand."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import supple

HEADER = '<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>'
DECODER = """decoder (float[b, 2, n, 8] x, float[b, 2, past, 8] past, float[b, 8] sum)
    => (float[b, 2, n, 8] y, float[b, 2, total, 8] present, float[b, 8] next_sum) {
  present = Concat<axis = 2>(past, x)
  keys = Transpose<perm = [0, 1, 3, 2]>(present)
  scores = MatMul(x, keys)
  weights = Softmax(scores)
  mixed = MatMul(weights, present)
  axes = Constant<value_ints = [1, 2]>()
  part = ReduceMean<keepdims = 0>(mixed, axes)
  next_sum = Add(sum, part)
  wide = Unsqueeze(next_sum, axes)
  y = Add(mixed, wide)
}"""
GROUPED = """grouped (float[b, n, 64] q, float[b, n, 32] k, float[b, n, 32] v,
    float[b, 2, ROOM, 16] past_k, float[b, 2, ROOM, 16] past_v, int32[b] last, int32 total)
    => (float[b, n, 64] y, float[b, 2, NEXT, 16] present_k, float[b, 2, NEXT, 16] present_v) {
  y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
      q, k, v, past_k, past_v, last, total)
}"""
LINKS = {"present": "past", "next_sum": "sum"}


def both(text):
    data = onnx.parser.parse_model(HEADER + text).SerializeToString()
    return supple.load(data), onnxruntime.InferenceSession(data)


@pytest.fixture(scope="module")
def decoder():
    return both(DECODER)


def assert_follows(step, session, seed, batch=2):
    random = np.random.default_rng(seed)
    past, total = np.zeros((batch, 2, 0, 8), np.float32), np.zeros((batch, 8), np.float32)
    for count in [5, 1, 1, 70, 1, 2, 40, 1]:
        x = random.standard_normal((batch, 2, count, 8), np.float32)
        want, past, total = session.run(None, {"x": x, "past": past, "sum": total})
        np.testing.assert_allclose(step(x), want, atol=1e-5)
    np.testing.assert_array_equal(step.state["past"], past)


def test_state_starts_empty_and_again_after_a_reset(decoder, tmp_path):
    program, session = decoder
    program.save(tmp_path / "decoder.supple")
    for each in (program, supple.load(tmp_path / "decoder.supple")):
        step = each.carry(LINKS)
        assert [info.name for info in (*step.inputs, *step.outputs)] == ["x", "y"]
        assert_follows(step, session, 0)
        step.reset()
        assert_follows(step, session, 1, batch=3)


def test_streams_run_on_threads_of_their_own(decoder):
    program, session = decoder
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_follows(program.carry(LINKS), session, seed), range(8)))


def test_a_copy_goes_its_own_way_and_an_error_changes_nothing(decoder):
    step = decoder[0].carry(LINKS)
    x = np.ones((1, 2, 1, 8), np.float32)
    step(x)
    twin = copy.copy(step)
    step(2 * x)
    twin(3 * x)
    with pytest.raises(supple.Error, match='"x"'):
        step(np.ones((1, 2, 1, 9), np.float32))
    step(4 * x)
    assert step.state["past"][0, 1, :, 0].tolist() == [1, 2, 4]
    assert twin.state["past"][0, 1, :, 0].tolist() == [1, 3]
    given = np.full((1, 2, 2, 8), 7, np.float32)
    step(x, past=given[:, :, :1])
    assert step.state["past"][0, 1, :, 0].tolist() == [7, 1]
    assert (given == 7).all()


MERGED = """merged (
    float[b, n, 8] x, float[b, past, 8] past, float[b, held, 8] source, bool[1] later)
    => (float[b, 8] y, float[b, all, 8] present, float[some, any, 8] next_source) {
  y, present, next_source = If(later) <
    then_branch = later_call () => (float[b, 8] y1, float[b, all, 8] p1, float[0, 1, 8] s1) {
      p1 = Concat<axis = 1>(past, x)
      both = Concat<axis = 1>(p1, source)
      axes = Constant<value_ints = [1]>()
      y1 = ReduceSum<keepdims = 0>(both, axes)
      s1 = Constant<value = float[0, 1, 8] {}>()
    },
    else_branch = first_call () => (float[b, 8] y2, float[b, n, 8] p2, float[b, n, 8] s2) {
      p2 = Identity(x)
      s2 = Mul(x, x)
      axes = Constant<value_ints = [1]>()
      y2 = ReduceSum<keepdims = 0>(x, axes)
    }>
}"""


def test_a_merged_decoder_keeps_the_cache_that_it_leaves_empty():
    program, session = both(MERGED)
    step = program.carry({"present": "past", "next_source": "source"})
    random = np.random.default_rng(0)
    past = source = np.zeros((2, 0, 8), np.float32)
    for turn in range(80):
        feed = {"x": random.standard_normal((2, 1, 8), np.float32), "later": np.array([turn > 0])}
        want, past, given = session.run(None, feed | {"past": past, "source": source})
        source = source if turn > 0 else given
        np.testing.assert_allclose(step(**feed), want, atol=1e-4)


@pytest.mark.parametrize(("room", "after", "held"), [("past", "all", 0), ("40", "40", 40)])
def test_group_query_attention(room, after, held):
    program, session = both(GROUPED.replace("ROOM", room).replace("NEXT", after))
    step = program.carry({"present_k": "past_k", "present_v": "past_v"})
    random = np.random.default_rng(0)
    keys = values = np.zeros((1, 2, held, 16), np.float32)
    total = 0
    for count in [6, 1, 1, 3, 1]:
        total += count
        feed = {
            name: random.standard_normal((1, count, width), np.float32)
            for name, width in (("q", 64), ("k", 32), ("v", 32))
        }
        feed |= {"last": np.array([total - 1], np.int32), "total": np.array(total, np.int32)}
        want, keys, values = session.run(None, feed | {"past_k": keys, "past_v": values})
        np.testing.assert_allclose(step(**feed), want, atol=1e-5)
    np.testing.assert_array_equal(step.state["past_k"][:, :, :total], keys[:, :, :total])


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ({"absent": "past"}, 'no output named "absent"; the outputs are "y", '),
        ({"present": "sum"}, "cannot carry the output .*present.* to the input .*sum"),
        ({"present": "past", "y": "past"}, 'two outputs are carried to the input "past"'),
    ],
)
def test_bad_links(decoder, links, message):
    with pytest.raises(supple.Error, match=message):
        decoder[0].carry(links)


def test_a_model_with_strings_is_refused():
    text = """<ir_version: 10, opset_import: ["" : 20, "ai.onnx.ml" : 2]>
    g (int64[n] x, float[1] state) => (string[n] y, float[1] next) {
      y = ai.onnx.ml.LabelEncoder<keys_int64s = [1, 2], values_strings = ["a", "b"]>(x)
      next = Neg(state)
    }"""
    program = supple.load(onnx.parser.parse_model(text).SerializeToString())
    with pytest.raises(supple.Error, match='"y" holds strings, and a stream takes only'):
        program.carry({"next": "state"})
