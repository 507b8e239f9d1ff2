//! Keeps `--restrict` to the compile that asks for it.
//!
//! NVRTC stores that option in a global of its optimiser, and never clears it. Every later kernel of the process would
//! be compiled as if its pointers could not alias. So such a compile runs alone, and a second one clears the global.

use std::ffi::CString;

use parking_lot::RwLock;

use super::nvrtc::{Unit, nvrtc_version};
use crate::Result;

static IS_CLEAR: RwLock<()> = RwLock::new(());

/// Runs `compile`, which gives NVRTC these flags.
pub(super) fn confined<T>(flags: &[CString], compile: impl FnOnce() -> T) -> T {
    if !flags.iter().any(|flag| **flag == *c"--restrict") {
        let _clear = IS_CLEAR.read();
        return compile();
    }
    let alone = IS_CLEAR.write();
    let outcome = compile();
    let cleared = clear(flags);
    drop(alone);
    if let Err(error) = cleared {
        crate::warn(&format!(
            "NVRTC may apply the option restrict to all later programs of this process: {error}"
        ));
    }
    outcome
}

fn clear(flags: &[CString]) -> Result<()> {
    // The architecture chooses among NVRTC's optimisers.
    let mut flags: Vec<_> =
        flags.iter().filter(|flag| flag.as_bytes().starts_with(b"-arch=")).cloned().collect();
    flags.extend([c"-Xnvvm=-Xopt", c"-Xnvvm=-nvptx-kernel-params-restrict=0"].map(CString::from));
    if nvrtc_version()? >= (12, 9) {
        flags.push(c"--no-cache".into());
    }
    Ok(Unit::new(c"__global__ void k() {}", c"clear.cu", &[])?.compile(&flags)?)
}
