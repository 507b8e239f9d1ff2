//! libcu++'s `span` and `mdspan`, read from their demangled names.
//!
//! Each holds a pointer, then its dynamic extents, and then with `layout_stride` every stride.

use cupria_ptx::symbol::split_list;

use super::cxx_type::{literal, number, with_const_first};
use crate::DataType;

const MOST_AXES: usize = 8;
/// `dynamic_extent`, and what stands for it here.
const DYNAMIC: (u64, u32) = (u64::MAX, u32::MAX);

/// How a span's elements lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// A `span`, which takes all the elements of an array as one axis.
    Flat,
    RowMajor,
    ColumnMajor,
    Strided,
}

/// What a span's type says of its axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub order: Order,
    /// The type of the extents and strides.
    pub index: DataType,
    rank: u8,
    extents: [u32; MOST_AXES],
}

impl Shape {
    fn new(order: Order, index: DataType, written: &[&str]) -> Option<Self> {
        let mut extents = [0; MOST_AXES];
        for (extent, text) in extents.get_mut(..written.len())?.iter_mut().zip(written) {
            *extent = match literal(text)? {
                number if number == DYNAMIC.0 => DYNAMIC.1,
                number => number.try_into().ok().filter(|&number| number != DYNAMIC.1)?,
            };
        }
        Some(Self { order, index, rank: written.len() as u8, extents })
    }

    /// For each axis, its extent if the type fixes that.
    pub fn extents(&self) -> impl ExactSizeIterator<Item = Option<u32>> {
        self.extents[..self.rank.into()]
            .iter()
            .map(|&extent| Some(extent).filter(|&extent| extent != DYNAMIC.1))
    }

    /// Whether a parameter of this size is laid out as expected. Before CUDA 13, a lone pointer has padding after it.
    pub fn has_size(&self, size: usize) -> bool {
        let strides = if self.order == Order::Strided { self.rank.into() } else { 0 };
        let numbers = self.extents().filter(Option::is_none).count() + strides;
        size == 8 + (numbers * self.index.size()).next_multiple_of(8) || (numbers, size) == (0, 16)
    }
}

/// A name in one of libcu++'s namespaces, without those.
fn in_libcudacxx(name: &str) -> Option<&str> {
    name.strip_prefix("cuda::")?.rsplit("::").next()
}

/// Whether an accessor's data handle is a plain pointer.
fn is_plain(accessor: &str) -> bool {
    split_list(accessor, '<').is_some_and(|(name, arguments)| match (in_libcudacxx(name), &arguments[..]) {
        (Some("default_accessor"), _) => true,
        (Some("__restrict_accessor" | "__device_accessor" | "__managed_accessor"), [inner]) => {
            is_plain(inner)
        }
        _ => false,
    })
}

/// The element's type, the shape and a short spelling, if `text` is a span that an array can stand for.
pub(super) fn parse(text: &str) -> Option<(&str, Shape, String)> {
    let (name, arguments) = split_list(text, '<').filter(|_| text.ends_with('>'))?;
    let fixed = |shape: &Shape| {
        shape
            .extents()
            .map(|extent| extent.map_or("dynamic_extent".to_owned(), |fixed| fixed.to_string()))
            .collect::<Vec<_>>()
    };
    match (in_libcudacxx(name)?, &arguments[..]) {
        ("span", &[element, extent]) => {
            let shape = Shape::new(Order::Flat, DataType::U64, &[extent])?;
            let extent =
                shape.extents().flatten().next().map(|fixed| format!(", {fixed}")).unwrap_or_default();
            Some((element, shape, format!("span<{}{extent}>", with_const_first(element))))
        }
        (
            name @ ("mdspan" | "device_mdspan" | "managed_mdspan" | "restrict_mdspan"),
            &[element, extents, layout, accessor],
        ) if is_plain(accessor) => {
            let (order, layout) = match in_libcudacxx(layout)? {
                "layout_right" => (Order::RowMajor, ""),
                "layout_left" => (Order::ColumnMajor, ", layout_left"),
                "layout_stride" => (Order::Strided, ", layout_stride"),
                _ => return None,
            };
            let (_, extents) = split_list(extents, '<')?;
            let (index, extents) = extents.split_first()?;
            let shape = Shape::new(order, number(index).filter(|index| index.is_integer())?, extents)?;
            let extents = match shape.extents().all(|extent| extent.is_none()) {
                true => format!("dextents<{index}, {}>", extents.len()),
                false => format!("extents<{index}, {}>", fixed(&shape).join(", ")),
            };
            Some((element, shape, format!("{name}<{}, {extents}{layout}>", with_const_first(element))))
        }
        _ => None,
    }
}
