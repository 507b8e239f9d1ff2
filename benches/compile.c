// The C contender of compiling.py.

#include <nvrtc.h>
#include <stdlib.h>

int compile(const char *source, const char *arch) {
    nvrtcProgram program;
    size_t size = 0;
    int status = nvrtcCreateProgram(&program, source, NULL, 0, NULL, NULL);
    if (status) return status;
    status = nvrtcCompileProgram(program, 1, &arch);
    if (!status) status = nvrtcGetCUBINSize(program, &size);
    char *cubin = malloc(size);
    if (!status) status = nvrtcGetCUBIN(program, cubin);
    free(cubin);
    nvrtcDestroyProgram(&program);
    return status;
}
