//! A safe owner of the driver's link state.

use std::ffi::{CStr, c_void};
use std::ptr;

use cupria_sys::driver::{self, CUjit_option, CUjitInputType, CUlinkState};

use super::{LinkerBackend, inputs, with_log};
use crate::code::StoredPtx;
use crate::error::fetch;
use crate::{Backend, CodeKind, Context, ObjectCode, Result, track};

const LOG_SIZE: usize = 1 << 16;

/// What the driver keeps pointers into, and writes to during any call on the link.
#[derive(Debug, Default)]
struct LinkBuffers {
    options: Vec<CUjit_option>,
    values: Vec<usize>,
    info_log: Vec<u8>,
    error_log: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct DriverLink {
    state: CUlinkState,
    context: Context,
    lent: LinkBuffers,
    /// A link can be completed only once.
    completion: Option<Result<Vec<u8>>>,
}

impl DriverLink {
    /// The inputs must have passed [`inputs::check`].
    pub fn new(
        context: &Context,
        inputs: &[ObjectCode],
        mut options: Vec<(CUjit_option, usize)>,
    ) -> Result<Self> {
        let mut info_log = vec![0u8; LOG_SIZE];
        let mut error_log = vec![0u8; LOG_SIZE];
        options.extend([
            (CUjit_option::CU_JIT_INFO_LOG_BUFFER, info_log.as_mut_ptr() as usize),
            (CUjit_option::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, LOG_SIZE - 1),
            (CUjit_option::CU_JIT_ERROR_LOG_BUFFER, error_log.as_mut_ptr() as usize),
            (CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, LOG_SIZE - 1),
        ]);
        let (options, values) = options.into_iter().unzip();
        let mut lent = LinkBuffers { options, values, info_log, error_log };

        let _scope = context.enter()?;
        let count = lent.options.len() as u32;
        let options = lent.options.as_mut_ptr();
        let values = lent.values.as_mut_ptr();
        // SAFETY: both arrays have `count` elements, and they and the logs outlive the state.
        let state = fetch(|state| unsafe { driver::cuLinkCreate(count, options, values.cast(), state) })?;
        let mut link = Self { state, context: context.clone(), lent, completion: None };
        for (index, input) in inputs.iter().enumerate() {
            link.add(&inputs::c_label(index, input), input)?;
        }
        Ok(link)
    }

    pub fn handle(&self) -> CUlinkState {
        self.state
    }

    fn add(&mut self, name: &CStr, input: &ObjectCode) -> Result<()> {
        let stand_in = match crate::backend()? {
            Backend::Cpu => StoredPtx::of(input)?.into_runnable(),
            _ => None,
        };
        let kind = match input.kind() {
            _ if stand_in.is_some() => CUjitInputType::CU_JIT_INPUT_PTX,
            CodeKind::Ptx => CUjitInputType::CU_JIT_INPUT_PTX,
            CodeKind::Cubin => CUjitInputType::CU_JIT_INPUT_CUBIN,
            CodeKind::Fatbin => CUjitInputType::CU_JIT_INPUT_FATBINARY,
            CodeKind::Object => CUjitInputType::CU_JIT_INPUT_OBJECT,
            CodeKind::Library => CUjitInputType::CU_JIT_INPUT_LIBRARY,
            CodeKind::LtoIr => return Err(LinkerBackend::needs_nvjitlink("LTO IR")),
        };
        let code = stand_in.as_ref().map_or(input.image()?, String::as_bytes);
        let mut terminated = [code, &[0]].concat();
        let size = if kind == CUjitInputType::CU_JIT_INPUT_PTX { terminated.len() } else { code.len() };
        let data = terminated.as_mut_ptr().cast();
        let name = name.as_ptr();
        // SAFETY: the state is live, the code's bounds are checked, and the driver keeps no pointer to it.
        unsafe {
            driver::cuLinkAddData(self.state, kind, data, size, name, 0, ptr::null_mut(), ptr::null_mut())
        }
        .map_err(|error| with_log(error, &self.error_log()))
    }

    /// Completes the link, if that is still to do.
    pub fn cubin(&mut self) -> Result<Vec<u8>> {
        if let Some(completion) = &self.completion {
            return completion.clone();
        }
        let _scope = self.context.enter()?;
        let mut start = ptr::null_mut::<c_void>();
        let mut size = 0;
        // SAFETY: the state is live and not yet completed. It owns the `size` bytes at `start`.
        let completion = unsafe {
            driver::cuLinkComplete(self.state, &raw mut start, &raw mut size)
                .map(|()| std::slice::from_raw_parts(start.cast::<u8>(), size).to_vec())
        };
        let completion = completion.map_err(|error| with_log(error, &self.error_log()));
        self.completion.insert(completion).clone()
    }

    pub fn error_log(&self) -> String {
        crate::text::from_c(&self.lent.error_log)
    }

    pub fn info_log(&self) -> String {
        crate::text::from_c(&self.lent.info_log)
    }
}

impl Drop for DriverLink {
    fn drop(&mut self) {
        let state = self.state;
        let context = self.context.clone();
        let lent = std::mem::take(&mut self.lent);
        track::release("a linker", move || {
            let _kept_until_destroyed = &lent;
            // SAFETY: the state is live, and is not used again.
            context.releasing(|| Ok(unsafe { driver::cuLinkDestroy(state) }?))
        });
    }
}
