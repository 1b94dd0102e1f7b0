"""BERT's relatives, exported by PyTorch's two exporters and compared with eager PyTorch."""

import warnings

import numpy as np
import pytest
import torch
import transformers
from models import tokens

import supple

SIZES = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 80,
}
CONFIGS = {
    "bert": SIZES,
    "roberta": SIZES,
    "mpnet": SIZES,
    "distilbert": {"dim": 48, "n_layers": 2, "n_heads": 3, "hidden_dim": 80},
    "albert": SIZES | {"embedding_size": 16},
}


class Classifier(torch.nn.Module):
    def __init__(self, family, attention):
        super().__init__()
        config = transformers.AutoConfig.for_model(
            family, vocab_size=100, initializer_range=0.2, **CONFIGS[family]
        )
        self.model = transformers.AutoModelForSequenceClassification.from_config(
            config, attn_implementation=attention
        )

    def forward(self, ids, mask):
        result = self.model(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        return result.logits, result.hidden_states[-1]


def export(module, path, exporter, opset):
    example = tuple(torch.from_numpy(x) for x in tokens(2, 9, vocabulary=100)[:2])
    if exporter == "dynamo":
        dynamic = {"dynamic_shapes": [dict.fromkeys((0, 1), torch.export.Dim.AUTO)] * 2}
    else:
        dynamic = {"dynamic_axes": {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            example,
            path,
            input_names=["ids", "mask"],
            opset_version=opset,
            dynamo=exporter == "dynamo",
            verbose=False,
            **dynamic,
        )


@pytest.mark.parametrize(
    ("family", "attention", "exporter", "opset"),
    [
        ("bert", "sdpa", "dynamo", 20),
        ("bert", "sdpa", "dynamo", 23),
        ("bert", "sdpa", "script", 14),
        ("bert", "eager", "script", 11),
        ("roberta", "sdpa", "dynamo", 18),
        ("roberta", "eager", "script", 13),
        ("mpnet", "eager", "dynamo", 20),
        ("mpnet", "eager", "script", 17),
        ("distilbert", "sdpa", "script", 17),
        ("albert", "eager", "script", 20),
    ],
)
def test_matches_eager(tmp_path, family, attention, exporter, opset):
    torch.manual_seed(0)
    module = Classifier(family, attention).eval()
    export(module, tmp_path / "model.onnx", exporter, opset)
    program = supple.load(tmp_path / "model.onnx")
    assert program.explain().count("fuses attention") == 2
    for shape in [(1, 1), (2, 9), (5, 5), (3, 70)]:
        inputs = [torch.from_numpy(x) for x in tokens(*shape, vocabulary=100)[:2]]
        with torch.no_grad():
            for actual, expected in zip(program(*inputs), module(*inputs), strict=True):
                np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4, strict=True)
