"""A kernel that writes one element too many. A GPU lets that pass; with CUPRIA_DEVICE=cpu it is an error."""

from cupria.core import Device, LaunchConfig, Program, ProgramOptions, launch

SOURCE = """extern "C" __global__ void clear(float *data, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) data[i] = 0;
}"""

stream = Device().create_stream()
code = Program(SOURCE, "c++", ProgramOptions(name="clear.cu", lineinfo=True)).compile("cubin")
data = Device().allocate(4 * 1000, stream=stream)
launch(stream, LaunchConfig(grid=4, block=256), code.get_kernel("clear"), data, 1000)
stream.sync()
