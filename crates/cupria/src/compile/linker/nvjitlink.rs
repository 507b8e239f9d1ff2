//! A safe owner of nvJitLink's handle.

use std::ffi::CString;

use cupria_sys::nvjitlink::{self as sys, nvJitLinkHandle, nvJitLinkInputType, nvJitLinkResult};

use super::{inputs, with_log};
use crate::{CodeKind, Error, ObjectCode, Result};

type Status = std::result::Result<(), sys::Error>;

pub(super) fn version() -> Result<(u32, u32)> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both pointers are to live integers.
    unsafe { sys::nvJitLinkVersion(&raw mut major, &raw mut minor)? };
    Ok((major, minor))
}

#[derive(Debug)]
pub(super) struct JitLink {
    handle: nvJitLinkHandle,
    /// The names and bytes that nvJitLink was given, which it does not promise to copy.
    lent: Vec<(CString, Vec<u8>)>,
    /// A link can be completed only once.
    completion: Option<Result<()>>,
}

impl JitLink {
    /// The inputs must have passed [`inputs::checked`].
    pub fn new(inputs: &[ObjectCode], flags: &[CString]) -> Result<Self> {
        let mut link = Self { handle: nvJitLinkHandle::default(), lent: Vec::new(), completion: None };
        let mut pointers: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let count = u32::try_from(pointers.len()).unwrap_or(u32::MAX);
        // SAFETY: `pointers` holds `count` strings that end in a NUL. A failed call may still give a handle.
        unsafe { sys::nvJitLinkCreate(&raw mut link.handle, count, pointers.as_mut_ptr()) }
            .map_err(|error| link.explain_flags(error, flags))?;
        for (index, input) in inputs.iter().enumerate() {
            link.add(inputs::c_label(index, input), input)?;
        }
        Ok(link)
    }

    pub fn handle(&self) -> nvJitLinkHandle {
        self.handle
    }

    fn add(&mut self, name: CString, input: &ObjectCode) -> Result<()> {
        let kind = match input.kind() {
            CodeKind::Cubin => nvJitLinkInputType::NVJITLINK_INPUT_CUBIN,
            CodeKind::Ptx => nvJitLinkInputType::NVJITLINK_INPUT_PTX,
            CodeKind::LtoIr => nvJitLinkInputType::NVJITLINK_INPUT_LTOIR,
            CodeKind::Fatbin => nvJitLinkInputType::NVJITLINK_INPUT_FATBIN,
            CodeKind::Object => nvJitLinkInputType::NVJITLINK_INPUT_OBJECT,
            CodeKind::Library => nvJitLinkInputType::NVJITLINK_INPUT_LIBRARY,
        };
        let code = input.image()?;
        // Text is read up to a NUL, whatever the size says.
        let terminated = [code, &[0]].concat();
        // SAFETY: the handle is live, the code's bounds are checked, and both buffers outlive the handle.
        let outcome = unsafe {
            sys::nvJitLinkAddData(self.handle, kind, terminated.as_ptr().cast(), code.len(), name.as_ptr())
        };
        let outcome =
            outcome.map_err(|error| self.explain(Error::from(error).explained(name.to_string_lossy())));
        self.lent.push((name, terminated));
        outcome
    }

    /// Completes the link, if that is still to do, and fetches one of its results.
    pub fn output(&mut self, kind: CodeKind) -> Result<Vec<u8>> {
        let completion = self.completion.take().unwrap_or_else(|| {
            // SAFETY: the handle is live, and has not been completed.
            unsafe { sys::nvJitLinkComplete(self.handle) }.map_err(|error| self.explain(error.into()))
        });
        self.completion.insert(completion).clone()?;
        let code = match kind {
            CodeKind::Ptx => self
                .fetch(sys::nvJitLinkGetLinkedPtxSize, sys::nvJitLinkGetLinkedPtx)
                .map(|ptx| text(&ptx).into()),
            CodeKind::LtoIr => self.fetch(sys::nvJitLinkGetLinkedLTOIRSize, sys::nvJitLinkGetLinkedLTOIR),
            _ => self.fetch(sys::nvJitLinkGetLinkedCubinSize, sys::nvJitLinkGetLinkedCubin),
        };
        code.map_err(|error| self.explain(error))
    }

    pub fn error_log(&self) -> Result<String> {
        self.fetch(sys::nvJitLinkGetErrorLogSize, sys::nvJitLinkGetErrorLog).map(|log| text(&log))
    }

    pub fn info_log(&self) -> Result<String> {
        self.fetch(sys::nvJitLinkGetInfoLogSize, sys::nvJitLinkGetInfoLog).map(|log| text(&log))
    }

    fn fetch<T>(
        &self,
        measure: unsafe fn(nvJitLinkHandle, *mut usize) -> Status,
        fetch: unsafe fn(nvJitLinkHandle, *mut T) -> Status,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the handle is live, and `size` is a live integer.
        unsafe { measure(self.handle, &raw mut size)? };
        // The spare byte is for a release that does not count the NUL of a text.
        let mut bytes = vec![0u8; size + 1];
        if size > 0 {
            // SAFETY: the buffer has the size that the matching call just gave.
            unsafe { fetch(self.handle, bytes.as_mut_ptr().cast())? };
        }
        bytes.truncate(size);
        Ok(bytes)
    }

    fn explain(&self, error: Error) -> Error {
        if self.handle.is_null() { error } else { with_log(error, &self.error_log().unwrap_or_default()) }
    }

    fn explain_flags(&self, error: sys::Error, flags: &[CString]) -> Error {
        let (Some(status), Ok((major, minor))) = (error.status(), version()) else { return error.into() };
        let flags: Vec<_> = flags.iter().map(|flag| flag.to_string_lossy()).collect();
        let advice = match status {
            nvJitLinkResult::NVJITLINK_ERROR_INCOMPATIBLE_OPTIONS => {
                " (the option ptx needs link_time_optimization, and a compute_ arch needs ptx)"
            }
            _ => "",
        };
        let explanation = format!("nvJitLink {major}.{minor} refuses {}{advice}", flags.join(" "));
        self.explain(Error::from(error).explained(explanation))
    }
}

impl Drop for JitLink {
    fn drop(&mut self) {
        if self.handle.is_null() {
            return;
        }
        // SAFETY: the handle is live, and is not used again.
        if let Err(error) = unsafe { sys::nvJitLinkDestroy(&raw mut self.handle) } {
            crate::warn(&format!("could not destroy a linker: {error}"));
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "")
}
