//! Turns what a caller loads into a program.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{CStr, c_void};

use cupria_ptx::cubin::{self, Resources};
use cupria_ptx::{Module, fatbin};

use super::remembered;
use crate::driver::call::{self, Result, ensure, fail};
use crate::driver::device::settings;
use crate::interpreter::Program;

const ARCHIVE: &[u8] = b"!<arch>\n";

type SizeFromHeader = fn(&[u8]) -> Option<usize>;

pub struct Code {
    pub program: Program,
    /// What the kernels take on a GPU, if machine code came with the PTX.
    pub resources: HashMap<String, Resources>,
}

/// What nvcc puts in a program for each fatbin.
#[repr(C)]
struct Wrapper {
    magic: [u8; 4],
    version: i32,
    fatbin: *const c_void,
    /// In version 2, the fatbins that were linked to make that one, and then a null.
    parts: *const *const c_void,
}

const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();

/// # Safety
/// `image` must be null, a binary, a wrapper from nvcc or terminated text.
pub unsafe fn load(image: *const c_void) -> Result<Code> {
    // SAFETY: the contract covers each form. A wrapper has a NUL in its version, and points to whole fatbins.
    unsafe {
        let bytes = bytes_of(image)?;
        if !bytes.starts_with(&WRAPPER_MAGIC) {
            return from_bytes(bytes);
        }
        let wrapper = image.cast::<Wrapper>().read_unaligned();
        let whole = bytes_of(wrapper.fatbin)?;
        if wrapper.version != 2 || wrapper.parts.is_null() {
            return from_bytes(whole);
        }
        // The link keeps only machine code, so the parts' PTX is linked again.
        let mut modules = Vec::new();
        let architecture = architecture()?;
        for part in (0..).map(|index| wrapper.parts.add(index).read()).take_while(|part| !part.is_null()) {
            modules.extend(
                fatbin::ptx_for(bytes_of(part)?, architecture)
                    .map(|ptx| parse(ptx.as_bytes()))
                    .transpose()?,
            );
        }
        if modules.is_empty() {
            from_bytes(whole)
        } else {
            code(modules.concat(), &machine_code(whole)?.unwrap_or_default())
        }
    }
}

/// # Safety
/// `image` must be null, a binary or terminated text, which lasts for `'a`.
unsafe fn bytes_of<'a>(image: *const c_void) -> Result<&'a [u8]> {
    ensure!(!image.is_null(), CUDA_ERROR_INVALID_VALUE, "the image is null");
    // SAFETY: the contract gives a binary or terminated text. A binary's header has a NUL, and gives its size.
    unsafe {
        let mut bytes = CStr::from_ptr(image.cast()).to_bytes();
        let formats: [(_, _, SizeFromHeader); 2] = [
            (fatbin::MAGIC, fatbin::COMMON_HEADER_SIZE, fatbin::size),
            (cubin::MAGIC, cubin::HEADER_SIZE, cubin::size),
        ];
        if let Some((_, header_size, size_from)) =
            formats.into_iter().find(|(magic, ..)| bytes.starts_with(magic))
        {
            let size = size_from(call::array(image.cast(), header_size)?)
                .filter(|&size| isize::try_from(size).is_ok());
            bytes = call::array(image.cast(), size.unwrap_or(header_size))?;
        }
        Ok(bytes)
    }
}

fn architecture() -> Result<usize> {
    Ok(10 * settings::get()?.capability as usize)
}

/// The image itself, or the cubin of a fatbin that is nearest to the device's architecture.
fn machine_code(bytes: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
    let Some(entries) = fatbin::entries(bytes) else {
        return Ok(bytes.starts_with(&cubin::MAGIC).then_some(bytes.into()));
    };
    let own = architecture()?;
    let cubins = entries.filter_map(|entry| Some((entry.machine_architecture()?.abs_diff(own), entry)));
    Ok(cubins.min_by_key(|(distance, _)| *distance).and_then(|(_, entry)| entry.module()))
}

pub fn from_bytes(bytes: &[u8]) -> Result<Code> {
    let cubin = machine_code(bytes)?.unwrap_or_default();
    code(parse(&ptx_of(bytes)?)?, &cubin)
}

/// The PTX that is in an image or is known for it. If there is none, that is the image itself.
pub fn ptx_of(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let cubin = machine_code(bytes)?.unwrap_or_default();
    let inside = fatbin::ptx_for(bytes, architecture()?).or_else(|| cubin::embedded_ptx(&cubin));
    let found = inside.map(String::into_bytes).or_else(|| remembered::ptx_of(&cubin).map(|ptx| ptx.to_vec()));
    Ok(found
        .map_or_else(|| CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes).into(), Cow::Owned))
}

fn code(mut modules: Vec<Module>, cubin: &[u8]) -> Result<Code> {
    let is_whole = modules.len() == 1 && !lacks_device_runtime(&modules);
    let module = if is_whole { modules.remove(0) } else { link(modules)? };
    let program = Program::new(module).map_err(|error| fail!(CUDA_ERROR_INVALID_PTX, "{error}"))?;
    Ok(Code { program, resources: cubin::resources(cubin) })
}

/// The modules of a text: one, or those of linked code one after the other.
pub fn parse(bytes: &[u8]) -> Result<Vec<Module>> {
    ensure!(
        ![&cubin::MAGIC, &fatbin::MAGIC, ARCHIVE].iter().any(|magic| bytes.starts_with(magic)),
        CUDA_ERROR_NO_BINARY_FOR_GPU,
        "the CPU device runs PTX, and this machine code came with none; use the object code that Program.compile \
         returned, load PTX, or build with -lineinfo, which embeds it"
    );
    let text = String::from_utf8_lossy(bytes);
    ensure!(text.contains(".version"), CUDA_ERROR_INVALID_IMAGE, "this is neither PTX nor a cubin");
    let modules = cupria_ptx::split_modules(&text).into_iter().map(cupria_ptx::parse);
    modules.collect::<Result<_, _>>().map_err(|error| fail!(CUDA_ERROR_INVALID_PTX, "{error}"))
}

fn lacks_device_runtime(modules: &[Module]) -> bool {
    let functions = modules.iter().flat_map(|module| &module.functions);
    let mut named = functions.filter(|function| function.name == "cudaCGGetIntrinsicHandle").peekable();
    named.peek().is_some() && named.all(|function| function.instructions.is_empty())
}

pub fn link(mut modules: Vec<Module>) -> Result<Module> {
    if lacks_device_runtime(&modules) {
        modules.extend(parse(include_bytes!("device_runtime.ptx"))?);
    }
    cupria_ptx::link(modules).map_err(|error| {
        fail!(CUDA_ERROR_INVALID_PTX, "{error} (the CPU device links only the inputs that came with PTX)")
    })
}
