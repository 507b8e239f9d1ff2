"""`time_it` and `autotune` with PyTorch and JAX, on whichever device cupria has."""

import time

import pytest

import cupria
from cupria import testing
from cupria.core import CUDAWarning, Device, host_launch

torch = pytest.importorskip("torch", reason="needs PyTorch")


from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

SOURCE = """
#define EACH(i, n) int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
template <class T, int N> __global__ void add(const T* x, T* y, int n) {
    static_assert(N > 0);
    EACH(i, n) y[i] = x[i] + N;
}
"""
add = cupria.jit(SOURCE)


@pytest.fixture(autouse=True)
def timed_on_cuprias_device(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPRIA_AUTOTUNE", "1")
    monkeypatch.setenv("CUPRIA_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()
    torch.set_default_device("cuda" if testing.backend() == "gpu" else None)
    yield
    torch.set_default_device(None)


def added(x, N=1, BLOCK=32):
    y = torch.empty_like(x)
    add[N](x, y, x.numel(), elements=x.numel(), block=BLOCK)
    return y


TRACERS = {
    "compile": lambda function, x: torch.compile(function, fullgraph=True, backend="aot_eager"),
    "dynamic": lambda function, x: torch.compile(function, fullgraph=True, dynamic=True),
    "make_fx": lambda function, x: make_fx(lambda x: function(x))(x),
    "export": lambda function, x: torch.export.export(
        type("Model", (torch.nn.Module,), {"forward": lambda _, x: function(x)})(), (x,)
    ).module(),
}


def test_what_pytorch_and_kernels_write_to_an_argument_happens_once():
    @cupria.autotune(BLOCK=[32, 64])
    def step(x, BLOCK):
        x[:, 1].mul_(2)
        add[1](x, x, x.numel(), elements=x.numel(), block=BLOCK)
        return x.sum()

    x = torch.ones(2, 2)
    assert (step(x).item(), x.tolist()) == (10, [[2, 3], [2, 3]])
    assert step.table().count(" ms") == 2


def test_a_tuned_forward_and_backward_give_the_right_gradient():
    tuned = cupria.autotune(BLOCK=[32, 64])(added)

    class Shifted(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return tuned(x)

        @staticmethod
        def backward(context, gradient):
            return tuned(gradient.double()).float() - 1

    x = torch.arange(3.0, requires_grad=True)
    (Shifted.apply(x * x) * x).sum().backward()
    assert x.grad.tolist() == [1, 4, 13]


def test_an_optimizers_state_changes_once():
    def train(decorate):
        torch.manual_seed(0)
        model = torch.nn.BatchNorm1d(2)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)

        def step(x, BLOCK=32):
            optimizer.step()
            return added(model(x + torch.rand_like(x)).detach(), BLOCK=BLOCK)

        step, outputs = decorate(step), []
        for size in 3, 3, 4:
            model.weight.grad = torch.ones(2)
            outputs.append(step(torch.randn(size, 2)))
        return outputs, model.state_dict(), optimizer.state_dict()["state"]

    torch.testing.assert_close(
        train(cupria.autotune(BLOCK=[32, 64])), train(lambda step: step), rtol=0, atol=0
    )


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_autograd_sees_one_run(is_checkpointed):
    @cupria.autotune(BLOCK=[32, 64])
    def step(x, BLOCK):
        return x.mul_(2).square() + added(x.detach(), BLOCK=BLOCK)

    w = torch.ones(2, requires_grad=True)
    if is_checkpointed:
        checkpoint(lambda w: step(w * 1), w, use_reentrant=False).sum().backward()
    else:
        step(w * 1).sum().backward()
    assert (w.grad.tolist(), step.table().count(" ms")) == ([8, 8], 2)


def test_a_candidate_that_fails_after_autograd_has_seen_it_is_an_error():
    tuned = cupria.autotune(N=[0, 1])(lambda x, N: added(x.mul_(2).detach(), N))
    with pytest.raises(RuntimeError, match="N=0 after it had added work to autograd's graph"):
        tuned(torch.ones(2, requires_grad=True) * 1)


def test_a_new_tensor_is_compared_by_what_the_candidate_writes_to_it():
    @cupria.autotune(COUNT=[2, 2, 1])
    def start_of(x, COUNT):
        torch.rand_like(x)
        y = torch.empty_like(x)
        add[1](x, y, COUNT, elements=COUNT)
        return y

    with pytest.warns(CUDAWarning, match=r"with COUNT=1, .* \(1 of 3\)"):
        start_of(torch.zeros(64))


def test_a_tuned_function_may_call_a_compiled_one():
    inner = torch.compile(lambda x: x.add_(1) * 2, fullgraph=True, backend="aot_eager")
    tuned, x = cupria.autotune(BLOCK=[32, 64])(lambda x, BLOCK: added(inner(x), BLOCK=BLOCK)), torch.zeros(2)
    assert (tuned(x).tolist(), x.tolist(), tuned.table().count(" ms")) == ([3, 3], [1, 1], 2)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_takes_the_first_candidate_that_works(tracer, capsys):
    tuned, x = cupria.autotune(N=[0, 2, 3], BLOCK=[2048, 32])(added), torch.arange(4.0)
    assert TRACERS[tracer](lambda x: tuned(x * 2) + 1, x)(x).tolist() == [3, 5, 7, 9]
    assert "tuning" not in capsys.readouterr().err


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_takes_the_stored_winner(tracer):
    is_tuning = True

    def slow_unless_32(x, BLOCK):
        if not is_tuning:
            return added(x, BLOCK)
        if BLOCK != 32:
            host_launch(Device().default_stream, lambda: time.sleep(0.03))
        return added(x, 32, BLOCK) - 32

    x = torch.zeros(4)
    cupria.autotune(BLOCK=[64, 32])(slow_unless_32)(x)
    is_tuning, anew = False, cupria.autotune(BLOCK=[64, 32])(slow_unless_32)
    assert TRACERS[tracer](anew, x)(x).tolist() == [32] * 4


def test_any_number_of_tuned_functions_can_be_compiled():
    for n in range(1, 12):
        tuned = torch.compile(cupria.autotune(N=[1], BLOCK=[(n, 1)])(added), fullgraph=True, backend="eager")
        assert tuned(torch.zeros(2)).tolist() == [1, 1]


@pytest.mark.parametrize("tracer", ["compile", "make_fx"])
def test_a_trace_refuses_to_go_on_after_a_candidate_that_has_written_and_failed(tracer):
    @cupria.autotune(N=[0, 1])
    def step(x, N):
        add[1](x, x, x.numel(), elements=x.numel())
        return added(x, N)

    x = torch.zeros(4)
    with pytest.raises(Exception, match="once with these shapes"):
        TRACERS[tracer](step, x)(x)


@pytest.mark.filterwarnings("error::UserWarning")
def test_after_a_graph_break_a_function_is_tuned_eagerly():
    tuned = cupria.autotune(BLOCK=[2048, 32, 64])(lambda x, BLOCK: added(x.mul_(2), BLOCK=BLOCK))
    y = torch.compile(lambda x: tuned(x) + 1, backend="aot_eager")(x := torch.ones(2))
    assert (x.tolist(), y.tolist(), tuned.table().count(" ms")) == ([2, 2], [4, 4], 2)


@pytest.mark.gpu
def test_pytorchs_capture_takes_the_first_candidate_that_works():
    tuned, x, graph = cupria.autotune(BLOCK=[2048, 32])(added), torch.zeros(4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tuned(x)
    x += 5
    graph.replay()
    assert (y.tolist(), tuned.table()) == ([6] * 4, "")


def test_jax_is_tuned_outside_jit_and_takes_a_candidate_that_works_inside(capsys):
    jax = pytest.importorskip("jax", reason="needs JAX")
    from cupria.jax import call

    @cupria.autotune(BLOCK=[2048, 32, 64])
    def plus_one(x, BLOCK):
        return call(add[1], x, jax.ShapeDtypeStruct(x.shape, x.dtype), x.size, elements=x.size, block=BLOCK)

    x = jax.numpy.arange(3.0)
    assert (jax.jit(plus_one)(x).tolist(), plus_one.table()) == ([1, 2, 3], "")
    assert (jax.jit(lambda: plus_one(x))().tolist(), plus_one.table()) == ([1, 2, 3], "")
    assert (plus_one(x).tolist(), plus_one.table().count(" ms")) == ([1, 2, 3], 2)


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["default", "current", "another"])
def test_the_time_of_pytorchs_work_is_the_same_on_any_stream(where):
    side = torch.cuda.Stream()

    def work():
        with torch.cuda.stream(None if where == "default" else side):
            torch.cuda._sleep(20_000_000)

    with torch.cuda.stream(side if where == "current" else None):
        # No GPU's clock exceeds 4 GHz.
        assert cupria.time_it(work, warmup=1, repeats=3).median_ms > 5
