"""`supple.onnxruntime`, beside the real one."""

import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime as real
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as real_errors

import supple
import supple.onnxruntime as ours
from supple.onnxruntime.capi import onnxruntime_pybind11_state as our_errors

HEADER = """<ir_version: 9, opset_import: ["" : 17], producer_name: "maker", domain: "tests",
  model_version: 3, doc_string: "A model.", metadata_props: ["labels" : "a\\nb", "é" : ""]>"""
MODEL = onnx.parser.parse_model(
    HEADER
    + """layer (float[n, ?, 2] x, float[2] w, int64[k] ids)
          => (float[a, b, ?] y, float[n, b, 2] costly, float[k] picked) <float[2] w = {1, 2}> {
      y = Add(x, w)
      soft = Softmax<axis = 0>(y)
      costly = Softmax<axis = 1>(soft)
      picked = Gather(w, ids)
    }"""
).SerializeToString()
ENDLESS = onnx.parser.parse_model(
    HEADER
    + """g (int64 turns, float[1] x) => (float[1] y) {
      y = Loop(turns, "", x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] u) {
        d = Identity(c)
        u = Cos(v)
      }>
    }"""
).SerializeToString()
X = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
FEED = {"x": X, "ids": np.array([1, 0, 1])}


@pytest.fixture(scope="module")
def sessions():
    return ours.InferenceSession(MODEL), real.InferenceSession(MODEL)


def assert_same(got, want):
    assert type(got) is list
    for mine, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-5, strict=True)
        assert mine.flags.writeable


def test_descriptions(sessions):
    for ask in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        mine, theirs = ([str(each) for each in getattr(s, ask)()] for s in sessions)
        assert mine == theirs
    mine, theirs = (session.get_modelmeta() for session in sessions)
    assert vars(mine) == {name: getattr(theirs, name) for name in dir(theirs) if name[0] != "_"}
    assert sessions[0].get_provider_options() == sessions[1].get_provider_options()


def test_options_start_as_theirs_do():
    for kind in ("SessionOptions", "RunOptions"):
        mine, theirs = getattr(ours, kind)(), getattr(real, kind)()
        for name in (name for name in dir(theirs) if name[0] != "_"):
            value = getattr(theirs, name)
            if not callable(value):
                assert getattr(mine, name) == getattr(value, "value", value), name
        with pytest.raises(AttributeError):
            mine.misspelt = 1


@pytest.mark.parametrize(
    "names", [None, [], ["y"], ["picked", "y"], ["y", "y"], ("costly", "picked", "y")]
)
@pytest.mark.parametrize(
    "more", [{}, {"w": np.float32([5, 7])}, {"w": None}, {"x": X.tolist()}, {"x": X[:, ::2]}]
)
def test_runs(sessions, names, more):
    assert_same(*(session.run(names, FEED | more) for session in sessions))


def test_fewer_outputs_launch_fewer_kernels(sessions):
    def launched(names):
        before = supple.stats()["kernels_launched"]
        sessions[0].run(names, FEED)
        return supple.stats()["kernels_launched"] - before

    assert launched(["picked"]) == 1 < launched(None)
    plans = supple.stats()["concretizations"]
    launched(["picked"])
    assert supple.stats()["concretizations"] == plans


@pytest.mark.parametrize(
    ("names", "feed", "culprit"),
    [
        (["nothing"], FEED, "nothing"),
        (None, {"x": X}, "ids"),
        (None, FEED | {"extra": X}, "extra"),
        (None, FEED | {"x": X.astype(np.float64)}, "double"),
        (None, FEED | {"x": X[0]}, '"x"'),
        (None, FEED | {"x": X[..., :1]}, '"x"'),
        (None, FEED | {"w": np.float32([1])}, '"w"'),
        (None, FEED | {"ids": np.array([2])}, "Gather"),
    ],
)
def test_a_bad_call_raises_their_type(sessions, names, feed, culprit):
    with pytest.raises((ValueError, real_errors.InvalidArgument)) as theirs:
        sessions[1].run(names, feed)
    with pytest.raises((ValueError, supple.Error), match=culprit) as mine:
        sessions[0].run(names, feed)
    assert mine.typename == theirs.typename


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("absent.onnx", "NoSuchFile"),
        (b"not a model", "InvalidProtobuf"),
        (MODEL.replace(b"Gather", b"Gathor"), "InvalidGraph"),
    ],
)
def test_a_bad_model_raises_their_type(model, kind):
    for engine, errors in ((ours, our_errors), (real, real_errors)):
        with pytest.raises(getattr(errors, kind)):
            engine.InferenceSession(model)


def test_a_session_never_runs_the_code_in_a_saved_program(tmp_path, sessions):
    sessions[0].program.save(tmp_path / "m.supple")
    data = (tmp_path / "m.supple").read_bytes()
    for name in ("upload", "m.onnx"):
        (tmp_path / name).write_bytes(data)
    for model in (data, *tmp_path.iterdir()):
        with pytest.raises(our_errors.InvalidProtobuf):
            ours.InferenceSession(model)


def test_terminate_stops_a_call_in_progress():
    session, options = ours.InferenceSession(ENDLESS), ours.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for turns in (2**62, 1):
        with pytest.raises(our_errors.Fail, match="terminate flag"):
            session.run(None, {"turns": np.array(turns), "x": np.float32([0])}, options)
    options.terminate = False
    assert session.run(None, {"turns": np.array(1), "x": np.float32([0])}, options) == [1]


def test_options_that_would_change_results_are_refused():
    options = ours.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for change in (
        lambda: options.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda: options.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(X)),
        lambda: options.register_custom_ops_library("ops.so"),
        lambda: ours.RunOptions().add_active_adapter(None),
    ):
        with pytest.raises(our_errors.NotImplemented, match="would change results"):
            change()


def test_options_that_take_effect(tmp_path, sessions):
    options = ours.SessionOptions()
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(tmp_path / "optimized.bin")
    options.add_free_dimension_override_by_name("n", 2)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ours.InferenceSession(MODEL, options, [("CUDAExecutionProvider", {})])
    assert "1 threads" in session.program.explain()
    assert session.get_inputs()[0].shape == [2, None, 2]
    with pytest.raises(our_errors.InvalidArgument, match="shape"):
        session.run(None, FEED | {"x": X[:1]})
    again = real.InferenceSession(options.optimized_model_filepath)
    feed = FEED | {"w": np.float32([5, 7])}
    assert_same(again.run(None, feed), sessions[1].run(None, feed))


def test_the_optimized_file_of_a_model_with_external_data_stands_alone(tmp_path, sessions):
    (tmp_path / "source").mkdir()
    model = onnx.load_from_string(MODEL)
    del model.graph.input[1]
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.save(model, tmp_path / "source/m.onnx", save_as_external_data=True, size_threshold=0)
    options = ours.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    ours.InferenceSession(tmp_path / "source/m.onnx", options)
    again = real.InferenceSession(options.optimized_model_filepath)
    assert_same(again.run(None, FEED), sessions[1].run(None, FEED))


@pytest.mark.parametrize("shape", ["[a, b]", "[]"], ids=["ranked", "unranked"])
def test_fewer_outputs_and_passed_weights_on_calls_that_need_another_import(tmp_path, shape):
    model = onnx.parser.parse_model(
        HEADER
        + f"""g (float{shape} self, float[1] w) => (float[] y, float[] z) {{
          s = Squeeze(self)
          y = Mul(s, w)
          z = Neg(s)
        }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3]), "w"))
    theirs = real.InferenceSession(model.SerializeToString())
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    both = [ours.InferenceSession(tmp_path / "m.onnx"), theirs]
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    for names in (["z"], ["y"], None):
        for more in ({}, {"w": np.float32([5])}):
            for x in (X[0], X[0, :1]):
                assert_same(*(session.run(names, {"self": x} | more) for session in both))


def test_attributes_and_allocators_that_packages_reach_for(sessions):
    for name in ("_providers", "_provider_options", "_model_path", "_model_bytes"):
        assert getattr(sessions[0], name) == getattr(sessions[1], name)
    for kind in ("OrtAllocatorType", "OrtMemType", "ExecutionMode", "GraphOptimizationLevel"):
        mine, theirs = (getattr(engine, kind).__members__ for engine in (ours, real))
        assert {n: v.value for n, v in mine.items()} == {n: v.value for n, v in theirs.items()}
    options = ours.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert_same(*(sessions[0].run(None, FEED, options), sessions[1].run(None, FEED)))


def test_binding(sessions):
    def bound_results(engine, session):
        x, y = X.copy(), np.zeros_like(X)
        costly = engine.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        ids = engine.OrtValue.ortvalue_from_numpy(np.array([0, 0]))
        binding.bind_ortvalue_input("ids", ids)
        binding.bind_output("picked")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        binding.bind_ortvalue_output("costly", costly)
        x *= 2
        ids.update_inplace(np.array([1, 0]))
        session.run_with_iobinding(binding)
        first = binding.get_outputs()[0]
        assert (first.shape(), first.data_type(), first.element_type()) == ([2], "tensor(float)", 1)
        return [y, costly.numpy().copy(), *binding.copy_outputs_to_cpu()]

    assert_same(*map(bound_results, (ours, real), sessions))


def test_bound_memory_of_another_shape_is_left_alone(sessions):
    binding, small = sessions[0].io_binding(), np.zeros(2, np.float32)
    for name, value in FEED.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(our_errors.InvalidArgument, match=r"float32\[2, 3, 2\]"):
        sessions[0].run_with_iobinding(binding)
    assert not small.any()


def test_values_and_callbacks(sessions):
    values = {name: ours.OrtValue.ortvalue_from_numpy(value) for name, value in FEED.items()}
    want = sessions[1].run(None, FEED)
    assert_same(sessions[0].run(None, values), want)
    assert_same([each.numpy() for each in sessions[0].run_with_ort_values(None, values)], want)
    found, done = [], threading.Event()
    sessions[0].run_async(None, FEED, lambda *given: (found.extend(given), done.set()), "mine")
    done.wait()
    assert_same(found[0], want)
    assert found[1:] == ["mine", ""]


CLIENT = """
import multiprocessing, sys

def engine():
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    from onnxruntime.datasets import get_example
    import onnxruntime
    session = onnxruntime.InferenceSession(get_example("mul_1.onnx"))
    return session.run(None, {"X": [[1, 1]] * 3})[0].sum(), type(session).__module__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(engine) == engine()
    assert "torch" not in sys.modules
    assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
    print(*engine(), *sys.argv[1:])
"""


@pytest.mark.parametrize("target", [["folder/client.py"], ["-m", "folder.client"]])
def test_a_script_and_its_workers_are_switched(tmp_path, target):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/client.py").write_text(CLIENT)
    command = [sys.executable, "-m", "supple.onnxruntime", *target, "-m", "word"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "21.0 supple.onnxruntime._session -m word\n", done.stderr
