//! What is known of a kernel's parameters.

use cupria_ptx::{Param, ParamKind};
use cupria_sys::driver::{self, CUkernel, CUresult};

use super::cxx_type::{CxxType, Declared, Element, Pointee};
use super::image::Layouts;
use crate::{Context, DataType, Error, Result};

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
    pub(crate) cxx: CxxType,
}

impl Parameter {
    pub(crate) fn new(offset: usize, size: usize, kind: ParameterKind) -> Self {
        Self { offset, size, kind, cxx: CxxType::Unknown }
    }

    /// A parameter that is this number or vector.
    pub(crate) fn of_number(number: DataType) -> Self {
        let kind = match number {
            DataType::F32 | DataType::F64 => ParameterKind::Float,
            _ if number == DataType::BOOL || number.is_integer() => ParameterKind::Integer,
            _ => ParameterKind::Bytes,
        };
        Self { offset: 0, size: number.size(), kind, cxx: CxxType::Value(Element::Number(number)) }
    }

    /// Its C++ type, if that is known to be a number or one of CUDA's vectors.
    #[inline]
    pub fn number(&self) -> Option<DataType> {
        match self.cxx {
            CxxType::Value(Element::Number(number)) => Some(number),
            _ => None,
        }
    }

    /// Whether it is known to point to a struct, so that an array for it should give its size.
    #[inline]
    #[doc(hidden)]
    pub fn points_to_struct(&self) -> bool {
        matches!(self.cxx, CxxType::Pointer(Pointee { element: Element::Other, .. }))
    }

    /// Whether it is a `cuda::std::span` or `mdspan`, which takes an array with its extents.
    #[inline]
    pub fn is_span(&self) -> bool {
        matches!(self.cxx, CxxType::Span(..))
    }

    /// The same parameter with a C++ type, unless the code contradicts that.
    fn typed(self, cxx: CxxType) -> Option<Self> {
        let expected = match cxx {
            CxxType::Pointer(_) => Self::new(0, 8, ParameterKind::Integer),
            CxxType::Span(_, shape) if shape.has_size(self.size) => {
                Self { kind: ParameterKind::Bytes, ..self }
            }
            CxxType::Span(..) => return Some(Self { cxx: CxxType::Value(Element::Other), ..self }),
            CxxType::Value(Element::Number(number)) => Self::of_number(number),
            _ => self,
        };
        (self.size == expected.size && [expected.kind, ParameterKind::Unknown].contains(&self.kind))
            .then_some(Self { kind: expected.kind, cxx, ..self })
    }
}

/// Gives the parameters their C++ types, and returns the spellings. Compilers of other languages mangle names too,
/// with types that are not those of the parameters, so it takes all or none.
pub(super) fn add_types(parameters: &mut [Parameter], declared: Vec<Declared>) -> Option<Box<[String]>> {
    let typed = parameters.iter().zip(&declared).map(|(parameter, &(cxx, _))| parameter.typed(cxx));
    let typed = typed.collect::<Option<Vec<_>>>().filter(|_| declared.len() == parameters.len())?;
    parameters.copy_from_slice(&typed);
    Some(declared.into_iter().map(|(_, spelling)| spelling).collect())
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
///
/// # Safety
/// The kernel's library must be loaded.
unsafe fn driver_layouts(kernel: CUkernel, count: Option<usize>) -> Result<Option<Vec<(usize, usize)>>> {
    let mut layouts = Vec::new();
    while Some(layouts.len()) != count {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the contract gives a loaded kernel, and both pointers are valid.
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
///
/// # Safety
/// The kernel's library must be loaded.
pub(super) unsafe fn read(
    kernel: CUkernel,
    declared: Option<&[Param]>,
    in_cubin: impl Fn() -> Option<Layouts>,
) -> Result<Option<Box<[Parameter]>>> {
    // SAFETY: the contract is that of this call.
    let ask_driver = || unsafe { driver_layouts(kernel, declared.map(<[Param]>::len)) };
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
        Parameter::new(offset, size, param.map_or(ParameterKind::Unknown, kind_of))
    };
    layouts.into_iter().enumerate().map(describe).collect()
}
