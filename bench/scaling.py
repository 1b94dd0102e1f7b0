"""How the time and the memory of compiling grow with a transformer's depth."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

from duel import in_new_process, peak_megabytes

DEPTHS = (12, 120)
# `#` stands for the layer's number, and `@` for the next.
LAYER = """whole# = Shape(x#) rows# = Shape<end=2>(x#) split# = Concat<axis=0>(rows#, heads)
    q# = MatMul(x#, wq#) qs# = Reshape(q#, split#) qt# = Transpose<perm=[0, 2, 1, 3]>(qs#)
    k# = MatMul(x#, wk#) ks# = Reshape(k#, split#) kt# = Transpose<perm=[0, 2, 3, 1]>(ks#)
    v# = MatMul(x#, wv#) vs# = Reshape(v#, split#) vt# = Transpose<perm=[0, 2, 1, 3]>(vs#)
    a# = MatMul(qt#, kt#) b# = Div(a#, root) c# = Add(b#, mask) d# = Softmax(c#)
    e# = MatMul(d#, vt#) f# = Transpose<perm=[0, 2, 1, 3]>(e#) g# = Reshape(f#, whole#)
    h# = MatMul(g#, wo#) i# = Add(h#, x#) j# = LayerNormalization(i#, gain#)
    l# = MatMul(j#, up#) m# = Gelu(l#) o# = MatMul(m#, down#) p# = Add(o#, j#)
    x@ = LayerNormalization(p#, gain#) """


def encoder(depth: int) -> tuple[Any, tuple[Any, ...]]:
    """BERT and a call of it. It is narrow, so that the graph counts for more than the weights."""
    import torch
    import transformers
    from pretrained import Wrapped

    config = transformers.BertConfig(
        vocab_size=1000,
        hidden_size=64,
        num_attention_heads=4,
        intermediate_size=256,
        num_hidden_layers=depth,
    )
    model = Wrapped(transformers.BertModel(config), lambda bert, ids, mask: bert(ids, mask)[0])
    return model, (torch.randint(1000, (2, 9)), torch.ones(2, 9, dtype=torch.int64))


def write_onnx(depth: int, path: Path) -> None:
    """The same kind of model, as older exporters write it. PyTorch's takes minutes."""
    import numpy as np
    import onnx.parser

    body = "".join(LAYER.replace("#", str(i)).replace("@", str(i + 1)) for i in range(depth))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 20]>
        g (float[b, n, 64] x0, float[b, 1, 1, n] mask) => (float[b, n, 64] x{depth})
        <int64[2] heads = {{4, 16}}, float root = {{4}}> {{ {body} }}""")
    shapes = dict.fromkeys(("wq", "wk", "wv", "wo"), (64, 64)) | {
        "up": (64, 256),
        "down": (256, 64),
    }
    for i in range(depth):
        for name, shape in [*shapes.items(), ("gain", (64,))]:
            weight = np.random.default_rng(len(model.graph.initializer)).random(shape, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"{name}{i}"))
    onnx.save(model, path)


def cost(depth: int, path: Path | None) -> tuple[float, float]:
    """Seconds and added megabytes, to load the file or else to trace the model."""
    import supple

    if path is None:
        import torch

        torch.set_grad_enabled(False)
        supple.compile(torch.relu)(torch.ones(2))  # It imports the tracer.
        model, call = encoder(depth)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SUPPLE_CACHE_DIR"] = cache
        start, before = time.perf_counter(), peak_megabytes()
        supple.load(path) if path else supple.compile(model)(*call)
        return time.perf_counter() - start, peak_megabytes() - before


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for depth in DEPTHS:
            path = Path(folder) / f"{depth}.onnx"
            in_new_process(write_onnx, depth, path)
            for label, source in [("supple.load", path), ("supple.compile", None)]:
                seconds, megabytes = in_new_process(cost, depth, source)
                print(
                    f"{depth:4} layers  {label:15}{seconds:7.2f} s{megabytes:7.0f} MB", flush=True
                )


if __name__ == "__main__":
    main()
