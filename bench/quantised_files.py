"""Each entry returns the f32 file, its quantised twin, the precision that matches it, and calls."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Made = tuple[str, str, str, list[Any]]
WORDS = (
    "The ferry left the harbour before dawn, carrying timber, mail and two families who had sold "
    "their farms. Nobody on the quay had told the new keeper that the lamp must be cleaned before "
    "every winter storm, so the captain steered by the church bell. Interest rates rose again in "
    "March, and the bakery on the corner put up the price of rye bread for the third time that "
    "year. A doctor from the mainland explained that the fever was carried by water, not by the "
    "wind."
).split()


def sentences(tokenizer: str, inputs: int) -> list[Any]:
    import transformers

    tokenize = transformers.AutoTokenizer.from_pretrained(tokenizer)
    calls = []
    for lengths in ((19, 14), (6,), (30,), (88,), (48, 37, 40, 33)):
        texts = [" ".join(WORDS[7 * i : 7 * i + n]) for i, n in enumerate(lengths)]
        batch = tokenize(texts, padding=True, return_tensors="np")
        ids = batch["input_ids"].astype(np.int64)
        calls.append((ids, batch["attention_mask"].astype(np.int64), np.zeros_like(ids))[:inputs])
    return calls


def photographs(*shapes: tuple[int, int, int]) -> list[Any]:
    import torch
    from sklearn.datasets import load_sample_images

    pixels = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    resize = torch.nn.functional.interpolate
    return [
        (
            resize((pixels[:n] - 0.45) / 0.225, (h, w), mode="bilinear", antialias=True)
            .contiguous()
            .numpy(),
        )
        for n, h, w in shapes
    ]


def published(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def export(module: Any, example: Any, axes: tuple[int, ...], path: Path) -> str:
    import onnx
    import torch

    shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for _ in example]
    torch.onnx.export(
        module.eval(),
        tuple(map(torch.tensor, example)),
        path,
        dynamic_shapes=shapes,
        dynamo=True,
        external_data=False,
        verbose=False,
    )
    model = onnx.load(path)
    del model.graph.value_info[:]  # ONNX Runtime's quantiser trips over the exporter's
    onnx.save(model, path)
    return str(path)


def four_bit(exact: str, path: Path, block: int = 32, symmetric: bool = True) -> str:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(
        onnx.load(exact), block_size=block, is_symmetric=symmetric, accuracy_level=4
    )
    quantiser.process()
    onnx.save(quantiser.model.model, path)
    return str(path)


def static_qdq(timm_name: str) -> Callable[[Path], Made]:
    def make(folder: Path) -> Made:
        import onnx
        import timm
        from onnxruntime import quantization as q

        calls = photographs((2, 192, 256), (1, 224, 224), (1, 160, 160), (1, 256, 320))
        exact = export(
            timm.create_model(timm_name, pretrained=True), calls[0], (0, 2, 3), folder / "f32.onnx"
        )
        name = onnx.load(exact).graph.input[0].name
        feeds = iter([{name: x} for (x,) in photographs((2, 224, 224), (2, 288, 288))])
        reader = type(
            "Reader", (q.CalibrationDataReader,), {"get_next": lambda self: next(feeds, None)}
        )
        q.quantize_static(
            exact,
            folder / "qdq.onnx",
            reader(),
            per_channel=True,
            activation_type=q.QuantType.QUInt8,
            weight_type=q.QuantType.QInt8,
        )
        return exact, str(folder / "qdq.onnx"), "int8", calls

    return make


def minilm_int8(folder: Path) -> Made:
    return (
        published("model"),
        published("model_quantized"),
        "int8",
        sentences("Xenova/all-MiniLM-L6-v2", 3),
    )


def minilm_int4(folder: Path) -> Made:
    exact = published("model")
    return (
        exact,
        four_bit(exact, folder / "q4.onnx"),
        "int4",
        sentences("Xenova/all-MiniLM-L6-v2", 3),
    )


def dynamic_int8(name: str, per_channel: bool) -> Callable[[Path], Made]:
    def make(folder: Path) -> Made:
        import torch
        import transformers
        from onnxruntime import quantization as q

        class Hidden(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = transformers.AutoModel.from_pretrained(name)

            def forward(self, ids: Any, mask: Any) -> Any:
                return self.model(input_ids=ids, attention_mask=mask).last_hidden_state

        calls = sentences(name, 2)
        exact = export(Hidden(), calls[0], (0, 1), folder / "f32.onnx")
        q.quantize_dynamic(exact, folder / "int8.onnx", per_channel=per_channel)
        return exact, str(folder / "int8.onnx"), "int8", calls

    return make


FILES = {
    "minilm-int8": minilm_int8,
    "distilbert-int8": dynamic_int8("distilbert/distilbert-base-uncased", per_channel=True),
    "minilm-int4": minilm_int4,
    "resnet18-qdq": static_qdq("resnet18.a1_in1k"),
}
