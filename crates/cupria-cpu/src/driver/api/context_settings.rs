//! A context's flags, limits and cache configuration.

use cupria_sys::driver::{CUfunc_cache, CUlimit};

use crate::driver::call::{Out, ensure, entry_points};
use crate::driver::device::context::Context;
use crate::driver::device::preferences::{cache_split, context_flags};

const MAX_HEAP_BYTES: usize = 1 << 30;

entry_points! {
    Work fn cuCtxGetFlags(flags: Out<u32>) {
        flags.set(Context::current()?.preferences.lock().flags)
    }

    Work fn cuCtxSetFlags(flags: u32) {
        Context::current()?.preferences.lock().flags = context_flags(flags)?;
        Ok(())
    }

    Work fn cuCtxGetCacheConfig(split: Out<CUfunc_cache>) {
        split.set(Context::current()?.preferences.lock().cache)
    }

    Work fn cuCtxSetCacheConfig(split: CUfunc_cache) {
        Context::current()?.preferences.lock().cache = cache_split(split)?;
        Ok(())
    }

    Work fn cuCtxGetLimit(value: Out<usize>, limit: CUlimit) {
        let context = Context::current()?;
        match limit {
            CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE => value.set(context.heap.size()),
            _ => value.set(*context.preferences.lock().limit(limit)?.0),
        }
    }

    Work fn cuCtxSetLimit(limit: CUlimit, value: usize) {
        let context = Context::usable()?;
        if limit == CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE {
            ensure!(value <= MAX_HEAP_BYTES, CUDA_ERROR_OUT_OF_MEMORY, "the CPU device's heap has at most {MAX_HEAP_BYTES} bytes");
            context.wait_until_idle()?;
            ensure!(context.heap.resize(value), CUDA_ERROR_INVALID_VALUE, "a kernel has used the heap already");
            return Ok(());
        }
        let mut preferences = context.preferences.lock();
        let (kept, most) = preferences.limit(limit)?;
        let is_clamped = limit == CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE;
        ensure!(value <= most || is_clamped, CUDA_ERROR_INVALID_VALUE, "{limit:?} is at most {most}");
        *kept = value.min(most);
        Ok(())
    }
}
