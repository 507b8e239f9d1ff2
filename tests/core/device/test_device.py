import copy
import pickle
import weakref

import numpy as np
import pytest
from helpers.support import in_thread, output_of, real_driver, run_script

from cupria import core
from cupria.bindings import driver
from cupria.core import CUDAError, Device


def test_import_loads_nothing_heavy():
    script = """
        import dataclasses, sys
        before = set(sys.modules)
        import cupria.core
        print(sorted(name for name in set(sys.modules) - before if not name.startswith("cupria")))
        print([line for line in open("/proc/self/maps") if "libcuda" in line or "libnvrtc" in line])
    """
    assert run_script(script).stdout in ("['atexit']\n[]\n", "[]\n[]\n")


def test_error_classes():
    assert issubclass(core.CUDAOutOfMemoryError, core.CUDAError)
    assert issubclass(core.CUDAOutOfMemoryError, MemoryError)
    assert issubclass(core.NVRTCError, core.CUDAError)
    assert issubclass(core.CUDAWarning, RuntimeWarning)
    assert core.CUDAError("by hand").code is None


@pytest.mark.parametrize("name", ["Buffer", "Context", "Event", "Kernel", "ObjectCode", "Stream"])
def test_classes_without_a_constructor_say_where_to_get_one(name):
    with pytest.raises(RuntimeError, match="cannot be instantiated directly; use"):
        getattr(core, name)()


def test_each_thread_has_one_object_for_a_device(device):
    assert Device() is Device(0) is Device(device_id=np.int64(0)) is Device(device) is device
    assert Device.get_all_devices()[0] is device
    assert weakref.ref(device)() is device
    other = in_thread(Device)
    assert other is not device
    assert (other, hash(other), int(other)) == (device, hash(device), 0)


@pytest.mark.parametrize(
    ("ordinal", "error"), [(-1, ValueError), (999, ValueError), ("0", TypeError), (2**64, OverflowError)]
)
def test_bad_ordinals(device, ordinal, error):
    with pytest.raises(error, match="device"):
        Device(ordinal)


def test_description(device):
    major, minor = device.compute_capability
    assert device.arch == f"{major}{minor}"
    assert device.compute_capability.major == device.properties.compute_capability_major
    assert [len(part) for part in device.uuid.split("-")] == [8, 4, 4, 4, 12]
    assert repr(device) == f"<Device 0 ({device.name})>"
    assert device.properties.warp_size == 32
    assert device.properties.unified_addressing is True
    assert device.can_access_peer(device)
    with pytest.raises(AttributeError):
        device.properties.warp_size = 64


def test_pickles_name_the_device_by_uuid(device):
    assert pickle.loads(pickle.dumps(device)) is copy.copy(device) is device
    with pytest.raises(RuntimeError, match="no device with UUID"):
        pickle.loads(pickle.dumps(device).replace(device.uuid.encode(), b"0" * 36))


@pytest.mark.gpu
def test_naming_a_device_creates_no_context(device):
    real_driver()
    script = """
        from cuda.bindings import driver
        from cupria.core import Device
        device = Device()
        device.name, device.compute_capability, device.properties.l2_cache_size, device.memory_resource
        print(driver.cuDevicePrimaryCtxGetState(0)[2])
    """
    assert run_script(script).stdout == "0\n"


def test_contexts(device, stream):
    context = device.context
    assert context == stream.context == stream.record().context
    assert isinstance(context.handle, driver.CUcontext)
    assert device.set_current(context) == context
    assert in_thread(lambda: Device().set_current(context)) is None
    with pytest.raises(RuntimeError, match="while it is current"):
        context.close()
    in_thread(context.close)
    assert (context.is_closed, context.handle, device.context.is_closed) == (True, None, False)


def test_a_device_needs_no_set_current(device):
    def work():
        stream = Device(0).create_stream()
        stream.record().sync()
        return stream.context, repr(core.LEGACY_DEFAULT_STREAM)

    assert in_thread(work) == (device.context, "<Stream handle=0x1 context=0x0>")


def test_a_stream_is_made_on_its_own_device(device):
    if len(Device.get_all_devices()) < 2:
        pytest.skip("needs two devices")
    assert Device(1).create_stream().device is Device(1)
    assert Device() is device


def test_with_makes_a_device_current_and_restores_what_was():
    script = """
        from cupria.core import *

        def current():
            return Device().device_id if "context=0x0" not in repr(LEGACY_DEFAULT_STREAM) else None

        with Device(1) as device:
            print(device is Device(1), current())
            try:
                with Device(2):
                    print(current())
                    Device(0).set_current()
                    raise KeyError
            except KeyError:
                print(current())
        print(current())
    """
    assert output_of(script, CUPRIA_DEVICE="cpu", CUPRIA_CPU_DEVICES="3").split() == [
        "True",
        "1",
        "2",
        "1",
        "None",
    ]


def test_with_gives_a_new_thread_a_context_for_the_block(device):
    def work():
        with device:
            device.default_stream.sync()
        with pytest.raises(CUDAError, match="no context is current"):
            device.default_stream.sync()

    in_thread(work)
