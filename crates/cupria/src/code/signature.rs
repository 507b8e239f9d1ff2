//! What is known of a kernel's parameters.

use cupria_ptx::{Param, ParamKind};
use cupria_sys::driver::{self, CUkernel, CUresult};

use super::image::Layouts;
use crate::{Context, Error, Result};

/// As much of a parameter's type as compiled code tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParameterKind {
    /// An integer of either sign, a `bool`, an enum or a pointer.
    Integer,
    /// A `float` or a `double`.
    Float,
    /// A struct, a vector such as `float2`, or a `__half`.
    Bytes,
    /// The code came with no PTX, so only the size is known.
    Unknown,
}

impl ParameterKind {
    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Integer => "integer",
            Self::Float => "float",
            Self::Bytes => "bytes",
            Self::Unknown => "unknown",
        }
    }
}

/// One parameter of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its position in the kernel's block of parameters, in bytes.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
    /// Its type.
    pub kind: ParameterKind,
}

fn kind_of(param: &Param) -> ParameterKind {
    match param.kind {
        ParamKind::Integer | ParamKind::Pointer => ParameterKind::Integer,
        ParamKind::Float => ParameterKind::Float,
        ParamKind::Bytes => ParameterKind::Bytes,
        ParamKind::Untyped => ParameterKind::Unknown,
    }
}

/// Offsets and sizes from the driver, in the current context; `None` before CUDA 12.4. It marks the end of the list
/// with an error that sanitizers report, so a `count` that is known saves asking for it.
fn driver_layouts(kernel: CUkernel, count: Option<usize>) -> Result<Option<Vec<(usize, usize)>>> {
    let mut layouts = Vec::new();
    while Some(layouts.len()) != count {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: callers hold the kernel's library, and both pointers are valid.
        match unsafe { driver::cuKernelGetParamInfo(kernel, layouts.len(), &mut offset, &mut size) } {
            Ok(()) => layouts.push((offset, size)),
            Err(error) if error.status() == Some(CUresult::CUDA_ERROR_INVALID_VALUE) => break,
            Err(error) if error.kind() == driver::ErrorKind::MissingFunction => return Ok(None),
            Err(error) => return Err(Error::from(error)),
        }
    }
    Ok(Some(layouts))
}

/// Joins what the driver, the PTX and the cubin each say. `None` if none of them says anything.
pub(super) fn read(
    kernel: CUkernel,
    declared: Option<&[Param]>,
    in_cubin: impl Fn() -> Option<Layouts>,
) -> Result<Option<Box<[Parameter]>>> {
    let ask_driver = || driver_layouts(kernel, declared.map(<[Param]>::len));
    let from_code = || code_layouts(in_cubin(), declared);
    // The driver answers only in a context whose device can run the code. Making a context takes
    // device memory, perhaps on a device that the program never uses, so that is the last resort.
    let layouts = match Context::current()?.map(|_| ask_driver()) {
        Some(Ok(layouts)) => layouts.or_else(from_code),
        Some(Err(error)) => Some(from_code().ok_or(error)?),
        None => match from_code() {
            None => Context::current_or_first()?.enter().and_then(|_scope| ask_driver())?,
            layouts => layouts,
        },
    };
    Ok(layouts.map(|layouts| with_kinds(layouts, declared).into()))
}

/// What the cubin and the PTX say, with no driver.
pub(super) fn from_code(in_cubin: Option<Layouts>, declared: Option<&[Param]>) -> Option<Vec<Parameter>> {
    Some(with_kinds(code_layouts(in_cubin, declared)?, declared))
}

fn code_layouts(in_cubin: Option<Layouts>, declared: Option<&[Param]>) -> Option<Vec<(usize, usize)>> {
    let widen = |(offset, size): (u32, u32)| (offset as usize, size as usize);
    let from_ptx = || Some(declared?.iter().map(|param| (param.offset, param.size)).collect());
    Some(in_cubin.or_else(from_ptx)?.into_iter().map(widen).collect())
}

fn with_kinds(layouts: Vec<(usize, usize)>, declared: Option<&[Param]>) -> Vec<Parameter> {
    let mut end = 0;
    let describe = |(index, (offset, size)): (usize, (usize, usize))| {
        // A cubin gives a reference to a texture no size, and an offset that means nothing.
        let offset = if size == 0 { end } else { offset };
        end = offset + size;
        let param = declared.and_then(|params| params.get(index)).filter(|param| param.size as usize == size);
        Parameter { offset, size, kind: param.map_or(ParameterKind::Unknown, kind_of) }
    };
    layouts.into_iter().enumerate().map(describe).collect()
}
