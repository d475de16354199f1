"""The native module to use: that of ldede-patch-cuda if it is installed and loads, and otherwise the CPU's.

The two are separate because a CUDA build cannot be loaded without NVIDIA's driver, which a login node seldom has.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from . import _native


def chosen() -> ModuleType:
    if find_spec("ldede_patch_cuda"):
        try:
            cuda = import_module("ldede_patch_cuda._native")
            if cuda.VERSION == _native.VERSION:
                return cuda
            _native.stand_in_for_cuda(f"ldede-patch-cuda is at {cuda.VERSION}, and ldede-patch at {_native.VERSION}")
        except ImportError as cause:
            _native.stand_in_for_cuda(f"ldede-patch-cuda does not load: {cause}")
    return _native


if TYPE_CHECKING:
    native = _native
else:
    native = chosen()
