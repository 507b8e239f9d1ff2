// launchers.py appends a function for each kernel.

#include <cuda.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>

using Tensor = tvm::ffi::TensorView;

static void *value_of(Tensor tensor) { return tensor.data_ptr(); }
template <class Number> static Number value_of(Number number) { return number; }

template <class... Arguments> static void send(long long function, int64_t grid, int64_t block, Arguments... arguments) {
    [&](auto... values) {
        void *pointers[] = {&values...};
        auto stream = static_cast<CUstream>(TVMFFIEnvGetStream(kDLCUDA, 0));
        CUresult status = cuLaunchKernel(reinterpret_cast<CUfunction>(function), grid, 1, 1, block, 1, 1, 0, stream, pointers, nullptr);
        if (status) TVM_FFI_THROW(RuntimeError) << "cuLaunchKernel returned " << status;
    }(value_of(arguments)...);
}
