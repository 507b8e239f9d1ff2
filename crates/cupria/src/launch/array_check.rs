//! The rules by which an array suits a parameter's C++ type.

use crate::code::{CxxType, Element, Pointee};
use crate::{DataType, Elements, ErrorKind, ForeignArray};

/// Whether a pointer to `wanted` may be given elements of type `given`.
pub(super) fn reads_as(given: DataType, wanted: DataType) -> bool {
    let unsigned = |number: DataType| match number.code == DataType::I8.code {
        true => DataType { code: DataType::U8.code, ..number },
        false => number,
    };
    let as_pair = |number: DataType| match number.is_complex() {
        true => DataType { code: DataType::F32.code, bits: number.bits / 2, lanes: 2 },
        false => unsigned(number),
    };
    let given = as_pair(given);
    let wanted = as_pair(wanted);
    given == wanted || given == DataType { lanes: 1, ..wanted }
}

/// What an array must hold for `pointee`, if that is not what it holds. `bytes` is its size.
fn wanted_elements(given: Elements, bytes: Option<usize>, pointee: Pointee) -> Option<String> {
    let size = pointee.size as usize;
    match (pointee.element, given) {
        (Element::Raw, _) | (_, Elements::Unknown) => None,
        (Element::Number(wanted), Elements::Numbers(given)) if reads_as(given, wanted) => None,
        (Element::Number(wanted), Elements::Records(given)) if wanted.lanes > 1 && given == size => None,
        (Element::Number(wanted), _) => Some(format!("an array of {}", DataType { lanes: 1, ..wanted })),
        (Element::Other, _) if size == 0 => None,
        (Element::Other, Elements::Records(given)) => {
            (given != size).then(|| format!("records of {size} bytes"))
        }
        (Element::Other, Elements::Numbers(_)) => bytes
            .filter(|bytes| !bytes.is_multiple_of(size))
            .map(|bytes| format!("a multiple of {size} bytes, not {bytes},")),
    }
}

/// Why `array` cannot be the argument for a parameter of this type, which is spelled `spelling`.
pub(super) fn mistake(array: &ForeignArray, cxx: CxxType, spelling: &str) -> Option<(ErrorKind, String)> {
    let pointee = match cxx {
        CxxType::Unknown => return None,
        CxxType::Value(_) => {
            let problem = format!(
                "expected {spelling}, got an array; check the order of the arguments, or take a number out of \
                 the array with .item()"
            );
            return Some((ErrorKind::WrongType, problem));
        }
        CxxType::Pointer(pointee) | CxxType::Span(pointee, _) => pointee,
    };
    let Pointee { is_const, alignment, .. } = pointee;
    if let Some(wanted) = wanted_elements(array.elements, array.size, pointee) {
        let problem = format!(
            "expected {wanted} for {spelling}, got an array of {}; convert it, or pass a view of another type \
             to reinterpret its bytes",
            array.elements
        );
        return Some((ErrorKind::WrongType, problem));
    }
    if array.is_read_only && !is_const {
        let problem = format!(
            "the array is read-only, but {spelling} lets the kernel write to it; make the parameter a pointer to \
             const, or pass an array that may be written (in Rust, by &mut)"
        );
        return Some((ErrorKind::WrongType, problem));
    }
    (array.size != Some(0) && !array.address.is_multiple_of(alignment.into())).then(|| {
        let past = array.address % u64::from(alignment);
        let problem = format!(
            "{spelling} needs an address that is aligned to {alignment} bytes, but the array starts {past} bytes \
             past one"
        );
        (ErrorKind::InvalidValue, problem)
    })
}
