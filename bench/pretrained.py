"""Pretrained models with real inputs of several shapes: photographs, sentences and speech."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import torch.nn.functional as F
import transformers
from duel import Call, Driver, call_once, decode_greedily
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

SENTENCES = [
    "The ferry leaves the harbour at seven.",
    "Nobody had told the new keeper that the lamp must be cleaned before every winter storm.",
    "It rained.",
]
# The first two sentences in the symbols that the voice reads.
PHONEMES = [
    "ðə fˈɛɹi lˈiːvz ðə hˈɑːɹbɚɹ æt sˈɛvən.",  # noqa: RUF001
    "nˈoʊbɑːdi hæd tˈoʊld ðə nˈuː kˈiːpɚ ðæt ðə lˈæmp mˈʌst biː klˈiːnd "  # noqa: RUF001
    "bᵻfˌoːɹ ˈɛvɹi wˈɪntɚ stˈoːɹm.",  # noqa: RUF001
]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE_RATE = 22050


@dataclass(frozen=True)
class Case:
    module: nn.Module
    calls: list[tuple[Tensor, ...]]  # No size that varies is below 2 in the first.
    dynamic: Sequence[tuple[int, ...]]  # For each input, the axes that vary.
    drive: Driver = call_once


class Wrapped(nn.Module):
    """A model as a function of positional tensors."""

    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model.eval(), function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.model, *inputs)


def photographs(*shapes: tuple[int, int, int]) -> list[tuple[Tensor, ...]]:
    pixels = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    images = (pixels.contiguous() - 0.45) / 0.225
    return [
        (F.interpolate(images[:count], (height, width), mode="bilinear", antialias=True),)
        for count, height, width in shapes
    ]


def sentences(name: str) -> list[tuple[Tensor, ...]]:
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    texts = [SENTENCES, SENTENCES[:1], [" ".join(SENTENCES * 4)]]
    batches = [tokenize(text, padding=True, return_tensors="pt") for text in texts]
    return [(batch["input_ids"], batch["attention_mask"]) for batch in batches]


def voice() -> tuple[str, list[Call]]:
    """The file, and calls with both noise scales at 0."""
    path = hf_hub_download("rhasspy/piper-voices", VOICE)
    settings = Path(hf_hub_download("rhasspy/piper-voices", VOICE + ".json")).read_text()
    numbers = json.loads(settings)["phoneme_id_map"]
    calls = []
    for text, pace in [(PHONEMES[0], 1.0), (PHONEMES[1], 1.0), (PHONEMES[0][:9], 1.3)]:
        ids = [numbers[symbol][0] for symbol in "_".join(f"^{text}$")]
        calls.append([np.array([ids]), np.array([len(ids)]), np.array([0, pace, 0], np.float32)])
    return path, calls


def speech() -> list[Any]:
    """The voice's reading of the sentences, at 16 kHz."""
    path, calls = voice()
    session = onnxruntime.InferenceSession(path)
    names = [given.name for given in session.get_inputs()]
    clips = [
        session.run(None, dict(zip(names, call, strict=True)))[0].ravel() for call in calls[:2]
    ]
    return [
        np.interp(np.arange(0, len(x), VOICE_RATE / 16000), np.arange(len(x)), x) for x in clips
    ]


def resnet50() -> Case:
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    return Case(model, photographs((2, 160, 192), (1, 224, 224), (1, 288, 400)), [(0, 2, 3)])


def vit() -> Case:
    model = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224"
    )
    module = Wrapped(model, lambda model, x: model(x).logits)
    return Case(module, photographs((2, 224, 224), (1, 224, 224)), [(0,)])


def bert() -> Case:
    name = "google-bert/bert-base-uncased"
    model = transformers.AutoModel.from_pretrained(name)
    module = Wrapped(model, lambda model, ids, mask: model(ids, mask).last_hidden_state)
    return Case(module, sentences(name), [(0, 1)] * 2)


def gpt2() -> Case:
    name = "openai-community/gpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)

    def step(model: Any, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        length = past[0].shape[2]
        places = torch.arange(length + ids.shape[1])
        mask = (places <= places[length:, None])[None, None]
        logits = model(ids, past_key_values=cache, attention_mask=mask, logits_to_keep=1).logits
        return logits[:, -1], *(x for layer in cache.layers for x in (layer.keys, layer.values))

    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    prompts = [tokenize(text, return_tensors="pt")["input_ids"] for text in SENTENCES[:2]]
    calls = [(ids, *(torch.zeros(1, 12, 0, 64) for _ in range(24))) for ids in prompts]
    return Case(Wrapped(model, step), calls, [(1,)] + [(2,)] * 24, decode_greedily)


def t5() -> Case:
    name = "google-t5/t5-small"
    # PyTorch's ONNX exporter fails on this model's fused attention.
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, attn_implementation="eager")

    def logits(model: Any, ids: Tensor, mask: Tensor, begun: Tensor) -> Any:
        return model(ids, mask, decoder_input_ids=begun, use_cache=False).logits

    calls = [
        (ids, mask, F.pad(ids[:, : ids.shape[1] // 3], (1, 0))) for ids, mask in sentences(name)
    ]
    return Case(Wrapped(model, logits), list(calls), [(0, 1)] * 3)


def whisper() -> Case:
    name = "openai/whisper-tiny"
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    processor = transformers.AutoProcessor.from_pretrained(name)
    features = processor(speech(), sampling_rate=16000, return_tensors="pt").input_features
    ids = processor.tokenizer(SENTENCES[:2], padding=True, return_tensors="pt")["input_ids"]

    def logits(model: Any, heard: Tensor, begun: Tensor) -> Any:
        return model(heard, decoder_input_ids=begun, use_cache=False).logits

    calls = [(features, ids[:, :9].contiguous()), (features[1:], ids[1:])]
    return Case(Wrapped(model, logits), list(calls), [(0,), (0, 1)])


def detr() -> Case:
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def detect(model: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        found = model(x)
        return found.logits, found.pred_boxes

    calls = photographs((2, 256, 320), (1, 427, 640), (1, 300, 333))
    return Case(Wrapped(model, detect), calls, [(0, 2, 3)])


CASES = {case.__name__: case for case in (resnet50, vit, bert, gpt2, t5, whisper, detr)}


def export_to_onnx(case: Case, path: Path) -> None:
    example = case.calls[0]
    if case.drive is decode_greedily:
        example = (example[0], *(F.pad(empty, (0, 0, 0, 3)) for empty in example[1:]))
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in case.dynamic)
    torch.onnx.export(
        case.module.eval(),
        example,
        path,
        dynamic_shapes=(shapes,) if isinstance(case.module, Wrapped) else shapes,
        dynamo=True,
        verbose=False,
    )
