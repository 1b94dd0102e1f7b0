"""Chat with a small language model. Each line that you type gets an answer, word by word."""

import argparse
import sys

import torch
import transformers

import supple


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", choices=["bf16", "int8", "int4"])
    parser.add_argument("--max-new-tokens", type=int, default=256)
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    fast = supple.compile(model, precision=args.precision)
    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)

    messages = []
    print("Type a message, or Ctrl-D to leave. Ctrl-C stops an answer.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        try:
            ids = fast.generate(**prompt, streamer=streamer, max_new_tokens=args.max_new_tokens)
        except KeyboardInterrupt:
            streamer.end()
            messages.pop()
            continue
        answer = tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
