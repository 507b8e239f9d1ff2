"""Running a case, and the files that keep the GPU's answers.

A file is xz-compressed. It holds one line of JSON, with the device and each case's digest and size, and then
the cases' results in that order.
"""

import functools
import hashlib
import json
import lzma
from pathlib import Path

import numpy as np

from cupria.core import LegacyPinnedMemoryResource, launch

DATA = Path(__file__).parent / "data"
FORMAT = 1


def digest(description, inputs):
    return hashlib.sha256(repr(description).encode() + inputs.tobytes()).hexdigest()[:12]


@functools.cache
def staging(size):
    """Pinned memory is slow to allocate."""
    return LegacyPinnedMemoryResource().allocate(size)


def run_kernel(stream, config, kernel, inputs, size, more=lambda source, target: ()):
    """Gives the kernel its inputs, `size` zeros and what `more` makes of them, and returns those bytes."""
    host_input, host_output = staging(inputs.nbytes), staging(size)
    with (
        stream.device.allocate(inputs.nbytes, stream=stream) as source,
        stream.device.allocate(size, stream=stream) as target,
    ):
        np.from_dlpack(host_input).view(np.uint8)[:] = inputs.reshape(-1).view(np.uint8)
        source.copy_from(host_input, stream=stream)
        target.fill(0, stream=stream)
        launch(stream, config, kernel, source, target, *more(source, target))
        target.copy_to(host_output, stream=stream)
        stream.sync()
        return np.from_dlpack(host_output).view(np.uint8).copy()


def save(path, origin, answers):
    """`answers` maps each case's name to its digest and its results' bytes."""
    cases = {name: [case_digest, len(data)] for name, (case_digest, data) in answers.items()}
    header = json.dumps({"format": FORMAT, "recorded_on": origin, "cases": cases}).encode()
    content = b"".join([header, b"\n", *(data for _, data in answers.values())])
    eight_byte_values = {"id": lzma.FILTER_LZMA2, "lc": 1, "lp": 3, "pb": 3}
    path.write_bytes(lzma.compress(content, filters=[eight_byte_values]))


@functools.cache
def load(suite):
    """What `save` was given, or None before the first recording."""
    path = DATA / f"{suite}.xz"
    if not path.exists():
        return None
    with lzma.open(path) as file:
        header = json.loads(file.readline())
        assert header["format"] == FORMAT
        return {name: (case_digest, file.read(size)) for name, (case_digest, size) in header["cases"].items()}
