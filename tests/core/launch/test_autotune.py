"""`cupria.autotune`. On the CPU device it is told to time, as it does on a GPU."""

import functools
import gc
import re
import sys
import time
import uuid
import weakref

import numpy as np
import pytest
from helpers.support import ONE, kernel, output_of, pinned, read, run_command, run_script

import cupria
from cupria import testing
from cupria.core import Buffer, CUDAWarning, PreparedLaunch, Program, host_launch, launch
from cupria.core.graph import GraphDefinition
from cupria.core.texture import OpaqueArrayOptions, ResourceDescriptor
from cupria.core.utils import StridedMemoryView, copy_batch

SOURCE = """
#define EACH(i, n) int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
template <class T, int STEP> __global__ void add(T* x, int n) {
    static_assert(STEP > 0, "the step must be positive");
    EACH(i, n) x[i] += STEP;
}
__global__ void shift(const float* x, float* y, float by, int n) { EACH(i, n) y[i] = x[i] + by; }
__device__ int launches;
__global__ void count() { launches++; }
"""
BUMP = 'extern "C" __global__ void k(int* x) { ++*x; }'
add, shift, count = (cupria.jit(SOURCE, name) for name in ("add", "shift", "count"))

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def timed(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPRIA_AUTOTUNE", "1")
    monkeypatch.setenv("CUPRIA_CACHE_DIR", str(tmp_path))


def increment(x, BLOCK=32, STEP=1):
    add[STEP](x, x.size, elements=x.size, block=BLOCK)


def nap(milliseconds):
    host_launch(cupria.core.Device().default_stream, lambda: time.sleep(milliseconds / 1000))


def values(array):
    return (array if isinstance(array, np.ndarray) else array.numpy()).tolist()


def rows(tuned):
    return [re.split(r"\s{2,}", line.strip()) for line in tuned.table().splitlines()[1:]]


def test_the_fastest_candidate_wins_and_later_calls_run_it_alone(capsys):
    calls = []

    @cupria.autotune(NAP=[40, 5, 80])
    def work(x, NAP):
        calls.append(NAP)
        nap(NAP)
        return NAP

    x = cupria.zeros(3, "float32")
    assert work(x) == 40
    assert "tuning work(float32[3]): NAP=5 is the best of 3" in capsys.readouterr().err
    calls.clear()
    assert (work(cupria.zeros(3, "float32")), calls, capsys.readouterr().err) == (5, [5], "")
    assert [row[0] for row in rows(work)] == ["NAP=5", "NAP=40", "NAP=80"]
    assert float(rows(work)[1][1].removesuffix(" ms")) >= 39


def test_each_new_shape_dtype_or_flag_is_tuned_but_not_a_new_number(capsys):
    tuned = cupria.autotune(BLOCK=[32, 64])(lambda arrays, number, BLOCK: increment(arrays["x"][0], BLOCK))
    for shape, dtype, number in (
        (3, "f4", 0),
        (3, "f4", 1),
        (4, "f4", 0),
        (3, "i4", 0),
        (4, "f4", 2),
        (4, "f4", True),
    ):
        tuned({"x": [cupria.zeros(shape, dtype)]}, number=number)
    tuned_for = re.findall(r"\((.*)\)", capsys.readouterr().err)
    assert tuned_for == ["float32[3]", "float32[4]", "int32[3]", "float32[4], True"]


@pytest.mark.parametrize("make", [cupria.asarray, np.array])
def test_an_argument_changes_once(make):
    x = make(np.arange(70, dtype="f4"))
    cupria.autotune(BLOCK=[32, 64, 128])(increment)(x)
    assert values(x) == list(range(1, 71))


def test_views_that_overlap_and_arrays_that_are_not_arguments_change_once():
    x, other = cupria.zeros(6, "int32"), cupria.zeros(2, "int32")

    @cupria.autotune(BLOCK=[32, 64])
    def work(start, BLOCK):
        for array in start, x[2:], other, x:
            increment(array, BLOCK)

    work(x[:4])
    assert (values(x), values(other)) == ([2, 2, 3, 3, 2, 2], [1, 1])


def test_a_buffer_of_a_plain_launch_and_a_device_variable_change_once(stream):
    buffer, bump = cupria.zeros(1, "int32"), kernel(BUMP)
    plain = stream.device.allocate(4, stream=stream)
    plain.fill(0, stream=stream)
    before = read(count.object_code.get_variable("launches"), stream, np.int32)[0]

    @cupria.autotune(BLOCK=[1, 2])
    def work(BLOCK):
        launch(stream, ONE, bump, buffer)
        launch(stream, ONE, bump, plain)
        count(elements=1, block=1, stream=stream)

    work()
    after = read(count.object_code.get_variable("launches"), stream, np.int32)[0]
    assert (values(buffer), read(plain, stream, np.int32), after - before) == ([1], [1], 1)


def as_buffer(array):
    return Buffer.from_handle(array.__cuda_array_interface__["data"][0], array.nbytes, owner=array)


as_view = StridedMemoryView.from_any_interface
COPIES = {
    "assignment": lambda to, source, stream: to.__setitem__(..., source),
    "copy_from": lambda to, source, stream: as_buffer(to).copy_from(source, stream=stream),
    "copy_to": lambda to, source, stream: as_buffer(source).copy_to(to, stream=stream),
    "copy_batch": lambda to, source, stream: copy_batch(stream, [as_buffer(source)], [as_buffer(to)]),
    "views": lambda to, source, stream: as_view(to).copy_from(as_view(source), stream),
    "fill": lambda to, source, stream: as_buffer(to).fill(source.numpy()[0], stream=stream),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_an_array_that_is_copied_to_changes_once(stream, copy):
    state = cupria.zeros(1, "int32")

    @cupria.autotune(BLOCK=[1, 2])
    def work(BLOCK):
        with stream:
            increment(scratch := state.copy(), BLOCK)
            copy(state, scratch, stream)

    work()
    assert values(state) == [1] and len(rows(work)) == 2


@pytest.mark.parametrize("make", [lambda: cupria.zeros(1, "int32"), lambda: pinned(1, np.int32)])
@pytest.mark.parametrize("way", ["prepared", "graph", "captured in the function"])
def test_an_array_of_a_graph_or_a_prepared_launch_changes_once(device, stream, way, make):
    state = make()
    state[:] = 0

    def capture():
        with device.create_graph_builder() as builder:
            launch(builder, ONE, kernel(BUMP), state)
        return builder.complete()

    run = {
        "prepared": PreparedLaunch(stream, ONE, kernel(BUMP), state).launch,
        "graph": functools.partial(capture().launch, stream),
        "captured in the function": lambda: capture().launch(stream),
    }[way]
    work = cupria.autotune(BLOCK=[1, 2])(lambda BLOCK: run())
    work()
    assert values(state) == [1] and len(rows(work)) == 2


@pytest.mark.parametrize("way", ["launch", "prepared", "graph", "template"])
def test_a_variable_changes_once_however_its_kernel_is_launched(device, stream, way):
    source = """__device__ int n; extern "C" __global__ void k() { n++; }
                template <int STEP> __global__ void step() { n += STEP; }"""
    step = cupria.jit(source + f"// {uuid.uuid4()}", "step", cache=False)
    code = step[2].object_code if way == "template" else Program(source, "c++").compile("cubin")
    bump = step[1].kernel if way == "template" else code.get_kernel("k")
    definition = GraphDefinition()
    if way == "graph":
        definition.launch(ONE, bump)
    run = {
        "prepared": lambda: PreparedLaunch(stream, ONE, bump).launch,
        "graph": lambda: functools.partial(definition.instantiate().launch, stream),
    }.get(way, lambda: lambda: launch(stream, ONE, bump))()
    work = cupria.autotune(BLOCK=[1, 2])(lambda BLOCK: run())
    work()
    assert read(code.get_variable("n"), stream, np.int32) == [1] and len(rows(work)) == 2


def test_bytes_that_are_copied_to_change_once(stream):
    state, buffer = bytearray(1), stream.device.allocate(1, stream=stream)

    @cupria.autotune(BLOCK=[1, 2])
    def work(BLOCK):
        buffer.fill(state[0] + 1, stream=stream)
        buffer.copy_to(state, stream=stream)

    work()
    assert state[0] == 1 and len(rows(work)) == 2


@pytest.mark.parametrize("way", ["launch", "prepared", "copy"])
def test_a_cuda_array_changes_once(device, stream, way):
    bump = kernel("""extern "C" __global__ void k(cudaSurfaceObject_t s) {
        surf2Dwrite(surf2Dread<int>(s, 0, 0) + 1, s, 0, 0);
    }""")
    options = OpaqueArrayOptions(shape=(1, 1), format="int32", num_channels=1, is_surface_load_store=True)
    array = device.create_opaque_array(options)
    array.copy_from(np.zeros(1, np.int32), stream=stream)
    surface = device.create_surface_object(resource=ResourceDescriptor.from_opaque_array(array))

    def value():
        array.copy_to(seen := np.zeros(1, np.int32), stream=stream)
        return seen

    run = {
        "launch": lambda: launch(stream, ONE, bump, surface),
        "prepared": PreparedLaunch(stream, ONE, bump, surface).launch,
        "copy": lambda: array.copy_from(value() + 1, stream=stream),
    }[way]
    work = cupria.autotune(BLOCK=[1, 2])(lambda BLOCK: run())
    work()
    assert value()[0] == 1 and len(rows(work)) == 2


def test_candidates_that_cannot_compile_or_launch_are_skipped_and_undone():
    @cupria.autotune(STEP=[0, 1], BLOCK=[2048, 64])
    def work(x, STEP, BLOCK):
        increment(x)
        increment(x, BLOCK, STEP)

    x = cupria.zeros(2, "int32")
    work(x)
    assert values(x) == [2, 2]
    table = dict(rows(work))
    assert table["STEP=1, BLOCK=64"].endswith(" ms")
    assert "the step must be positive" in table["STEP=0, BLOCK=64"]
    assert "2048" in table["STEP=1, BLOCK=2048"]


@pytest.mark.parametrize("is_timed", "01")
def test_if_no_candidate_works_the_first_error_is_raised_and_nothing_changes(monkeypatch, is_timed):
    monkeypatch.setenv("CUPRIA_AUTOTUNE", is_timed)

    @cupria.autotune(CODE=[1, 2])
    def work(x, CODE):
        increment(x)
        raise KeyError(CODE)

    x = cupria.zeros(1, "int32")
    with pytest.raises(KeyError, match="1"):
        work(x)
    assert values(x) == [0]


def test_ctrl_c_ends_the_tuning_and_leaves_the_arrays_changed_once():
    calls = []

    @cupria.autotune(BLOCK=[32, 64])
    def work(x, BLOCK):
        increment(x, BLOCK)
        calls.append(BLOCK)
        if len(calls) == 4:
            raise KeyboardInterrupt

    x = cupria.zeros(1, "int32")
    with pytest.raises(KeyboardInterrupt):
        work(x)
    assert (values(x), len(calls)) == ([1], 4)
    work(x)
    assert values(x) == [2]


@pytest.mark.parametrize("is_returned", [False, True])
def test_a_candidate_that_disagrees_is_named_and_never_wins(is_returned):
    @cupria.autotune(BY=[1.0, 1.00001, 2.0])
    def work(x, y, BY):
        nap(0 if BY == 2 else 5)
        y = cupria.empty_like(x) if is_returned else y
        shift(x, y, BY, x.size, elements=x.size)
        return y

    x = cupria.zeros(3, "float32")
    with pytest.warns(CUDAWarning, match=r"with BY=2.0, .* has 2.0+e0 for 1.0+e0 at element 0") as caught:
        y = work(x, cupria.empty_like(x))
    assert (len(caught), caught[0].filename) == (1, __file__)
    assert values(y) == pytest.approx([1, 1, 1], rel=1e-4)


def test_a_new_array_is_compared_by_what_the_candidate_writes_to_it():
    @cupria.autotune(COUNT=[2, 2, 1])
    def start_of(x, COUNT):
        y = cupria.empty_like(x)
        shift(x, y, 1, COUNT, elements=COUNT)
        return y

    with pytest.warns(CUDAWarning, match=r"with COUNT=1, .* \(1 of 3\)"):
        start_of(cupria.zeros(64, "float32"))


def test_state_that_the_first_call_sets_up_lasts():
    state = {}

    @cupria.autotune(BLOCK=[32, 64])
    def step(x, BLOCK):
        if not state:
            state["master"] = cupria.empty_like(x)
            shift(x, state["master"], 0, 1, elements=1)
        increment(state["master"], BLOCK)
        shift(state["master"], x, 0, 1, elements=1)

    x = cupria.asarray(np.float32([100]))
    step(x)
    step(x)
    assert (values(x), step.table().count(" ms")) == ([102], 2)


@pytest.mark.parametrize(
    ("use", "why"), [(list, "launched no kernel"), (lambda each: [next(each)], "StopIteration")]
)
def test_a_call_that_cannot_be_repeated_is_right_but_not_tuned(use, why):
    tuned = cupria.autotune(BLOCK=[32, 64])(lambda arrays, BLOCK: [increment(x, BLOCK) for x in use(arrays)])
    x = cupria.zeros(1, "int32")
    with pytest.warns(CUDAWarning, match=f"is not tuned, and uses BLOCK=32: .*{why}"):
        tuned(iter([x]))
    assert values(x) == [1]


def test_results_that_change_at_each_run_are_not_compared():
    numbers = iter(range(1000))
    tuned = cupria.autotune(BLOCK=[32, 64])(lambda x, y, BLOCK: shift(x, y, next(numbers), 1, elements=1))
    tuned(cupria.zeros(1, "float32"), cupria.zeros(1, "float32"))
    assert all(time.endswith(" ms") for _, time in rows(tuned))


def test_tuned_functions_nest_and_bind_as_methods():
    inner, x = cupria.autotune(BLOCK=[32, 64])(increment), cupria.zeros(2, "int32")

    class Layer:
        @cupria.autotune(STEP=[1, 1])
        def outer(self, STEP):
            inner(x, STEP=STEP)
            inner(x[1:])
            return self

    layer = Layer()
    assert layer.outer() is layer
    assert values(x) == [1, 2]


def test_giving_all_tuned_keywords_calls_the_function_as_it_is():
    tuned, x = cupria.autotune(BLOCK=[32, 64], STEP=[1])(increment), cupria.zeros(1, "int32")
    tuned(x, BLOCK=8, STEP=5)
    assert (values(x), tuned.table(), tuned.__name__) == ([5], "", "increment")
    with pytest.raises(TypeError, match="all of its tuned keywords"):
        tuned(x, STEP=5)


def test_untimed_the_first_candidate_that_works_is_used(monkeypatch, capsys):
    if testing.backend() == "cpu":
        monkeypatch.delenv("CUPRIA_AUTOTUNE")
    else:
        monkeypatch.setenv("CUPRIA_AUTOTUNE", "0")
    tuned, x = cupria.autotune(STEP=[0, 3, 1])(increment), cupria.zeros(1, "int32")
    tuned(x)
    tuned(x)
    assert (values(x), capsys.readouterr().err) == ([6], "")
    assert rows(tuned) == [["STEP=3", "not timed; the first that worked"]]


def test_a_capture_takes_the_first_candidate_that_works_and_leaves_the_tuning_for_later(stream, capsys):
    tuned, x = cupria.autotune(BLOCK=[2048, 32, 64])(increment), cupria.zeros(1, "int32")
    assert values(x) == [0]
    with stream.create_graph_builder() as builder:
        tuned(x)
    builder.complete().launch(stream)
    assert (values(x), capsys.readouterr().err) == ([1], "")
    tuned(x)
    assert (values(x), "best of 3" in capsys.readouterr().err) == ([2], True)


def test_a_batch_is_sent_before_the_tuning(stream):
    tuned, x = cupria.autotune(BLOCK=[32, 64])(increment), cupria.zeros(1, "int32")
    with stream.batch():
        for _ in range(10):
            increment(x)
        for _ in range(10):
            tuned(x)
    assert values(x) == [20]


STORED = """
    import sys, time, cupria
    from cupria.core import Device, host_launch
    store = cupria.jit("__global__ void store(int* x) { *x = %s; }" % sys.argv[1])
    calls = []
    Device().set_current()

    @cupria.autotune(NAP=[0.03, 0.0])
    def work(x, NAP):
        calls.append(NAP)
        host_launch(Device().default_stream, lambda: time.sleep(NAP))
        store(x, elements=1)

    x = cupria.zeros(1, "int32")
    work(x)
    is_once = len(calls) == 1
    work(x)
    print(*x.numpy(), calls[-1], "once" if is_once else "often")
"""


def test_a_later_process_uses_the_stored_winner_until_the_code_changes():
    def run(value, script=STORED, **variables):
        result = run_script(script, value, **variables)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    assert run("7", CUPRIA_AUTOTUNE="0") == "7 0.03 once"
    assert run("7") == "7 0.0 often"
    assert output_of(STORED.replace("calls = []", "calls = []\n\n"), "7") == "7 0.0 once"
    assert run("7", CUPRIA_AUTOTUNE="0") == "7 0.0 once"
    assert " tuning" in run_command([sys.executable, "-m", "cupria", "cache", "list"]).stdout
    assert run("8") == "8 0.0 often"
    assert run("8", STORED.replace("elements=1", "grid=1, block=1")) == "8 0.0 often"


@pytest.mark.cpu_device
def test_tuning_keeps_no_memory_and_no_argument(device):
    tuned, x = cupria.autotune(BLOCK=[32, 64])(increment), np.zeros(3, "f4")
    tuned(np.zeros(2, "f4"))
    gc.collect()
    device.sync()
    before, reference = testing.live_handles()["allocations"], weakref.ref(x)
    tuned(x)
    del x
    gc.collect()
    device.sync()
    assert (testing.live_handles()["allocations"], reference()) == (before, None)


@pytest.mark.parametrize(
    ("choices", "error", "message"),
    [
        ({}, TypeError, "takes only keywords"),
        ({"BLOCK": 32}, TypeError, "BLOCK must be a list"),
        ({"BLOCK": "32"}, TypeError, "BLOCK must be a list"),
        ({"BLOCK": []}, ValueError, "no values"),
        ({"BLOCK": range(10**12)}, ValueError, "more than 10,000"),
        ({"TILE": [1]}, TypeError, r"increment\(\) cannot be tuned.*TILE"),
    ],
)
def test_bad_choices_are_refused_at_once(choices, error, message):
    with pytest.raises(error, match=message):
        cupria.autotune(**choices)(increment)


def test_what_is_not_an_ordinary_function_is_refused():
    async def later(BLOCK):
        pass

    for decorate, function, message in [
        (cupria.autotune, increment, "takes only keywords"),
        (cupria.autotune(BLOCK=[32]), shift, "a function that launches kernels"),
        (cupria.autotune(BLOCK=[32]), later, "coroutine"),
    ]:
        with pytest.raises(TypeError, match=message):
            decorate(function)


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("CUPRIA_AUTOTUNE", "yes")
    with pytest.raises(ValueError, match="CUPRIA_AUTOTUNE must be 0 or 1"):
        cupria.autotune(BLOCK=[32])(increment)(cupria.zeros(1, "int32"))
