"""Short forms for programs that call `cupria.bindings.driver`."""

from cupria.bindings import driver as cu

HOST, DEVICE = cu.CUmemorytype.CU_MEMORYTYPE_HOST, cu.CUmemorytype.CU_MEMORYTYPE_DEVICE


def ok(result):
    status, *values = result
    assert status == cu.CUresult.CUDA_SUCCESS, cu.cuGetErrorString(status)
    return values[0] if len(values) == 1 else values


def error(result):
    return result[0].name.removeprefix("CUDA_ERROR_")


def struct(kind, **fields):
    made = kind()
    for name, value in fields.items():
        setattr(made, name, value)
    return made
