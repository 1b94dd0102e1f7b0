"""ONNX's random ops with a seed: a sequence of draws that starts again with each load."""

import pickle

import numpy as np
import pytest
from models import run_reference, write_onnx

import supple

HALVES = np.full((4, 50), 0.5, np.float32)
BODIES = [
    "y = RandomNormalLike<seed=3.0>(x)",
    "y = RandomUniformLike<seed=0.0>(x)",
    "y = RandomNormal<seed=3.0, shape=[40]>()",
    "y = RandomUniform<seed=3.0, shape=[40]>()",
    "y = Bernoulli<seed=3.0>(x)",
    "i = Multinomial<seed=3.0, sample_size=9>(x) y = Cast<to=1>(i)",
    'on = Constant<value=bool {1}>() y = Dropout<seed=3>(x, "", on)',
]


def model(folder, body):
    return write_onnx(folder / "m.onnx", f"g (float[n, 50] x) => (float[] y) {{ {body} }}")


def draws(program):
    return [program(HALVES).tobytes() for _ in range(3)]


@pytest.mark.parametrize("body", BODIES)
def test_each_call_draws_anew_and_each_load_repeats(tmp_path, body):
    first, second = (draws(supple.load(model(tmp_path, body))) for _ in range(2))
    assert first == second
    assert len(set(first)) == 3


def test_a_saved_or_pickled_program_starts_the_sequence_again(tmp_path):
    program = supple.load(model(tmp_path, BODIES[0]))
    wanted = draws(program)
    for name in ("m.supple", "m.sir"):
        program.save(tmp_path / name)
        assert draws(supple.load(tmp_path / name)) == wanted
    assert draws(pickle.loads(pickle.dumps(program))) == wanted


@pytest.mark.parametrize("other", [1, 2])
def test_two_nodes_draw_alike_only_with_one_seed(tmp_path, other):
    body = (
        f"a = RandomNormalLike<seed=1.0>(x) b = RandomNormalLike<seed={other}.0>(x) y = Sub(a, b)"
    )
    path = model(tmp_path, body)
    assert supple.load(path)(HALVES).any() == run_reference(path, HALVES)[0].any() == (other == 2)


def test_each_turn_of_a_loop_draws_anew(command, tmp_path):
    body = """k = Constant<value=int64 {5}>() y = Loop<body = turn (int64 i, bool on) =>
        (bool still, float[] z) { still = Identity(on)
        z = RandomUniformLike<seed=1.0>(x) }>(k, "")"""
    path = model(tmp_path, body)
    assert len({turn.tobytes() for turn in supple.load(path)(HALVES)}) == 5
    done = command("verify", path)
    assert done.returncode == 0, done.stdout + done.stderr
