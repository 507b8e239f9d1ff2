"""Finds NVIDIA's libraries, headers and programs."""

from cupria import _native
from cupria.pathfinder._cache import remembering as _remembering

_native.export(__name__, globals())

for _name in (
    "find_bitcode_lib",
    "find_nvidia_binary_utility",
    "find_static_lib",
    "get_cuda_path_or_home",
    "load_nvidia_dynamic_lib",
    "locate_nvidia_header_directory",
):
    globals()[_name] = _remembering(globals()[_name])
del _name
