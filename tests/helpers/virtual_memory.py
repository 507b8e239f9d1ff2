"""What the tests of virtual memory share."""

import numpy as np

from cupria.core import LegacyPinnedMemoryResource

UNIT = 2 << 20


def chunks(buffer, stream):
    """The last byte of each unit."""
    host = buffer.copy_to(LegacyPinnedMemoryResource().allocate(buffer.size), stream=stream)
    stream.sync()
    return np.from_dlpack(host)[UNIT - 1 :: UNIT].tolist()
