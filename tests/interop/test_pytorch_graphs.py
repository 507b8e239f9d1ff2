"""`jit` kernels under PyTorch's autograd, compiler and tracers, on whichever device cupria has."""

import enum
import functools
import random
import weakref

import numpy as np
import pytest
from helpers.support import output_of

import cupria
from cupria import testing
from cupria.core import LaunchConfig, launch
from cupria.core.utils import StridedMemoryView

torch = pytest.importorskip("torch", reason="needs PyTorch")

from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

SOURCE = """
#include <cuda/std/span>
#define EACH(i, n) int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
template <class T> __global__ void scale(const T* x, T* y, float by, int n) {
    EACH(i, n) y[i] = float(x[i]) * by;
}
template <class T, int N> __global__ void add(T* x, int n) { EACH(i, n) x[i] += N; }
__global__ void twice(cuda::std::span<float> x) { EACH(i, x.size()) x[i] *= 2; }
__global__ void copy_without_const(float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }
__global__ void look(const float*) {}
struct Pair { int a, b; };
enum Sign { minus = -1 };
__global__ void values(double* out, const float* none, bool flag, unsigned long long large, float2 vector,
                       Pair pair, Sign sign, double real) {
    double all[] = {double(none == nullptr), double(flag), double(large), vector.x, vector.y,
                    double(pair.b), double(sign), real};
    out[threadIdx.x] = all[threadIdx.x];
}"""
scale, add, twice, look, values = (
    cupria.jit(SOURCE, name) for name in ["scale", "add", "twice", "look", "values"]
)


@pytest.fixture(autouse=True)
def on_cuprias_device(device):
    torch.compiler.reset()
    torch.set_default_device("cuda" if testing.backend() == "gpu" else None)
    yield
    torch.set_default_device(None)


def scaled(x, by=3.0):
    y = torch.empty_like(x)
    scale(x, y, by, x.numel(), elements=x.numel())
    return y


def compiled(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return scaled(x)

    @staticmethod
    def setup_context(context, inputs, output):
        pass

    @staticmethod
    def backward(context, gradient):
        return scaled(gradient.contiguous())


class Model(torch.nn.Module):
    def forward(self, x):
        y = scaled(x + 1)
        add[2](y, y.numel(), elements=y.numel())
        return y * 2


def model_in_pytorch(x):
    return ((x + 1) * 3 + 2) * 2


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_a_result_can_be_read_at_once():
    assert scaled(torch.arange(4.0)).tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_full_graph_with_dynamic_shapes_is_compiled_once(backend):
    model = compiled(Model(), backend=backend, dynamic=True)
    assert_equal(model(torch.arange(5.0)), model_in_pytorch(torch.arange(5.0)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_equal(model(torch.arange(700.0)), model_in_pytorch(torch.arange(700.0)))


def test_reduce_overhead_replays_the_kernels():
    model = compiled(Model(), backend="inductor", mode="reduce-overhead")
    for step in range(5):
        x = torch.arange(8.0) + step
        assert_equal(model(x), model_in_pytorch(x))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_inputs_views_and_aliases_are_changed_as_in_eager_mode(backend):
    def change(x, rows):
        before = x + 0
        twice(x[2:], grid=1, block=32)
        scale(x, x, 10, x.numel(), elements=x.numel())
        scale(rows[0], rows[1], 5, 3, grid=(1, 1), block=[3])
        columns = rows.T.contiguous()
        add[1](columns, 4, elements=4)
        return before, x + 1, columns

    def outcome(function):
        given = torch.arange(4.0), torch.arange(6.0).view(2, 3)
        return function(*given), given

    assert_equal(outcome(compiled(change, backend=backend)), outcome(change))


def random_program(seed):
    """Kernels, copies and assignments on views of two inputs, and of what is made from them."""
    rng, lines, names = random.Random(seed), ["def program(a, b):"], ["a", "b"]

    def row():
        return rng.choice(names) + rng.choice(["[0]", "[1]", ".view(-1)[1:4]", "[1].view(1, 3)[0]"])

    for index in range(8):
        name, source = f"v{index}", rng.choice(names)
        made = [f"{source}.clone()", f"{source} * 1", f"{source} + 1", f"torch.cat([a, {source}])[1:3]"]
        changes = [
            f"add[{index + 1}]({source}, 6, elements=6)",
            f"add[{index + 1}]({row()}, 3, elements=3)",
            f"scale({row()}, {row()}, 2, 1, grid=1, block=1)",
            f"{source}.copy_({rng.choice(names)} + 7)",
        ]
        if rng.random() < 0.35:
            lines.append(f"{name} = {rng.choice(made)}")
            names.append(name)
        else:
            lines.append(rng.choice(changes))
    lines.append(f"return [{', '.join(f'{name}.clone()' for name in rng.sample(names, 2))}]")
    return "\n    ".join(lines)


# With these seeds, Inductor's own choice of what to write in place gives wrong values.
@pytest.mark.parametrize("seed", [2, 5, 69, 86, 91])
def test_a_random_program_on_slices_gives_what_eager_mode_does(seed):
    source, names = random_program(seed), dict(globals())
    exec(source, names)

    def outcome(function):
        first, second = torch.arange(24.0).view(4, 2, 3), torch.arange(24.0).view(4, 2, 3) * 100
        results = [function(first[index], second[3 - index]) for index in (1, 2, 0)]
        add[1](results[0][0], 6, elements=6)
        return [[each.tolist() for each in result] for result in results], first.tolist(), second.tolist()

    expected = outcome(names["program"])
    for backend in "aot_eager", "inductor":
        torch.compiler.reset()
        assert outcome(compiled(names["program"], backend=backend)) == expected, f"{backend}\n{source}"


def clone_of_a_row(x):
    y = x[1].clone()
    twice(y, elements=4)
    return y


def other_dtypes(x):
    y = x + 1
    add[1](y[1].view(torch.int32), 4, elements=4)
    return y


@pytest.mark.parametrize("function", [clone_of_a_row, other_dtypes, lambda x: twice(x[1, 1:3], elements=2)])
def test_a_storage_offset_does_not_move_a_write(function):
    def outcome(function):
        data = torch.arange(24.0).view(3, 2, 4)
        return [function(data[index]) for index in (1, 2, 0)], data

    assert_equal(outcome(compiled(function, backend="inductor")), outcome(function))


def test_inductor_copies_nothing_for_an_output_or_an_update_in_place():
    from torch._inductor.utils import run_and_get_code

    def step(cache, x):
        y = torch.empty_like(x)
        scale(x, y.view(-1), 2, 4, elements=4)
        scale(y, cache[5], 2, 4, elements=4)
        twice(cache[5], elements=4)
        return y

    cache = torch.zeros(1000, 4)
    with torch._inductor.config.patch(force_disable_caches=True):
        _, [code] = run_and_get_code(compiled(step, backend="inductor"), cache, torch.ones(2, 2))
    calls = [line for line in code.splitlines() if not line.lstrip().startswith("#")]
    assert not any(piece in line for line in calls for piece in ("cupria.claim", "_fused_", ".copy_("))
    assert cache.sum() == cache[5].sum() == 32


def test_values_that_change_keep_their_meaning():
    def fill(out, large):
        values(out, None, out.numel() % 2 == 0, large, (0, 0), PAIR, 0, 0.0, grid=1, block=3)
        return out[1:3]

    fill = compiled(fill, backend="inductor")
    for size, large in (4, 5), (6, 6), (7, 8), (7, 2**64 - 2048), (9, 2**63), (8, 7):
        assert fill(torch.zeros(size).double(), large).tolist() == [size % 2 == 0, large]


def test_a_compiled_function_refuses_a_saved_tensor_that_a_kernel_has_written():
    def function(x):
        y = x.exp()
        twice(y.detach(), elements=2)
        return y.sum()

    with pytest.raises(Exception, match="modified by an inplace operation"):
        compiled(function)(torch.ones(2, requires_grad=True)).backward()


def test_an_exported_program_gives_no_wrong_gradient():
    class Residual(torch.nn.Module):
        def forward(self, x):
            return Scaled.apply(x) + x

    x = torch.ones(2, requires_grad=True)
    y = torch.export.export(Residual(), (x,)).module()(x)
    assert y.tolist() == [4, 4]
    with pytest.raises(RuntimeError, match="keeps no gradient"):
        y.sum().backward()


def test_each_kernel_and_instantiation_gets_its_own_graph():
    def run(kernel, x, count):
        kernel[count](x, 1, elements=1)

    other, run = cupria.jit(SOURCE.replace("+= N", "*= N"), "add"), compiled(run)
    x = torch.ones(1)
    for kernel, count in (add, 1), (other, 3), (add, 4), (other, 5):
        run(kernel, x, count)
    assert x.item() == 50


def test_a_hot_eager_loop_still_gets_real_kernels():
    x = torch.zeros(1)
    for _ in range(300):
        kernel = add[1]
        assert type(kernel) is type(add)
        kernel(x, 1, elements=1, block=1)
    assert x.item() == 300


def test_kernels_that_differ_only_in_a_header_are_told_apart(tmp_path):
    (tmp_path / "set.cu").write_text('#include "value.h"\n__global__ void set(float* x) { *x = VALUE; }')
    run, x = compiled(lambda kernel, x: kernel(x, elements=1, block=1)), torch.zeros(1)
    for value in 1, 22:
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        run(cupria.jit(tmp_path / "set.cu"), x)
        assert x.item() == value


class Sign(enum.IntEnum):
    MINUS = -1


PAIR, EIGHT = np.array([1, 7], np.int32).tobytes(), LaunchConfig(grid=1, block=8)


@pytest.mark.parametrize("trace", [compiled, lambda function: make_fx(function)(torch.zeros(8).double())])
def test_values_of_every_kind_reach_the_kernel(trace):
    def fill(out):
        values(out, None, True, 2**63, (1, 2.5), PAIR, Sign.MINUS, float("-inf"), config=EIGHT)

    trace(fill)(out := torch.zeros(8).double())
    assert out.tolist() == [1, 1, 2**63, 1, 2.5, 7, -1, float("-inf")]


def test_a_complex_number_reaches_the_kernel():
    put = cupria.jit("template <class T> __global__ void put(T* x, T value) { *x = value; }")
    compiled(lambda x: put(x, 1 + 2j, grid=1, block=1))(x := torch.zeros(1, dtype=torch.complex64))
    assert x.item() == 1 + 2j


def test_a_float_that_changes_is_not_stale():
    function = compiled(scaled, backend="inductor")
    assert [function(torch.ones(2), by)[0].item() for by in (1.5, 2.5, 3.5)] == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("wrap", [lambda f: f, compiled, lambda f: compiled(f, backend="inductor")])
def test_gradients_pass_through_a_function(wrap):
    x = torch.arange(4.0, requires_grad=True)
    wrap(lambda x: Scaled.apply(x * x).sum())(x).backward()
    assert x.grad.tolist() == [0, 6, 12, 18]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_kernel_updates_a_parameter(backend):
    weight = torch.nn.Parameter(torch.ones(2))
    compiled(lambda: twice(weight, elements=2), backend=backend)()
    assert weight.tolist() == [2, 2] and weight.is_leaf


def test_a_compiled_function_refuses_a_write_that_has_no_gradient():
    def function(x):
        twice(y := x * 3, elements=2)
        return y.sum()

    with pytest.raises(Exception, match="autograd has no gradient"):
        compiled(function)(torch.ones(2, requires_grad=True))
    with torch.no_grad():
        assert compiled(function)(torch.ones(2, requires_grad=True)) == 12


def test_torch_func_grad_passes_through_a_function():
    assert torch.func.grad(lambda x: Scaled.apply(x).sum())(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("wrap", [lambda f: f, compiled])
def test_autocast_picks_the_instantiation(wrap):
    x = torch.ones(2, 2)
    with torch.autocast(x.device.type, torch.bfloat16):
        y = wrap(lambda x: scaled(x @ x))(x)
    assert_equal(y, torch.full((2, 2), 6, dtype=torch.bfloat16))


@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[:2], lambda y: y.chunk(2)[1]])
def test_autograd_refuses_a_gradient_through_what_a_kernel_has_written(part):
    x = torch.ones(4, requires_grad=True)
    earlier = (y := x * 3).sum()
    twice(part(y), elements=2)
    earlier.backward(retain_graph=True)
    assert x.grad.tolist() == [3] * 4
    with pytest.raises(RuntimeError, match="no gradient for kernel twice"):
        y.sum().backward()


@pytest.mark.parametrize("wrap", [lambda f: f, compiled])
def test_a_gradient_is_not_dropped_in_silence(wrap):
    x, residual = torch.ones(2, requires_grad=True), wrap(lambda x: x + scaled(x * 2))
    with pytest.raises(Exception, match="autograd has no gradient"):
        torch.autograd.grad(residual(x).sum(), x)
    with torch.no_grad():
        assert residual(x).tolist() == [7, 7]


def test_a_reused_output_gathers_no_history():
    x, y = torch.ones(2, requires_grad=True), torch.empty(2)
    scale(x, y, 2.0, 2, elements=2)
    first = y.grad_fn
    scale(x, y, 3.0, 2, elements=2)
    assert y.grad_fn is first and y.tolist() == [3, 3]


@pytest.mark.parametrize("calls", [1, 5, 40])
def test_a_reused_output_refuses_the_gradient_of_each_of_its_inputs(calls):
    inputs, y = [torch.ones(1, requires_grad=True) for _ in range(calls + 1)], torch.zeros(calls + 1)
    for index, x in enumerate(inputs):
        scale(latest := x * 2, y[index : index + 1], 3.0, 1, elements=1)
    for x in [*inputs, latest]:
        with pytest.raises(RuntimeError, match="no gradient for kernel scale"):
            torch.autograd.grad(y.sum() + x.sum(), x)


def test_a_reused_output_does_not_keep_all_its_inputs():
    y, inputs = torch.empty(2), []
    for _ in range(100):
        scale(x := torch.ones(2, requires_grad=True), y, 2.0, 2, elements=2)
        inputs.append(weakref.ref(x))
    assert sum(reference() is not None for reference in inputs) <= 16


@pytest.mark.parametrize("wrap", [lambda f: f, compiled])
def test_a_weight_is_an_input_even_if_its_pointer_is_not_const(wrap):
    copy, weight = cupria.jit(SOURCE, "copy_without_const"), torch.ones(2, requires_grad=True)

    def loss():
        copy(weight, y := torch.empty(2), grid=1, block=2)
        return (y + weight).sum()

    with pytest.raises(Exception, match="autograd has no gradient"):
        wrap(loss)().backward()


def test_outputs_that_take_turns_keep_a_bounded_history():
    weight, first, second = torch.ones(2, requires_grad=True), torch.empty(2), torch.empty(2)
    scale(weight, first, 1.0, 2, elements=2)
    for _ in range(200):
        scale(first, second, 1.0, 2, elements=2)
        first, second = second, first
    seen, waiting = set(), [first.grad_fn]
    while waiting:
        waiting += (new := {node for node, _ in waiting.pop().next_functions if node} - seen)
        seen |= new
    assert len(seen) < 40
    with pytest.raises(RuntimeError, match="no gradient for kernel scale"):
        torch.autograd.grad((first + weight).sum(), weight)


@pytest.mark.parametrize("wrap", [lambda f: f, compiled])
def test_an_output_that_is_a_leaf_drops_no_gradient_in_silence(wrap):
    x, y = torch.ones(2, requires_grad=True), torch.empty(2, requires_grad=True)
    with pytest.raises(Exception, match="autograd has no gradient"):
        wrap(lambda: scale(x, y, 3.0, 2, elements=2))()


@pytest.mark.parametrize("viewed", [0, 1])
def test_a_view_of_a_tensor_counts_as_the_tensor(viewed):
    x, y = torch.ones(2, requires_grad=True), torch.ones(2)
    earlier, arguments = (x * y).sum(), [x, y]
    arguments[viewed] = StridedMemoryView.from_any_interface(arguments[viewed])
    scale(*arguments, 3.0, 2, elements=2)
    with pytest.raises(RuntimeError, match="no gradient for kernel scale"):
        (x + y).sum().backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.backward()


def by_dual_tensors(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


@pytest.mark.parametrize("tangent", [by_dual_tensors, lambda f, x: torch.func.jvp(f, (x,), (x * 0 + 1,))[1]])
def test_forward_mode_needs_a_function_with_a_jvp(tangent):
    class WithTangent(Scaled):
        @staticmethod
        def jvp(context, tangent):
            return 3 * tangent

    with pytest.raises(RuntimeError, match="forward-mode autograd has no derivative"):
        tangent(lambda x: x + scaled(x), torch.ones(2))
    assert tangent(lambda x: x + WithTangent.apply(x), torch.ones(2)).tolist() == [4, 4]


def test_a_kernel_may_update_a_weight():
    weight = torch.ones(2, requires_grad=True)
    twice(weight, elements=2)
    weight.square().sum().backward()
    assert weight.grad.tolist() == [4, 4]


@pytest.mark.parametrize("needs_gradient", [True, False])
def test_autograd_refuses_a_saved_tensor_that_a_kernel_has_written(needs_gradient):
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=needs_gradient)
    loss = (weight * x).sum()
    scaled(x)
    loss.backward(retain_graph=True)
    twice(x, elements=2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_of_inference_mode_can_be_written():
    with torch.inference_mode():
        x = torch.ones(2)
        twice(x, elements=2)
    twice(x, elements=2)
    assert x.tolist() == [4, 4]


@pytest.mark.parametrize("pre_dispatch", [False, True])
@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_records_the_kernels(mode, pre_dispatch):
    graph = make_fx(Model(), tracing_mode=mode, pre_dispatch=pre_dispatch)(torch.zeros(4))
    graph.graph.eliminate_dead_code()
    graph.recompile()
    x = torch.arange(300.0 if mode == "symbolic" else 4.0)
    assert_equal(graph(x), model_in_pytorch(x))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_has_dynamic_shapes_and_runs_in_another_process(strict, tmp_path):
    x, shapes = torch.arange(300.0), [{0: torch.export.Dim("n", max=10_000)}]
    program = torch.export.export(Model(), (torch.zeros(4),), dynamic_shapes=shapes, strict=strict)
    for form in program, program.run_decompositions():
        assert_equal(form.module()(x), model_in_pytorch(x))
    torch.export.save(program, tmp_path / "model.pt2")
    script = (
        "import sys, cupria, torch\n"
        "print(torch.export.load(sys.argv[1]).module()(torch.arange(3.0, device=sys.argv[2])).tolist())"
    )
    assert (
        output_of(script, tmp_path / "model.pt2", x.device.type, PYTHONWARNINGS="ignore")
        == "[10.0, 16.0, 22.0]"
    )


def test_fake_and_meta_tensors_are_checked_and_nothing_runs():
    def check(x):
        assert Model()(x).shape == x.shape
        with pytest.raises(TypeError, match=r"argument 2 of kernel scale<float>: .* of float64"):
            scale(x, x.double(), 1, 1, elements=1)

    check(torch.empty(2**30, device="meta"))
    with FakeTensorMode():
        check(torch.empty(2**30))


def test_a_mode_that_does_not_trace_gets_the_launch_itself(stream):
    from torch.utils.flop_counter import FlopCounterMode

    x, y = torch.ones(2), cupria.zeros(2, "float32")
    with FlopCounterMode(display=False):
        scale(x, y, 2, 2, elements=2)
    assert y.numpy().tolist() == [2, 2]


def test_a_custom_operator_of_the_users_may_launch():
    operator = torch.library.custom_op(
        "tests::scaled", scaled, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    operator.register_fake(torch.empty_like)
    for function in compiled(lambda x: operator(x)), make_fx(lambda x: operator(x))(torch.zeros(2)):
        assert function(torch.ones(2)).tolist() == [3, 3]


def unrecordable_calls(stream):
    array = cupria.zeros(2, "float32")
    return {
        "leave out stream=": lambda x: twice(x, elements=2, stream=stream),
        "cannot hold argument 1": lambda x: scale[torch.float32](array, x, 1, 2, elements=2),
        "writes to no tensor": lambda x: look(x, elements=1),
    }


@pytest.mark.parametrize("cause", ["leave out stream=", "cannot hold argument 1", "writes to no tensor"])
def test_what_a_graph_cannot_hold_is_an_error_or_a_graph_break(stream, cause):
    call = unrecordable_calls(stream)[cause]

    def function(x):
        y = x + 1
        call(y)
        return y + 1

    with pytest.raises(TypeError, match=cause):
        make_fx(function)(torch.ones(2))
    with pytest.raises(Exception, match=cause):
        compiled(function)(torch.ones(2))
    torch.compiler.reset()
    assert_equal(compiled(function, fullgraph=False)(torch.ones(2)), function(torch.ones(2)))


EFFECTS = """
__device__ int calls;
__constant__ float table[1] = {5};
template <class T> __global__ void count(T* x) { *x = ++calls; }
__global__ void say(float* x) { *x = 1; printf("said\\n"); }
template <class T> __global__ void look_up(T* x) { *x = table[0] + sinf(*x); }"""


def test_a_kernel_with_effects_that_pytorch_cannot_see_is_never_dropped(device, capfd):
    count, say, look_up = (cupria.jit(EFFECTS, name) for name in ["count", "say", "look_up"])

    def unused(kernel, x):
        kernel(torch.empty_like(x), grid=1, block=1)
        return x + 1

    x = torch.zeros(1)
    for kernel, given, cause in (
        (count, x, "variable calls"),
        (count, x.int(), "variable calls"),
        (say, x, "printf"),
    ):
        with pytest.raises(TypeError, match=cause):
            make_fx(functools.partial(unused, kernel))(given)
        with pytest.raises(Exception, match=cause):
            compiled(unused)(kernel, given)
        unused(kernel, given.to("meta"))
        torch.compiler.reset()
        compiled(unused, fullgraph=False, backend="inductor")(kernel, given)
        torch.compiler.reset()
    count(x, grid=1, block=1)
    device.sync()
    assert (x.item(), capfd.readouterr().out) == (3, "said\n")
    for given in x.zero_(), x.double():
        compiled(lambda x: look_up(x, grid=1, block=1))(given)
        assert given.item() == 5


def test_jit_inside_a_compiled_function_is_a_graph_break():
    def function(x):
        cupria.jit(SOURCE, "add")[5](x, 1, elements=1)

    with pytest.raises(Exception, match="call it outside the compiled function"):
        compiled(function)(torch.ones(1))
    torch.compiler.reset()
    compiled(function, fullgraph=False)(x := torch.ones(1))
    assert x.item() == 6


def test_a_wrong_dtype_is_named_in_a_compiled_function():
    for fullgraph in True, False:
        with pytest.raises(Exception, match=r"argument 2 of kernel scale<float>: .* of float64"):
            compiled(lambda x: scale(x, x.double(), 1, 1, elements=1), fullgraph=fullgraph)(torch.ones(1))


def test_what_cannot_be_traced_says_what_to_do(stream):
    x = torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="has a vmap method"):
        torch.vmap(scaled)(x)
    with pytest.raises(RuntimeError, match=r"call a kernel from cupria\.jit"):
        make_fx(lambda x: launch(stream, EIGHT, look.kernel, x))(x)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="needs a PyTorch that has TorchScript")
def test_torchscript_does_not_drop_a_kernel():
    with pytest.raises(RuntimeError, match=r"use torch\.export"):
        torch.jit.trace(lambda x: twice(x, elements=2), torch.ones(2))


@pytest.mark.parametrize("imports", ["torch._dynamo, cupria", "cupria, torch"])
def test_the_order_of_imports_does_not_matter(imports):
    script = f"""import {imports}
one = cupria.jit("__global__ void one(float* x) {{ *x = 1; }}")
x = torch.zeros(1, device="{torch.ones(1).device.type}")
torch.compile(lambda x: one(x, grid=1, block=1), fullgraph=True, backend="eager")(x)
print(x.item())"""
    assert output_of(script) == "1.0"


def test_importing_cupria_does_not_import_pytorch():
    assert output_of("import sys, cupria; cupria.jit; print('torch' in sys.modules)") == "False"
