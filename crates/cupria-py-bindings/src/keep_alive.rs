//! What must stay alive, and in place, while C has pointers into it.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::types::Type;

/// The most elements that an array made for a call or a field may have.
pub(crate) const MOST_ELEMENTS: u64 = 1 << 24;

/// Zeroed memory.
pub(crate) struct Block(NonNull<u8>, Layout);

// SAFETY: it owns its memory, which it reaches only to free it.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

impl Block {
    /// Room for `count` elements, and for one word even if that is more.
    pub fn new(element: Type, count: u64) -> PyResult<Self> {
        if count > MOST_ELEMENTS {
            let count = count as i64;
            return Err(PyValueError::new_err(format!("a length must be 0 to {MOST_ELEMENTS}, not {count}")));
        }
        Self::unlimited(element, count)
    }

    /// For a length that the library itself has reported.
    pub fn unlimited(element: Type, count: u64) -> PyResult<Self> {
        let size = element.size().saturating_mul(count as usize).max(8);
        let layout = Layout::from_size_align(size, element.alignment().max(8)).ok();
        // SAFETY: the size is not zero.
        let block = layout
            .and_then(|layout| Some(Self(NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?, layout)));
        block.ok_or_else(|| PyMemoryError::new_err(format!("cannot allocate {size} bytes")))
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_ptr()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `unlimited` allocated it with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

/// An object's memory, as the buffer protocol lends it.
#[derive(Clone, Copy)]
pub(crate) struct BufferExport {
    pub start: *mut u8,
    pub size: usize,
    pub is_read_only: bool,
}

impl BufferExport {
    pub fn check_room(self, needed: u64) -> PyResult<()> {
        if needed <= self.size as u64 {
            return Ok(());
        }
        Err(PyValueError::new_err(format!("the buffer has {} bytes, but the call needs {needed}", self.size)))
    }

    pub fn check_writable(self) -> PyResult<()> {
        if self.is_read_only { Err(PyValueError::new_err("the buffer is read-only")) } else { Ok(()) }
    }
}

enum Retained {
    Block(#[allow(dead_code, reason = "it is only kept")] Block),
    Buffer(Box<ffi::Py_buffer>),
    /// Not a `Py`, whose drop PyO3 would put off inside our raw entry points.
    Object(*mut ffi::PyObject),
    Shared(Arc<dyn Send + Sync>),
}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: each is released once. A `KeepAlive` belongs to a call's frame or a Python object, so
        // the thread that drops it is attached.
        unsafe {
            match self {
                Self::Block(_) | Self::Shared(_) => {}
                Self::Buffer(view) => ffi::PyBuffer_Release(&mut **view),
                Self::Object(object) => ffi::Py_DECREF(*object),
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct KeepAlive(SmallVec<[Retained; 3]>);

// SAFETY: any attached thread may release these, and nothing else is done with them.
unsafe impl Send for KeepAlive {}
// SAFETY: a shared reference allows nothing.
unsafe impl Sync for KeepAlive {}

impl KeepAlive {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn block(&mut self, element: Type, count: u64) -> PyResult<*mut u8> {
        Block::new(element, count).map(|block| self.adopt(block))
    }

    pub fn adopt(&mut self, block: Block) -> *mut u8 {
        let start = block.start();
        self.0.push(Retained::Block(block));
        start
    }

    pub fn object(&mut self, object: &Bound<'_, PyAny>) {
        self.0.push(Retained::Object(object.clone().into_ptr()));
    }

    pub fn shared(&mut self, value: Arc<dyn Send + Sync>) {
        self.0.push(Retained::Shared(value));
    }

    /// Whether it keeps nothing but what others have shared with it.
    pub fn is_all_shared(&self) -> bool {
        self.0.iter().all(|hold| matches!(hold, Retained::Shared(_)))
    }

    /// Shares a value, unless it is kept already.
    pub fn shared_once(&mut self, value: Arc<dyn Send + Sync>) {
        if !self.shares().any(|known| Arc::ptr_eq(known, &value)) {
            self.shared(value);
        }
    }

    pub fn shares(&self) -> impl Iterator<Item = &Arc<dyn Send + Sync>> {
        self.0.iter().filter_map(|hold| if let Retained::Shared(value) = hold { Some(value) } else { None })
    }

    /// The object's memory, if it has the buffer protocol. One with gaps is an error.
    pub fn buffer(&mut self, object: &Bound<'_, PyAny>) -> PyResult<Option<BufferExport>> {
        // SAFETY: the object is alive, and the view stays at one address until it is released.
        unsafe {
            if ffi::PyObject_CheckBuffer(object.as_ptr()) == 0 {
                return Ok(None);
            }
            let mut view = Box::new(ffi::Py_buffer::new());
            if ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, ffi::PyBUF_ANY_CONTIGUOUS) != 0 {
                return Err(PyErr::fetch(object.py()));
            }
            let lent = BufferExport {
                start: view.buf.cast(),
                size: view.len as usize,
                is_read_only: view.readonly != 0,
            };
            self.0.push(Retained::Buffer(view));
            Ok(Some(lent))
        }
    }
}
