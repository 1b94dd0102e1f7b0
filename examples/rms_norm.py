"""Define a gated RMS norm with no framework, compile it once, and call it on two shapes."""

import numpy as np

import supple
from supple import build

function = build.Function()
x = function.input("x", "float32", ["rows", "width"])
gate = function.input("gate", "float32", ["width"])
mean_square = (x * x).mean(-1, keep_dims=True)
program = function.compile(x / build.sqrt(mean_square + 1e-6) * build.sigmoid(gate))

for rows, width in [(2, 4), (3, 100)]:
    y = program(np.full((rows, width), 3, np.float32), np.zeros(width, np.float32))
    print(f"f32{list(y.shape)} {y[0, 0]:.3g}")
print(supple.stats()["kernels_launched"], "kernels launched")
