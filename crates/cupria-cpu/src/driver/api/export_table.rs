//! NVIDIA's own libraries ask the driver for private tables, which this one does not have. The request shows that
//! NVIDIA's runtime is in use, so this is where the user is told.

use std::ffi::c_void;
use std::path::Path;

use cupria_sys::driver::CUuuid;

use crate::driver::call::{In, Out, entry_points, fail};
use crate::driver::system;
use crate::driver::work::reports;

/// How the first id that the runtime asks for begins. The compilers ask for others, and do without them.
const RUNTIMES: [u8; 4] = [0x6b, 0xd5, 0xfb, 0x6c];

entry_points! {
    Early fn cuGetExportTable(table: Out<*const c_void>, id: In<CUuuid>) {
        table.set_if_wanted(std::ptr::null());
        let is_runtime = id.get()?.bytes.map(|byte| byte.to_ne_bytes()[0]).starts_with(&RUNTIMES);
        let caller = is_runtime.then(system::calling_file).flatten();
        let is_named = |file: &Path, start| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start));
        match &caller {
            // CMake runs this probe while it configures, and PyTorch's autograd looks for GPUs. Both do without.
            Some(file) if is_named(file, "CMakeDetermineCompilerABI") => {}
            Some(file) if is_named(file, "libcudart") && system::is_loaded(c"libc10_cuda.so") => {}
            Some(file) if caller == std::env::current_exe().ok() => reports::record_or_say(&format!(
                "{} links NVIDIA's CUDA runtime statically, and that runs only on NVIDIA's driver. Build it again with \
                 `nvcc -cudart shared`, or in CMake with -DCMAKE_CUDA_RUNTIME_LIBRARY=Shared",
                file.display()
            )),
            // A library may only be looking for a GPU, and the program may do without it.
            Some(file) => reports::say_once(&format!(
                "{} will see no device: it is NVIDIA's CUDA runtime or links that statically, and that runs only on \
                 NVIDIA's driver. If the library is yours, build it with `nvcc -cudart shared`",
                file.display()
            )),
            None => {}
        }
        Err(fail!(CUDA_ERROR_NO_DEVICE, "the CPU device has none of NVIDIA's private tables"))
    }
}
