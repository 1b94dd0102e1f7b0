"""Hands the process over to the native `supple` command that the wheel carries."""

import os
import signal
import sys
from pathlib import Path

from supple import _core


def main() -> None:
    # Python ignores this signal, and the command would inherit that and complain under `| head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # `bench --against` runs the other engine from this environment.
    os.environ.setdefault("SUPPLE_PYTHON", sys.executable)
    os.execv(Path(_core.__file__).with_name("supple"), ["supple", *sys.argv[1:]])


if __name__ == "__main__":
    main()
