//! What stands for an argument while PyTorch or JAX traces a call, so that the call is checked like any other.

use cupria::{DataType, Elements, ForeignArray, Packer, StridedLayout};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::view::Element;

/// An array that has no memory yet or, with no dtype, a value that is not known yet.
#[pyclass(frozen, module = "cupria._native")]
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Placeholder {
    pub data_type: Option<DataType>,
    shape: Option<Vec<i64>>,
    pub is_read_only: bool,
}

impl Placeholder {
    /// The array in row-major order at `address`.
    pub fn at(&self, address: u64, shape: &[i64]) -> cupria::Result<(ForeignArray, StridedLayout)> {
        let item_size = self.data_type.map_or(1, DataType::size);
        let mut array = ForeignArray::strided(address, item_size, shape, None, item_size)?;
        (array.is_read_only, array.elements) = (self.is_read_only, Elements::new(self.data_type, item_size));
        Ok((array, StridedLayout::row_major(shape, item_size)?))
    }

    /// Checks it against the next parameter.
    pub fn pack(&self, packer: &mut Packer<'_>) -> cupria::Result<()> {
        const ALIGNED: u64 = 1 << 16;
        if self.data_type.is_none() || (self.shape.is_none() && packer.wants_layout()) {
            let size = packer.next_parameter().map_or(8, |parameter| parameter.size);
            return packer.push_encoded(&vec![0; size]);
        }
        let (array, layout) = self.at(ALIGNED, self.shape.as_deref().unwrap_or(&[0]))?;
        // SAFETY: only the calls that check a traced launch are given a placeholder, and those launch nothing.
        unsafe { packer.push_borrowed(&array, Some(&layout)) }
    }
}

#[pymethods]
impl Placeholder {
    #[new]
    #[pyo3(signature = (dtype=None, shape=None, is_read_only=false))]
    fn new(dtype: Option<&Bound<'_, PyAny>>, shape: Option<Vec<i64>>, is_read_only: bool) -> PyResult<Self> {
        let read = |dtype| {
            let found = Element::of_any_library(dtype).ok().and_then(|element| element.data_type);
            found.ok_or_else(|| PyTypeError::new_err(format!("a kernel cannot take an array of {dtype}")))
        };
        Ok(Self { data_type: dtype.map(read).transpose()?, shape, is_read_only })
    }
}
