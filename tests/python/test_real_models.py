"""Pretrained models on real inputs. Set SUPPLE_TEST_MODELS=all for more than the three smallest."""

import os

import duel
import numpy as np
import pretrained
import pytest
import torch
from torch_support import counting

import supple

NAMES = (
    pretrained.CASES if os.environ.get("SUPPLE_TEST_MODELS") == "all" else ["resnet50", "whisper"]
)


def assert_near(got, want):
    got, want = np.asarray(got), np.asarray(want)
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-4 * np.abs(want).max(), strict=True)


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


def test_a_published_voice_whose_lengths_depend_on_data():
    path, calls = pretrained.voice()
    ours, theirs = (duel.loader(engine)(path) for engine in duel.ENGINES)
    for call in calls:
        assert_near(ours(*call)[0], theirs(*call)[0])
