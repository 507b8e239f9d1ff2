//! Streams and events.

use std::ffi::c_void;

use cupria_sys::driver::{CUhostFn, CUstream};

use super::call::{forwarded, functions};
use crate::driver::api;
use crate::driver::call::{checked, ensure};

forwarded! {
    Context cudaStreamCreate(stream) => stream::cuStreamCreate(stream, 0u32);
    Context cudaStreamCreateWithFlags(stream, flags) => stream::cuStreamCreate(stream, flags);
    Context cudaStreamCreateWithPriority(stream, flags, priority) => stream::cuStreamCreateWithPriority(stream, flags, priority);
    Release cudaStreamDestroy(stream) => stream::cuStreamDestroy(stream);
    Context cudaStreamGetPriority(stream, priority) => stream::cuStreamGetPriority(stream, priority);
    Context cudaStreamGetFlags(stream, flags) => stream::cuStreamGetFlags(stream, flags);
    Context cudaStreamGetId(stream, id) => stream::cuStreamGetId(stream, id);
    Context cudaStreamGetDevice(stream, device) => stream::cuStreamGetDevice(stream, device);
    Context cudaStreamCopyAttributes(to, from) => stream::cuStreamCopyAttributes(to, from);
    Context cudaStreamGetAttribute(stream, id, value) => stream::cuStreamGetAttribute(stream, id, value);
    Context cudaStreamSetAttribute(stream, id, value) => stream::cuStreamSetAttribute(stream, id, value);
    Context cudaStreamSynchronize(stream) => stream::cuStreamSynchronize(stream);
    Context cudaStreamQuery(stream) => stream::cuStreamQuery(stream);
    Context cudaStreamWaitEvent(stream, event, flags) => event::cuStreamWaitEvent(stream, event, flags);
    Context cudaStreamAttachMemAsync(stream, address, size, flags) => stream::cuStreamAttachMemAsync(stream, address, size, flags);
    Context cudaStreamAddCallback(stream, callback, data, flags) => stream::cuStreamAddCallback(stream, callback, data, flags);
    Context cudaLaunchHostFunc(stream, function, data) => stream::cuLaunchHostFunc(stream, function, data);

    Context cudaEventCreate(event) => event::cuEventCreate(event, 0u32);
    Context cudaEventCreateWithFlags(event, flags) => event::cuEventCreate(event, flags);
    Release cudaEventDestroy(event) => event::cuEventDestroy(event);
    Context cudaEventRecord(event, stream) => event::cuEventRecord(event, stream);
    Context cudaEventRecordWithFlags(event, stream, flags) => event::cuEventRecordWithFlags(event, stream, flags);
    Context cudaEventQuery(event) => event::cuEventQuery(event);
    Context cudaEventSynchronize(event) => event::cuEventSynchronize(event);
    Context cudaEventElapsedTime(time, start, end) => event::cuEventElapsedTime(time, start, end);
    Context cudaIpcGetEventHandle(handle, event) => event::cuIpcGetEventHandle(handle, event);
    Context cudaIpcOpenEventHandle(event, handle) => event::cuIpcOpenEventHandle(event, handle);
}

functions! {
    FUNCTIONS: declared;

    // The mode says whether the driver's thread blocks or spins until the function's turn, which no program can see.
    Context fn cudaLaunchHostFunc_v2(stream: CUstream, function: CUhostFn, data: *mut c_void, mode: u32) {
        ensure!(mode <= 1, CUDA_ERROR_INVALID_VALUE, "{mode} is not a way to wait");
        // SAFETY: both functions require the same of these arguments.
        checked(unsafe { api::stream::cuLaunchHostFunc(stream, function, data) })
    }
}
