"""Turn speech into text with Whisper. It takes sound files of any length, such as WAV or MP3."""

import argparse

import numpy as np
import scipy.signal
import soundfile
import torch
import transformers

import supple


def read_sound(path: str, rate: int) -> np.ndarray:
    """One channel, with `rate` samples a second."""
    channels, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    return np.asarray(scipy.signal.resample_poly(channels.mean(axis=1), rate, own_rate))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--precision", choices=["bf16", "int8", "int4"])
    parser.add_argument("--language", help="such as en; by default it is detected")
    args = parser.parse_args()

    processor = transformers.AutoProcessor.from_pretrained(args.model)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(args.model, dtype=torch.float32)
    fast = supple.compile(model, precision=args.precision)
    extractor = processor.feature_extractor

    for path in args.files:
        sound = read_sound(path, extractor.sampling_rate)
        is_long = len(sound) > extractor.n_samples  # It is then heard 30 seconds at a time.
        features = extractor(
            sound,
            sampling_rate=extractor.sampling_rate,
            truncation=False,
            padding="longest" if is_long else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        )
        ids = fast.generate(**features, language=args.language, return_timestamps=is_long)
        print(processor.decode(ids[0], skip_special_tokens=True).strip())


if __name__ == "__main__":
    main()
