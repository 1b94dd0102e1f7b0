"""Derive the coefficients in src/base/math_coefficients.h, and print them.

Each fit minimises the largest relative error by iteratively reweighted least squares.
"""

import math
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[np.float64]


def nodes(low: float, high: float) -> Array:
    angles = (np.arange(4000) + 0.5) * np.pi / 4000
    return np.asarray(low + (high - low) * (1 - np.cos(angles)) / 2)


def fit(x: Array, y: Array, top: int, bottom: int) -> tuple[Array, Array]:
    """The P and Q of these degrees, with Q(0) = 1, for which P(x) / Q(x) is closest to y."""
    span = np.abs(x).max()
    p_basis = np.vander(x / span, top + 1, increasing=True)
    q_basis = np.vander(x / span, bottom + 1, increasing=True)
    weights, denominator = np.ones_like(x), np.ones_like(x)
    for _ in range(300):
        scale = np.sqrt(weights) / (y * denominator)
        system = np.hstack([p_basis, -y[:, None] * q_basis[:, 1:]])
        solution = np.linalg.lstsq(system * scale[:, None], y * scale, rcond=None)[0]
        p, q = solution[: top + 1], np.concatenate([[1.0], solution[top + 1 :]])
        denominator = q_basis @ q
        weights *= np.abs(p_basis @ p / denominator / y - 1) + 1e-18
        weights /= weights.mean()
    return p / span ** np.arange(top + 1), q / span ** np.arange(bottom + 1)


def show(name: str, coefficients: Array) -> None:
    print(name, "= {" + ", ".join(f"{np.float32(c):.9e}F" for c in coefficients) + "};")


def fit_odd(name: str, f: Callable[[float], float], limit: float, top: int, bottom: int) -> None:
    squares = nodes(0, limit**2)
    x = np.sqrt(squares)
    p, q = fit(squares, np.array([f(v) for v in x]) / x, top, bottom)
    show(f"{name}_numerator", p)
    show(f"{name}_denominator", q)


def fit_normal_cdf(limit: float, top: int, bottom: int) -> None:
    squares = nodes(0, limit**2)
    x = np.sqrt(squares)
    p, q = fit(squares, np.array([math.erf(v / math.sqrt(2)) / 2 for v in x]) / x, top, bottom)
    print(f"normal_cdf_scale = {np.float32(p[-1] / q[-1]):.9e}F;")
    show("normal_cdf_numerator", p[:-1] / p[-1])
    show("normal_cdf_denominator", q[:-1] / q[-1])


if __name__ == "__main__":
    r = nodes(-math.log(2) / 2, math.log(2) / 2)
    show("exp_tail", fit(r, (np.expm1(r) - r) / r**2, 4, 0)[0])
    fit_odd("erf", math.erf, 3.92, 5, 6)
    fit_odd("tanh", math.tanh, 9.02, 4, 4)
    fit_normal_cdf(5.4, 5, 5)
