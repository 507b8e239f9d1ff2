#include "common.cuh"

// The first threads take special values, and the others random ones between the limits.
template <class Real> __device__ Real argument(const unsigned *in, int set, Real low, Real high) {
    const float infinity = __int_as_float(0x7F800000);
    const float special[12] = {0, -0.0f, 1, -1, 0.5f, 2, 1e-40f, 1e30f, -123456.7f, infinity, -infinity,
                               __int_as_float(0x7FC00000)};
    if (thread() < 12) return special[(thread() + 5 * set) % 12];
    return low + (high - low) * (Real)((real(word_pair(in, 128 * set + thread())) + 1) / 2);
}

// Which NaN a function returns depends on the version of the library.
#define FUNCTION(name, Real, low, high, expression)                                        \
    KERNEL(name, Real) {                                                                   \
        const Real x = argument<Real>(in, 0, low, high);                                   \
        [[maybe_unused]] const Real y = argument<Real>(in, 1, low, high);                  \
        const Real result = expression;                                                    \
        out[thread()] = result == result ? result : (Real)-777;                            \
    }
#define BOTH(name, low, high, expression)                \
    FUNCTION(float_##name, float, low, high, expression) \
    FUNCTION(double_##name, double, low, high, expression)
#define UNARY(name, low, high) BOTH(name, low, high, name(x))
#define BINARY(name, low, high) BOTH(name, low, high, name(x, y))

UNARY(sin, -50, 50)
UNARY(cos, -2e5, 2e5)
UNARY(tan, -10, 10)
UNARY(asin, -1, 1)
UNARY(acos, -1, 1)
UNARY(atan, -20, 20)
BINARY(atan2, -5, 5)
UNARY(sinh, -10, 10)
UNARY(cosh, -10, 10)
UNARY(tanh, -4, 4)
UNARY(asinh, -100, 100)
UNARY(exp, -100, 90)
UNARY(exp2, -140, 130)
UNARY(expm1, -2, 2)
UNARY(log, 0, 100)
UNARY(log2, 0, 4)
UNARY(log10, 0, 1e6)
UNARY(log1p, -1, 3)
BINARY(pow, 0, 12)
UNARY(sqrt, 0, 1000)
UNARY(cbrt, -1000, 1000)
BINARY(hypot, -1000, 1000)
UNARY(erf, -3, 3)
UNARY(erfc, -2, 8)
UNARY(tgamma, 0, 20)
BOTH(fmod, -1000, 1000, fmod(x, y / 64))
BOTH(remainder, -1000, 1000, remainder(x, y / 64))
BOTH(rounding, -40, 40, round(x) + 128 * floor(y) + rint(8 * x) / 1024 + trunc(y) * ceil(x))
BOTH(ldexp, -40, 40, ldexp(x, (int)(in[thread()] % 300) - 150))
BINARY(nextafter, -1, 1)
