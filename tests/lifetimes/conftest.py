import contextlib

import pytest
from helpers.ordering import load_copy_kernels
from helpers.second_library import Library


@pytest.fixture
def library(stream):
    """A second library, beside the test's `stream`."""
    load_copy_kernels(stream)
    with contextlib.closing(Library()) as library:
        yield library


@pytest.fixture
def third_library(library):
    with contextlib.closing(Library()) as library:
        yield library
