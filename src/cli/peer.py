"""Times ONNX Runtime for `supple bench --against`, whose side is peer.cpp.

Its argument is the model, and its folder holds the arrays. Standard input is a socket, on which
each line of JSON gets one in reply: first to load the model, and then to time a round.
"""

import json
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent


class Session:
    def __init__(self, calls: int, threads: int, gpu: int | None) -> None:
        import numpy as np
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        provider = "CPUExecutionProvider" if gpu is None else "CUDAExecutionProvider"
        settings = {} if gpu is None else {"device_id": gpu}
        start = time.perf_counter()
        self._session = onnxruntime.InferenceSession(sys.argv[1], options, [(provider, settings)])
        self.facts = {"version": onnxruntime.__version__, "load_ms": _milliseconds_since(start)}
        if provider not in self._session.get_providers():
            raise RuntimeError(f"it has no {provider}")
        names = [port.name for port in self._session.get_inputs()]
        self._feeds = [
            {name: np.load(FOLDER / f"input-{call}-{i}.npy") for i, name in enumerate(names)}
            for call in range(calls)
        ]
        for call, feed in enumerate(self._feeds):
            start = time.perf_counter()
            results = self._session.run(None, feed)
            self.facts.setdefault("first_call_ms", _milliseconds_since(start))
            for i, result in enumerate(results):
                np.save(FOLDER / f"output-{call}-{i}.npy", result)

    def time(self, seconds: float) -> list[list[float]]:
        run: Callable[..., Any] = self._session.run
        run(None, self._feeds[0])  # Its threads wake up.
        times: list[list[float]] = [[] for _ in self._feeds]
        deadline = time.perf_counter() + seconds
        while not times[0] or time.perf_counter() < deadline:
            for feed, taken in zip(self._feeds, times, strict=True):
                start = time.perf_counter()
                run(None, feed)
                taken.append(time.perf_counter() - start)
        return times


def _milliseconds_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    session = None
    channel = socket.socket(fileno=0)
    for line in channel.makefile():
        try:
            if session is None:
                session = Session(**json.loads(line))
                reply = session.facts
            else:
                reply = {"times": session.time(**json.loads(line))}
        except ImportError as error:
            reply = {"error": f"{error} in {sys.executable}; pip install onnxruntime"}
        except Exception as error:
            reply = {"error": " ".join(str(error).split())}
        channel.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
