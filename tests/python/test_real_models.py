"""Pretrained models on real inputs. Set SUPPLE_TEST_MODELS=all for more than the three smallest."""

import os
import statistics

import duel
import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pretrained
import pytest
import torch
from torch_support import counting

import supple

TOLERANCE = 2e-4
NAMES = (
    pretrained.CASES if os.environ.get("SUPPLE_TEST_MODELS") == "all" else ["resnet50", "whisper"]
)


def assert_near(got, want):
    got, want = np.asarray(got), np.asarray(want)
    np.testing.assert_allclose(got, want, rtol=0, atol=TOLERANCE * np.abs(want).max(), strict=True)


def as_sequence(results):
    return results if isinstance(results, tuple) else (results,)


def assert_matches_eager(run, case):
    with torch.no_grad(), counting() as grown:
        for call in case.calls:
            results = (as_sequence(model(*call)) for model in (run, case.module))
            for got, want in zip(*results, strict=True):
                assert_near(got, want)
            if case.drive is duel.decode_greedily:
                np.testing.assert_array_equal(case.drive(run, call), case.drive(case.module, call))
    assert grown["kernels_launched"] > 0
    assert not grown["fallback_ops"]


@pytest.fixture(scope="module", params=NAMES)
def case(request):
    return pretrained.CASES[request.param]()


def test_compiled(case):
    assert_matches_eager(supple.compile(case.module), case)


def test_exported_to_onnx(case, tmp_path):
    pretrained.export_to_onnx(case, tmp_path / "model.onnx")
    assert_matches_eager(supple.load(tmp_path / "model.onnx"), case)


def test_a_published_voice_whose_lengths_depend_on_data(tmp_path):
    """The whole model amplifies rounding about a hundredfold, so that ONNX Runtime's own error at
    its worst sample reaches the tolerance. Each half is held to it, and the whole on average."""
    path, calls = pretrained.voice()
    model = onnx.load(path)
    latent = next(node.input[0] for node in model.graph.node if node.name == "/dec/conv_pre/Conv")
    model.graph.value_info.append(
        onnx.helper.make_tensor_value_info(latent, onnx.TensorProto.FLOAT, ["b", 192, "frames"])
    )
    extract = onnx.utils.Extractor(model).extract_model
    onnx.save(extract([x.name for x in model.graph.input], [latent]), tmp_path / "encoder.onnx")
    onnx.save(extract([latent], [model.graph.output[0].name]), tmp_path / "decoder.onnx")
    wholes, encoders, decoders = (
        [duel.loader(engine)(str(file)) for engine in duel.ENGINES]
        for file in (path, tmp_path / "encoder.onnx", tmp_path / "decoder.onnx")
    )
    for call in calls:
        ours, theirs = (run(*call)[0] for run in encoders)
        assert_near(ours, theirs)
        assert_near(*(run(theirs)[0] for run in decoders))
        ours, theirs = (run(*call)[0] for run in wholes)
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) < TOLERANCE * np.linalg.norm(theirs)


def in_float64(model):
    wide = onnx.ModelProto.FromString(model.SerializeToString())
    graph, kinds = wide.graph, onnx.TensorProto
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in [*graph.initializer, *(each.t for each in attributes)]:
        if tensor.data_type == kinds.FLOAT:
            numbers = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(numbers, tensor.name))
    for each in attributes:
        if each.name in ("to", "dtype") and each.i == kinds.FLOAT:
            each.i = kinds.DOUBLE
    return wide


def test_the_voice_is_as_near_to_float64_as_in_onnx_runtime():
    """Which engine is nearer on one waveform is chance, so the errors are averaged over several
    phrases, and over the waveform and layers all through the model."""
    path, calls = pretrained.voice()
    model = onnx.load(path)
    for node in [node for node in model.graph.node if node.op_type == "Conv"][::8]:
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(node.output[0]))
    exact = onnx.reference.ReferenceEvaluator(in_float64(model))
    program = supple.load(model.SerializeToString())
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (ids,), _, scales = calls[1]
    ratios = []
    for start in range(2, 146, 24):
        phrase = np.concatenate([ids[:2], ids[start : start + 14], ids[-1:]])
        feed = {"input": phrase[None], "input_lengths": np.array([len(phrase)]), "scales": scales}
        wanted = exact.run(None, feed | {"scales": scales.astype(np.float64)})
        for ours, theirs, want in zip(
            program(**feed), session.run(None, feed), wanted, strict=True
        ):
            assert want.dtype == np.float64
            ratios.append(np.linalg.norm(ours - want) / np.linalg.norm(theirs - want))
    assert statistics.geometric_mean(ratios) <= 1
