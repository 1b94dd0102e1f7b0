"""What runs in the minimal root: compiling, calling, saving and loading, against NumPy."""

import shutil
from pathlib import Path

import numpy as np

import supple

assert not any(shutil.which(tool, path="/usr/bin") for tool in ("cc", "as", "ld"))
assert not list(Path("/usr/lib").rglob("*LLVM*"))

Path("/m.sir").write_text("""graph(%x: f32[n, 48], %w: f32[48, m]) {
  %p = matmul %x, %w
  return softmax %p, axis=1
}""")
compiled = supple.load("/m.sir")
compiled.save("/m.supple")
random = np.random.default_rng(0)
for program in (compiled, supple.load("/m.supple")):
    for n, m in ((1, 5), (300, 70)):
        x, w = (random.standard_normal(shape, np.float32) for shape in ((n, 48), (48, m)))
        weights = np.exp(x.astype(float) @ w)
        np.testing.assert_allclose(program(x, w), weights / weights.sum(1)[:, None], atol=1e-5)
assert supple.stats()["kernels_compiled"] > 0
print("The wheel works with only Python and NumPy.")
