//! The linker. It takes PTX, and its "cubin" is the inputs' text, which only this driver loads.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use cupria_ptx::{JOINED_MARK, Module};
use cupria_sys::driver::{CUjit_option, CUjitInputType, CUlinkState};
use parking_lot::Mutex;

use crate::driver::call::{Failure, In, Out, Result, array, ensure, entry_points};
use crate::driver::code::image;
use crate::driver::device::context::Context;
use crate::driver::handles::{self, Object};

/// A caller's buffer for a log. The address is 0 if there is none.
#[derive(Default)]
struct Log {
    address: usize,
    size: usize,
    text: String,
}

impl Log {
    fn write(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
        if self.address != 0 && self.size != 0 {
            let bytes = [&self.text.as_bytes()[..self.text.len().min(self.size - 1)], &[0]].concat();
            // SAFETY: the caller of `cuLinkCreate` keeps `size` bytes there for as long as the link lives.
            unsafe { (self.address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }
}

#[derive(Default)]
struct State {
    modules: Vec<Module>,
    text: Vec<u8>,
    is_complete: bool,
    is_verbose: bool,
    info: Log,
    errors: Log,
}

struct Link(Mutex<State>);

impl Object for Link {
    const NAME: &'static str = "link";
    const COUNTED_AS: Option<&'static str> = Some("links");
}

/// Takes one step of a link that is not complete, and logs its failure.
fn step(handle: CUlinkState, work: impl FnOnce(&mut State) -> Result) -> Result {
    let link = handles::get::<Link>(handle.0)?;
    let state = &mut *link.0.lock();
    ensure!(!state.is_complete, CUDA_ERROR_INVALID_HANDLE, "the link is complete");
    work(state).map_err(|Failure { status, detail }| {
        state.errors.write(&detail);
        Failure { status, detail: "the link failed".to_owned() }
    })
}

fn add(state: &mut State, kind: CUjitInputType, code: &[u8], name: &str) -> Result {
    ensure!(
        kind.0 < CUjitInputType::CU_JIT_NUM_INPUT_TYPES.0,
        CUDA_ERROR_INVALID_VALUE,
        "{kind:?} is no kind of input"
    );
    let text = &*image::ptx_of(code)?;
    let named = |failure: Failure| Failure { detail: format!("{name}: {}", failure.detail), ..failure };
    state.modules.extend(image::parse(text).map_err(named)?);
    state.text.extend([text, b"\n"].concat());
    if state.is_verbose {
        state.info.write(&format!("added {name}"));
    }
    Ok(())
}

entry_points! {
    Work fn cuLinkCreate(count: u32, options: *mut CUjit_option, values: *mut *mut c_void, link: Out<CUlinkState>) {
        let context = Context::usable()?;
        // SAFETY: the caller gives `count` of each.
        let (options, values) = unsafe { (array(options, count as usize)?, array(values, count as usize)?) };
        let mut state = State { text: JOINED_MARK.into(), ..State::default() };
        for (&option, &value) in options.iter().zip(values) {
            let number = value as u32 as usize;
            match option {
                CUjit_option::CU_JIT_INFO_LOG_BUFFER => state.info.address = value as usize,
                CUjit_option::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES => state.info.size = number,
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER => state.errors.address = value as usize,
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES => state.errors.size = number,
                CUjit_option::CU_JIT_LOG_VERBOSE => state.is_verbose = number != 0,
                _ => ensure!(option.0 < CUjit_option::CU_JIT_NUM_OPTIONS.0, CUDA_ERROR_INVALID_VALUE, "{option:?} is no option"),
            }
        }
        link.make(|| Ok(CUlinkState(handles::insert(Arc::new(Link(Mutex::new(state))), context.primary_or_self().handle))))
    }

    Work fn cuLinkAddData(
        link: CUlinkState,
        kind: CUjitInputType,
        data: *mut c_void,
        size: usize,
        name: In<c_char>,
        _count: u32,
        _options: *mut CUjit_option,
        _values: *mut *mut c_void,
    ) {
        // SAFETY: the caller gives `size` bytes.
        let code = unsafe { array(data.cast::<u8>(), size) }?;
        step(link, |state| add(state, kind, code, &name.text().unwrap_or_else(|_| "an input".to_owned())))
    }

    Work fn cuLinkAddFile(
        link: CUlinkState,
        kind: CUjitInputType,
        path: In<c_char>,
        _count: u32,
        _options: *mut CUjit_option,
        _values: *mut *mut c_void,
    ) {
        let code = path.read_file()?;
        let path = path.text()?;
        step(link, |state| add(state, kind, &code, &path))
    }

    Work fn cuLinkComplete(link: CUlinkState, image: Out<*mut c_void>, size: Out<usize>) {
        step(link, |state| {
            image.make(|| {
                image::link(state.modules.clone())?;
                state.is_complete = true;
                state.text.push(0);
                size.set_if_wanted(state.text.len());
                Ok(state.text.as_mut_ptr().cast())
            })
        })
    }

    Undo fn cuLinkDestroy(link: CUlinkState) {
        handles::remove::<Link>(link.0).map(drop)
    }
}
