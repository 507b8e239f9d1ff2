"""The text by which a graph names a kernel, since an operator takes no other objects."""

import ast
import hashlib
import os
from typing import Any

from cupria import __version__
from cupria.core import JitKernel

# A graph may run at any time, so these are never forgotten.
_kernels: dict[str, JitKernel] = {}


def _literal(value: object) -> object:
    if isinstance(value, dict):
        return {name: _literal(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_literal, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _description(kernel: JitKernel) -> str:
    """What the kernel's pickle holds, its version first, as a literal."""
    return repr(_literal(kernel.__reduce__()[1]))


def _register(key: str, kernel: JitKernel) -> str:
    # Other headers or another cache make another kernel of the same description.
    while _kernels.setdefault(key, kernel) != kernel:
        key += " "
    return key


def key_of(kernel: JitKernel) -> str:
    """A short key, which is the same in each process, so that PyTorch's caches serve its graphs."""
    digest = hashlib.sha256((__version__ + _description(kernel)).encode())
    return _register(digest.hexdigest()[:16], kernel)


def portable_key_of(kernel: JitKernel) -> str:
    """A key from which another process can make the kernel."""
    return _register(_description(kernel), kernel)


def is_portable(key: str) -> bool:
    return key.startswith("(")


def kernel_of(key: str) -> Any:
    if key not in _kernels:
        if not is_portable(key):
            raise RuntimeError(
                "another process has traced this cupria kernel; save the graph with torch.export"
            )
        _kernels[key] = JitKernel._unpickle(*ast.literal_eval(key))  # type: ignore[attr-defined]
    return _kernels[key]
