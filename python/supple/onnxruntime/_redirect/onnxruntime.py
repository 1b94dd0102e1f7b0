"""What `import onnxruntime` finds in a worker whose parent has called `install`."""

import sys

import supple.onnxruntime

# The importer hands out whatever then stands under this name.
del sys.modules[__name__]
supple.onnxruntime.install()
