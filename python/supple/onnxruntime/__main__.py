"""Run a script or a module with Supple in the place of ONNX Runtime.

usage: python -m supple.onnxruntime [--unread-padding] SCRIPT.py [ARGUMENT ...]
       python -m supple.onnxruntime [--unread-padding] -m MODULE [ARGUMENT ...]
"""

import os
import runpy
import sys

from supple.onnxruntime import install


def main() -> None:
    words = sys.argv[1:]
    if words[:1] in (["-h"], ["--help"]):
        print(__doc__.strip())
        return
    unread_padding = words[:1] == ["--unread-padding"]
    words = words[unread_padding:]
    is_module = words[:1] == ["-m"]
    sys.argv = words[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(__doc__.strip())
    target = sys.argv[0]
    if not is_module and not os.path.exists(target):
        sys.exit(f"cannot run {target}: there is no such file")
    if not is_module and not getattr(sys.flags, "safe_path", False):
        # Python puts a script's folder where it has put the current one for us.
        sys.path[0] = os.path.dirname(os.path.realpath(target))
    install(unread_padding=unread_padding)
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    main()
