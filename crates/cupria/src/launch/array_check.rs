//! The rules by which an array suits a parameter's C++ type.

use crate::code::{CxxType, Element};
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
    let (given, wanted) = (as_pair(given), as_pair(wanted));
    given == wanted || given == DataType { lanes: 1, ..wanted }
}

/// Why `array` cannot be the argument for a parameter of this type, which is spelled `spelling`.
pub(super) fn mistake(array: &ForeignArray, cxx: CxxType, spelling: &str) -> Option<(ErrorKind, String)> {
    let (element, is_const, size, alignment) = match cxx {
        CxxType::Unknown => return None,
        CxxType::Value(_) => {
            let problem = format!(
                "expected {spelling}, got an array; check the order of the arguments, or take a number out of \
                 the array with .item()"
            );
            return Some((ErrorKind::WrongType, problem));
        }
        CxxType::Pointer { element, is_const, size, alignment } => {
            (element, is_const, size as usize, alignment)
        }
    };
    let wanted = match (element, array.elements) {
        (Element::Raw, _) | (_, Elements::Unknown) => None,
        (Element::Number(wanted), Elements::Numbers(given)) if reads_as(given, wanted) => None,
        (Element::Number(wanted), Elements::Records(given)) if wanted.lanes > 1 && given == size => None,
        (Element::Number(wanted), _) => Some(format!("an array of {}", DataType { lanes: 1, ..wanted })),
        (Element::Other, _) if size == 0 => None,
        (Element::Other, Elements::Records(given)) => {
            (given != size).then(|| format!("records of {size} bytes"))
        }
        (Element::Other, Elements::Numbers(_)) => array
            .size
            .filter(|bytes| !bytes.is_multiple_of(size))
            .map(|bytes| format!("a multiple of {size} bytes, not {bytes},")),
    };
    if let Some(wanted) = wanted {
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
