"""`cupria.jax.call`, on whichever device cupria has."""

import numpy as np
import pytest
from helpers.support import output_of

import cupria
from cupria import testing
from cupria.core import LaunchConfig

jax = pytest.importorskip("jax", reason="needs JAX")

import jax.numpy as jnp  # noqa: E402

from cupria.jax import call, in_place  # noqa: E402

pytestmark = pytest.mark.usefixtures("device")

SOURCE = """
#include <cuda/std/mdspan>
#define EACH(i, n) int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
template <class T> __global__ void scale(const T* x, T* y, float by, int n) {
    EACH(i, n) y[i] = float(x[i]) * by;
}
__global__ void mix(float* sum, const float* x, int* count, const float* y, float* total, int n) {
    EACH(i, n) { sum[i] += x[i]; count[i] = i; total[i] += x[i] * y[i]; }
}
template <class T> using Matrix = cuda::std::mdspan<T, cuda::std::dextents<int, 2>>;
__global__ void flip(Matrix<const float> x, Matrix<float> y) {
    y(threadIdx.x, threadIdx.y) = x(threadIdx.y, threadIdx.x);
}
__global__ void double_all(cuda::std::span<const float> x, cuda::std::span<float> y) {
    for (int i = threadIdx.x; i < x.size(); i += blockDim.x) y[i] = 2 * x[i];
}
struct Wide { float a[5]; };
__global__ void values(float* out, const float* none, bool flag, float2 vector, Wide wide, short small) {
    float all[] = {float(none == nullptr), float(flag), vector.y, wide.a[4], float(small)};
    out[threadIdx.x] = all[threadIdx.x];
}"""
scale, mix, flip, double_all, values = (
    cupria.jit(SOURCE, name) for name in ["scale", "mix", "flip", "double_all", "values"]
)


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def scaled(x, by=3):
    return call(scale, x, like(x), by, x.size, elements=x.size)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32"])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_template_takes_its_type_from_the_arrays(wrap, dtype):
    y = wrap(lambda x: scaled(x + 1) + scaled(x, 2))(jnp.arange(4, dtype=dtype))
    assert (y.dtype, y.tolist()) == (dtype, [3, 8, 13, 18])


def test_scan_and_vmap():
    last, each = jax.lax.scan(lambda carry, x: (scaled(carry + x), carry), jnp.zeros(2), jnp.ones((3, 2)))
    assert (last.tolist(), each[:, 0].tolist()) == ([39, 39], [0, 3, 12])
    x = jnp.arange(6.0).reshape(2, 3)
    assert jax.vmap(scaled, 1, 1)(x).tolist() == (3 * x).tolist()


def test_a_span_covers_the_whole_batch_of_another_vmap_method():
    def doubled(x):
        return call(double_all, x, like(x), grid=1, block=32, vmap_method="broadcast_all")

    x = jnp.arange(6.0).reshape(2, 3)
    assert jax.vmap(doubled)(x).tolist() == (2 * x).tolist()


def test_a_gradient_passes_through_custom_vjp():
    function = jax.custom_vjp(lambda x: scaled(x))
    function.defvjp(lambda x: (scaled(x), None), lambda _, gradient: (scaled(gradient),))
    assert jax.jit(jax.grad(lambda x: function(x * x).sum()))(jnp.arange(3.0)).tolist() == [0, 6, 12]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_arrays_are_updated_in_place_and_the_callers_keep_their_values(wrap):
    def step(x):
        return call(
            mix, in_place(x), x, jax.ShapeDtypeStruct((3,), jnp.int32), x + 1, in_place(x), 3, elements=3
        )

    x = jnp.arange(3.0)
    assert [each.tolist() for each in wrap(step)(x)] == [[0, 2, 4], [0, 1, 2], [0, 3, 8]]
    assert x.tolist() == [0, 1, 2]


def test_a_donated_array_is_not_copied():
    x = jnp.ones(1024) + 0
    address = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: call(scale, jnp.arange(2.0), in_place(x), 5, 2, elements=2), donate_argnums=0)(x)
    assert (y.unsafe_buffer_pointer(), y[:3].tolist()) == (address, [0, 5, 1])


def test_an_mdspan_gets_the_extents_of_a_transposed_array():
    x = jnp.arange(6.0).reshape(3, 2)
    assert jax.jit(lambda x: call(flip, x.T, like(x), grid=1, block=(3, 2)))(x).tolist() == x.tolist()


def test_values_of_every_kind_reach_the_kernel():
    wide, out = np.arange(5, dtype=np.float32).tobytes(), jax.ShapeDtypeStruct((5,), jnp.float32)
    got = call(values, out, None, True, (1, 2.5), wide, np.int16(-3), config=LaunchConfig(grid=1, block=5))
    assert got.tolist() == [1, 1, 2.5, 4, -3]


def test_numpy_arrays_and_64_bit_types_are_narrowed_as_jax_does():
    y = scaled(np.arange(3.0))
    assert (y.dtype, y.tolist()) == ("float32", [0, 3, 6])


def test_an_empty_array_launches_nothing():
    assert scaled(jnp.zeros((0, 3))).shape == (0, 3)


MISTAKES = {
    r"argument 2 of kernel scale<float>: .* of int32": lambda x: (x, like(x.astype(int)), 1, 2),
    "argument 3 .* expected float, got an array": lambda x: (x, like(x), x[0], 2),
    "takes 4 arguments, but got 3": lambda x: (x, like(x), 1),
    "has no output": lambda x: (x, x, 1, 2),
    "argument 2 .* read-only": lambda x: (like(x), x, 1, 2),
    "another library's array": lambda x: (cupria.zeros(2, "float32"), like(x), 1, 2),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_an_error_when_the_call_is_traced(cause):
    with pytest.raises(TypeError, match=cause):
        jax.eval_shape(lambda x: call(scale, *MISTAKES[cause](x), elements=2), jnp.ones(2))


def test_a_launch_that_the_device_refuses_is_an_error():
    x = jnp.ones(2)
    with pytest.raises(Exception, match="2048"):
        call(scale, x, like(x), 1, 2, grid=1, block=2048).block_until_ready()


@pytest.mark.cpu_device
def test_a_fault_names_the_kernel():
    x = jnp.ones(2)
    with pytest.raises(Exception, match=r"(?s)ILLEGAL_ADDRESS.*scale"):
        call(scale, x, like(x), 1, 3, elements=3).block_until_ready()
    testing.clear_fault()


def test_a_tracer_given_to_a_kernel_points_to_the_call():
    with pytest.raises(TypeError, match=r"argument 1 of kernel scale<T>: .*cupria\.jax\.call"):
        jax.jit(lambda x: scale(x, x, 1, 2, elements=2))(jnp.ones(2))


@pytest.mark.cpu_device
def test_an_output_differs_between_shards_where_an_input_does():
    script = """import jax, jax.numpy as jnp, cupria.jax
twice = cupria.jit("__global__ void twice(const float* x, float* y) { *y = 2 * *x; }")
f = jax.custom_vjp(lambda x: cupria.jax.call(twice, x, jax.ShapeDtypeStruct((1,), x.dtype), grid=1, block=1))
f.defvjp(lambda x: (f(x), None), lambda _, gradient: (f(gradient),))
mesh, split = jax.sharding.Mesh(jax.devices(), "i"), jax.P("i")
def sharded(out): return jax.shard_map(f, mesh=mesh, in_specs=split, out_specs=out)
print(jax.grad(lambda x: (sharded(split)(x) ** 2).sum())(jnp.array([1.0, 2.0])))
try: sharded(jax.P())(jnp.ones(2))
except ValueError: print("refused")"""
    assert output_of(script, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu") == "[ 8. 16.]\nrefused"


def test_a_program_is_the_same_in_each_process():
    script = """import jax, cupria.jax
one = cupria.jit("__global__ void one(float* x) { *x = 1; }")
out = jax.ShapeDtypeStruct((1,), "float32")
print(jax.jit(lambda: cupria.jax.call(one, out, elements=1)).lower().as_text())"""
    first = output_of(script)
    assert "cupria_launch" in first and first == output_of(script)


@pytest.mark.gpu
def test_a_command_buffer_replays_the_kernel():
    options = {"xla_gpu_graph_min_graph_size": 1, "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL"}
    step = jax.jit(lambda x: scaled(scaled(x + 1) + 1), compiler_options=options)
    assert [step(jnp.full(2, float(value)))[0] for value in range(4)] == [12, 21, 30, 39]
