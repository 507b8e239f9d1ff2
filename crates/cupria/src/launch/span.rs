//! An array as the bytes of a `cuda::std::span` or `mdspan`.

use smallvec::SmallVec;

use crate::code::{Element, Order, Pointee, Shape};
use crate::{DataType, Elements, Error, ErrorKind, ForeignArray, Result, StridedLayout};

/// The array's layout in units of `size` bytes, which may each be several of its own items.
fn in_elements(
    array: &ForeignArray,
    layout: Option<&StridedLayout>,
    size: usize,
    order: Order,
) -> Result<StridedLayout> {
    match layout {
        Some(layout) if order != Order::Flat && layout.item_size() == size => Ok(layout.clone()),
        Some(layout) if order != Order::Flat => {
            let shape = layout.shape();
            let item_size = layout.item_size();
            let is_element = |&(&extent, _): &(&i64, _)| extent as usize * item_size == size;
            let (_, outer) = shape.split_last().filter(is_element).ok_or_else(|| {
                Error::wrong_type(format!(
                    "has elements of {size} bytes, which are neither the array's items nor the last axis of {shape:?}"
                ))
            })?;
            let strides: Vec<_> = layout.strides().iter().map(|stride| stride * item_size as i64).collect();
            StridedLayout::from_byte_strides(outer, &strides[..outer.len()], size)
                .ok()
                .filter(|_| layout.volume() == 0 || layout.strides()[outer.len()] == 1)
                .ok_or_else(|| {
                    Error::invalid("needs each of its elements in one piece; pass a contiguous copy")
                })
        }
        Some(layout) if !layout.is_row_major() => Err(out_of_order("row-major")),
        _ => match array.size {
            Some(bytes) if bytes.is_multiple_of(size) => {
                StridedLayout::row_major(&[(bytes / size) as i64], size)
            }
            Some(bytes) => Err(Error::wrong_type(format!("needs a multiple of {size} bytes, not {bytes}"))),
            None => Err(Error::invalid("needs the array's size, which is not known")),
        },
    }
}

fn out_of_order(order: &str) -> Error {
    Error::invalid(format!(
        "needs an array that is contiguous in {order} order; pass such a copy, or make the parameter an mdspan with \
         layout_stride"
    ))
}

/// The parameter's bytes, without padding at the end. An error's text follows the name of the type.
pub(super) fn encode(
    array: &ForeignArray,
    layout: Option<&StridedLayout>,
    pointee: Pointee,
    shape: Shape,
) -> Result<SmallVec<[u8; 72]>> {
    let size = match (pointee.size, pointee.element, array.elements) {
        (0, Element::Raw, _) => 1,
        (0, _, Elements::Records(size)) => size,
        (0, ..) => {
            return Err(Error::wrong_type(
                "has elements of a size that is not known; pass an array of records",
            ));
        }
        (size, ..) => size as usize,
    };
    let layout = in_elements(array, layout, size, shape.order)?;
    let extents = layout.shape();
    let rank = shape.extents().len();
    if extents.len() != rank {
        let given = extents.len();
        return Err(Error::wrong_type(format!(
            "has rank {rank}, but the array has rank {given}, with shape {extents:?}"
        )));
    }
    if shape
        .extents()
        .zip(extents)
        .any(|(fixed, &given)| fixed.is_some_and(|fixed| i64::from(fixed) != given))
    {
        return Err(Error::invalid(format!(
            "has a fixed extent that the array's shape {extents:?} does not match"
        )));
    }
    let is_repeated = || {
        layout.volume() > 0
            && extents.iter().zip(layout.strides()).any(|(&extent, &stride)| extent > 1 && stride == 0)
    };
    match shape.order {
        Order::RowMajor if !layout.is_row_major() => return Err(out_of_order("row-major")),
        Order::ColumnMajor if !layout.is_column_major() => return Err(out_of_order("column-major")),
        Order::Strided if !pointee.is_const && is_repeated() => {
            return Err(Error::invalid(
                "lets the kernel write to elements that share an address, since the array is broadcast",
            ));
        }
        _ => {}
    }

    // The stride of an axis that is never stepped along may be anything, so it must not be the cause of a refusal.
    let strides =
        extents.iter().zip(layout.strides()).map(|(&extent, &stride)| if extent > 1 { stride } else { 1 });
    let width = shape.index.size();
    let span = layout.span();
    // Offsets are added to the pointer in 64 bits, so unsigned ones of that width wrap as negative ones should.
    let range = match shape.index.code == DataType::I8.code || width == 8 {
        true => i64::MIN >> (64 - 8 * width)..=i64::MAX >> (64 - 8 * width),
        false => 0..=(1 << (8 * width)) - 1,
    };
    let mut numbers =
        extents.iter().copied().chain(strides.clone()).chain([span.end - span.start, layout.volume() as i64]);
    if let Some(number) = numbers.find(|number| !range.contains(number)) {
        let problem = format!(
            "has an index type that cannot hold {number}, for an array of shape {extents:?} and strides {:?}",
            layout.strides()
        );
        return Err(Error::new(ErrorKind::OutOfRange, problem));
    }
    let dynamic =
        shape.extents().zip(extents).filter(|(fixed, _)| fixed.is_none()).map(|(_, &extent)| extent);
    let mut bytes = SmallVec::from_slice(&array.address.to_le_bytes());
    for number in dynamic.chain(strides.filter(|_| shape.order == Order::Strided)) {
        bytes.extend_from_slice(&number.to_le_bytes()[..width]);
    }
    Ok(bytes)
}
