//! Calls into the real NVRTC.

use std::ffi::CStr;
use std::ptr::null;

use cupria_sys::nvrtc::*;

fn compile(source: &CStr) -> Result<String, Error> {
    let mut program = nvrtcProgram::default();
    let mut size = 0;
    // SAFETY: the strings end in NUL, the buffer has the size that NVRTC reports, and the program lives to the end.
    unsafe {
        nvrtcCreateProgram(&mut program, source.as_ptr(), c"test.cu".as_ptr(), 0, null(), null())?;
        let ptx = nvrtcCompileProgram(program, 0, null()).and_then(|()| {
            nvrtcGetPTXSize(program, &mut size)?;
            let mut ptx = vec![0; size];
            nvrtcGetPTX(program, ptx.as_mut_ptr().cast())?;
            Ok(String::from_utf8_lossy(&ptx).into_owned())
        });
        nvrtcDestroyProgram(&mut program).and(ptx)
    }
}

#[test]
fn compiles_and_reports_errors() {
    if let Err(error) = entry::nvrtcVersion.get() {
        assert_eq!(error.kind(), ErrorKind::NoLibrary);
        return eprintln!("skipped: NVRTC is not installed");
    }
    assert!(compile(c"extern \"C\" __global__ void empty() {}").unwrap().contains(".entry empty"));

    let error = compile(c"not C++").unwrap_err();
    assert_eq!(error.to_string(), "NVRTC_ERROR_COMPILATION from nvrtcCompileProgram");
    // SAFETY: NVRTC returns a static C string.
    let text = unsafe { CStr::from_ptr(nvrtcGetErrorString(error.status().unwrap()).unwrap()) };
    assert_eq!(text, c"NVRTC_ERROR_COMPILATION");
}
