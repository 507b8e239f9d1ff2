"""The enums and constants of cupria.bindings against upstream's, and the modules' lazy names."""

import enum
import pickle
import subprocess
import sys

import cuda.bindings
import pytest
from cuda.bindings import driver as their_driver
from cuda.bindings import nvfatbin as their_nvfatbin
from cuda.bindings import nvjitlink as their_nvjitlink
from cuda.bindings import nvrtc as their_nvrtc
from cuda.bindings import nvvm as their_nvvm
from cuda.bindings import runtime as their_runtime

import cupria.bindings
from cupria.bindings import driver, nvfatbin, nvjitlink, nvrtc, nvvm, runtime

MODULES = pytest.mark.parametrize(
    ("ours", "theirs"),
    [(driver, their_driver), (runtime, their_runtime), (nvrtc, their_nvrtc)],
    ids=["driver", "runtime", "nvrtc"],
)


def public(module):
    # pytest adds names that start with "@" to every module of a package that has a plugin.
    return {name: getattr(module, name) for name in dir(module) if not name.startswith(("_", "@"))}


def enums(module):
    def describe(member):
        return member.name, member.value, repr(member), str(member), f"{member}", f"{member:04x}"

    def in_order(cls):
        # Upstream lists members by value, except for this enum's one negative member.
        return sorted(cls) if cls.__name__ == "CUCoredumpGenerationFlags" else list(cls)

    return {
        name: ([describe(m) for m in in_order(cls)], {key: int(m) for key, m in cls.__members__.items()})
        for name, cls in public(module).items()
        if hasattr(cls, "__members__")
    }


def run_python(source):
    return subprocess.run([sys.executable, "-c", source], check=True, capture_output=True, text=True).stdout


@MODULES
def test_enums_match_upstream(ours, theirs):
    found, expected = enums(ours), enums(theirs)
    assert {name: found[name] for name in expected} == expected != {}


@MODULES
def test_constants_match_upstream(ours, theirs):
    def constants(module):
        return {name: value for name, value in public(module).items() if isinstance(value, int)}

    assert constants(ours) == constants(theirs) != {}


@MODULES
def test_only_classes_go_beyond_upstream(ours, theirs):
    assert sorted(ours.__all__) == sorted(public(ours))
    beyond = set(ours.__all__) - set(dir(theirs))
    assert all(isinstance(getattr(ours, name), type) for name in beyond)


@pytest.mark.parametrize(
    ("ours", "theirs", "name"),
    [
        (nvjitlink, their_nvjitlink, "nvJitLinkError"),
        (nvvm, their_nvvm, "nvvmError"),
        (nvfatbin, their_nvfatbin, "nvFatbinError"),
    ],
)
def test_libraries_that_raise_match_upstream(ours, theirs, name):
    assert enums(ours) == enums(theirs) != {}
    assert (
        sorted(ours.__all__)
        == sorted(public(ours))
        == sorted(theirs.__all__ if hasattr(theirs, "__all__") else public(theirs))
    )
    error, expected = getattr(ours, name)(4), getattr(theirs, name)(4)
    assert (repr(error), vars(error)) == (repr(expected), vars(expected))
    assert type(error).__bases__ == type(expected).__bases__
    copy = pickle.loads(pickle.dumps(type(error)(99, "and a log")))
    assert (type(copy), str(copy), copy.status) == (type(error), "UNKNOWN (99) and a log", 99)


def test_version_is_upstreams():
    assert cupria.bindings.__version__ == cuda.bindings.__version__


def test_enums_are_int_enums():
    member = driver.CUresult(2)
    assert isinstance(member, enum.IntEnum)
    assert member is driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    assert pickle.loads(pickle.dumps(member)) is member
    with pytest.raises(ValueError, match="123456 is not a valid CUresult"):
        driver.CUresult(123456)


def test_unknown_names_are_attribute_errors():
    with pytest.raises(AttributeError, match=r"'cupria\.bindings\.nvrtc' has no attribute 'CUstream'"):
        _ = nvrtc.CUstream


def test_importing_makes_no_class():
    source = """
import sys
before = set(sys.modules)
from cupria.bindings import driver
print([name for name in vars(driver) if name.startswith("CU")])
driver.CUstream(1)
print([name for name in set(sys.modules) - before if not name.startswith(("cupria", "atexit"))])
"""
    assert run_python(source).split() == ["[]", "[]"]


def test_racing_first_uses_agree_on_one_class():
    source = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from cupria.bindings import driver
sys.setswitchinterval(1e-6)
barrier = threading.Barrier(4)
def classes(_):
    barrier.wait()
    return tuple(getattr(driver, name) for name in driver.__all__)
print(len(set(ThreadPoolExecutor(4).map(classes, range(4)))))
"""
    assert run_python(source).strip() == "1"
