//! A safe owner of nvJitLink's handle.

use std::ffi::CString;

use cupria_sys::nvjitlink::{self as sys, nvJitLinkHandle, nvJitLinkInputType, nvJitLinkResult};

use super::{inputs, with_log};
use crate::compile::worker::Worker;
use crate::{CodeKind, Error, ErrorKind, ObjectCode, Result};

type Status = std::result::Result<(), sys::Error>;

pub(super) fn version() -> Result<(u32, u32)> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both pointers are to live integers.
    unsafe { sys::nvJitLinkVersion(&raw mut major, &raw mut minor)? };
    Ok((major, minor))
}

/// A link, on a thread that nothing else uses.
///
/// nvJitLink keeps part of a link's state in the calling thread. It crashes if a link moves between threads,
/// and if one complains on a thread where an earlier one was optimised.
#[derive(Debug)]
pub(super) struct JitLink {
    worker: Worker<State>,
    handle: nvJitLinkHandle,
}

impl JitLink {
    /// The inputs must have passed [`inputs::check`].
    pub fn new(inputs: &[ObjectCode], flags: Vec<CString>) -> Result<Self> {
        let mut link = Self { worker: Worker::new()?, handle: nvJitLinkHandle::default() };
        let inputs = inputs.to_vec();
        link.handle = link.worker.run(move |state| state.start(&inputs, &flags)).inspect_err(|error| {
            // Refusing a cubin leaves a recursive lock held, which would stop any other thread for good.
            if error.kind() == ErrorKind::NvJitLink(nvJitLinkResult::NVJITLINK_ERROR_INVALID_INPUT) {
                link.worker.keep_thread_for_all();
            }
        })?;
        Ok(link)
    }

    pub fn handle(&self) -> nvJitLinkHandle {
        self.handle
    }

    /// Completes the link, if that is still to do, and fetches one of its results.
    pub fn output(&mut self, kind: CodeKind) -> Result<Vec<u8>> {
        self.worker.run(move |state| state.output(kind))
    }

    pub fn error_log(&self) -> Result<String> {
        self.log(State::error_log)
    }

    pub fn info_log(&self) -> Result<String> {
        self.log(State::info_log)
    }

    /// An interrupted link has no log until it is asked for its result again.
    fn log(&self, read: fn(&State) -> Result<String>) -> Result<String> {
        if self.worker.was_interrupted() {
            Ok(String::new())
        } else {
            self.worker.run(move |state| read(state))
        }
    }
}

impl Drop for JitLink {
    fn drop(&mut self) {
        let destroy = |state: &mut State| {
            if !state.handle.is_null() {
                // SAFETY: the handle is live, and this is the worker's last job.
                unsafe { sys::nvJitLinkDestroy(&raw mut state.handle)? };
            }
            Ok(())
        };
        if self.worker.was_interrupted() {
            self.worker.post(move |state| drop(destroy(state)));
        } else if !self.worker.is_inherited()
            && let Err(error) = self.worker.run(destroy)
        {
            crate::warn(&format!("could not destroy a linker: {error}"));
        }
    }
}

#[derive(Debug, Default)]
struct State {
    handle: nvJitLinkHandle,
    /// The names and bytes that nvJitLink was given, which it does not promise to copy.
    lent: Vec<(CString, Vec<u8>)>,
    /// A link can be completed only once.
    completion: Option<Result<()>>,
}

impl State {
    fn start(&mut self, inputs: &[ObjectCode], flags: &[CString]) -> Result<nvJitLinkHandle> {
        let mut pointers: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let count = u32::try_from(pointers.len()).unwrap_or(u32::MAX);
        // SAFETY: `pointers` holds `count` strings that end in a NUL. A failed call may still give a handle.
        unsafe { sys::nvJitLinkCreate(&raw mut self.handle, count, pointers.as_mut_ptr()) }
            .map_err(|error| self.explain_flags(error, flags))?;
        for (index, input) in inputs.iter().enumerate() {
            self.add(inputs::c_label(index, input), input)?;
        }
        Ok(self.handle)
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

    fn complete(&self) -> Result<()> {
        // SAFETY: the handle is live, and has not been completed.
        unsafe { sys::nvJitLinkComplete(self.handle) }.map_err(|error| self.explain(error.into()))?;
        // It reports success after some errors, such as a name that both LTO IR and a cubin define.
        if self.error_log()?.lines().any(|line| line.starts_with("error ")) {
            return Err(
                self.explain(Error::linker(nvJitLinkResult::NVJITLINK_ERROR_INTERNAL, "the link failed"))
            );
        }
        Ok(())
    }

    fn output(&mut self, kind: CodeKind) -> Result<Vec<u8>> {
        let completion = self.completion.take().unwrap_or_else(|| self.complete());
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

    fn error_log(&self) -> Result<String> {
        self.fetch(sys::nvJitLinkGetErrorLogSize, sys::nvJitLinkGetErrorLog).map(|log| text(&log))
    }

    fn info_log(&self) -> Result<String> {
        self.fetch(sys::nvJitLinkGetInfoLogSize, sys::nvJitLinkGetInfoLog).map(|log| text(&log))
    }

    fn fetch<T>(
        &self,
        measure: unsafe fn(nvJitLinkHandle, *mut usize) -> Status,
        fetch: unsafe fn(nvJitLinkHandle, *mut T) -> Status,
    ) -> Result<Vec<u8>> {
        // SAFETY: the handle is live, and callers pass a matching pair.
        unsafe { crate::compile::output::read(self.handle, measure, fetch) }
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

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "")
}
