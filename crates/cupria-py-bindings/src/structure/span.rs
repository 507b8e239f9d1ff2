//! The memory behind a struct, and what keeps it alive.

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use super::dtype::{dtype, format_of};
use crate::keep_alive::KeepAlive;
use crate::to_c::Object;
use crate::types::Type;

/// What all views of one allocation share.
struct Storage {
    _keep_alive: KeepAlive,
    kept: Mutex<Vec<Arc<FieldOwners>>>,
}

/// What the field at `place` needs to stay alive, until it is assigned again.
pub(super) struct FieldOwners {
    pub place: usize,
    /// The address and the length of the array that a pointer was given.
    pub array: Option<(u64, usize)>,
    pub _keep_alive: KeepAlive,
}

/// Bytes that Python's buffer protocol can lend.
#[pyclass(frozen, name = "_Span", module = "cupria.bindings")]
#[derive(Clone)]
pub(crate) struct Span {
    pub(super) start: usize,
    pub(super) size: usize,
    pub(super) is_read_only: bool,
    storage: Arc<Storage>,
}

#[pymethods]
impl Span {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        // SAFETY: Python gives the view, and `this` keeps its bytes alive.
        unsafe { this.get().lend(this.as_any(), view, flags) }
    }
}

impl Span {
    /// # Safety
    /// `keep_alive` must keep those bytes alive.
    pub(super) unsafe fn new(start: usize, size: usize, is_read_only: bool, keep_alive: KeepAlive) -> Self {
        Self {
            start,
            size,
            is_read_only,
            storage: Arc::new(Storage { _keep_alive: keep_alive, kept: Mutex::default() }),
        }
    }

    pub fn zeroed(element: Type, count: u64) -> PyResult<Self> {
        let mut keep_alive = KeepAlive::default();
        let start = keep_alive.block(element, count)?;
        // SAFETY: the block has that size.
        Ok(unsafe { Self::new(start as usize, element.size() * count as usize, false, keep_alive) })
    }

    /// # Safety
    /// `start` must hold `count` such elements.
    pub unsafe fn copy_of(element: Type, start: *const u8, count: usize) -> PyResult<Self> {
        let span = Self::zeroed(element, count as u64)?;
        if count > 0 {
            // SAFETY: the contract gives `count` elements, and the span has the same size.
            unsafe { span.start().copy_from(start, span.size) };
        }
        Ok(span)
    }

    pub fn start(&self) -> *mut u8 {
        self.start as _
    }

    /// # Safety
    /// This span's storage must keep those bytes alive.
    pub(super) unsafe fn part(&self, start: *mut u8, size: usize) -> Self {
        Self { start: start as usize, size, ..self.clone() }
    }

    /// At most `count` elements.
    pub fn first(&self, element: Type, count: u64) -> Self {
        Self { size: self.size.min(element.size().saturating_mul(count as usize)), ..self.clone() }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the storage keeps them alive.
        if self.size == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.start(), self.size) } }
    }

    /// Up to the first NUL.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes().split(|&byte| byte == 0).next().unwrap_or_default())
    }

    /// Numbers, as a sequence that needs no NumPy.
    pub fn numbers(self, py: Python<'_>, element: Type) -> PyResult<Object<'_>> {
        PyMemoryView::from(Bound::new(py, self)?.as_any())?.call_method1("cast", (format_of(element),))
    }

    pub(super) fn check_writable(&self) -> PyResult<()> {
        if self.is_read_only { Err(PyValueError::new_err("the struct is read-only")) } else { Ok(()) }
    }

    fn kept(&self) -> MutexGuard<'_, Vec<Arc<FieldOwners>>> {
        self.storage.kept.lock()
    }

    pub(super) fn keep(&self, new: FieldOwners) {
        let mut kept = self.kept();
        let former: Vec<_> = kept.extract_if(.., |former| former.place == new.place).collect();
        kept.push(Arc::new(new));
        // Dropping may run Python, which must not happen under the lock.
        drop(kept);
        drop(former);
    }

    pub(super) fn kept_at(&self, place: *mut u8) -> Option<Arc<FieldOwners>> {
        self.kept().iter().find(|kept| kept.place == place as usize).cloned()
    }

    /// Lets a copy of these bytes keep what their pointers lead to now.
    pub fn share_kept(&self, keep_alive: &mut KeepAlive) {
        let kept = self.kept().clone();
        kept.into_iter().for_each(|kept| keep_alive.shared(kept));
    }

    pub(super) fn share_storage(&self, keep_alive: &mut KeepAlive) {
        keep_alive.shared(self.storage.clone());
    }

    /// # Safety
    /// `view` must be Python's, and `owner` must keep this span alive.
    pub(super) unsafe fn lend(
        &self,
        owner: &Object<'_>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let start = self.start as _;
        let size = self.size as _;
        let is_read_only = self.is_read_only.into();
        // SAFETY: the contract gives Python's view, and an owner that keeps the bytes alive.
        match unsafe { ffi::PyBuffer_FillInfo(view, owner.as_ptr(), start, size, is_read_only, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(owner.py())),
        }
    }

    pub(super) fn ndarray(self, py: Python<'_>, element: Type) -> PyResult<Object<'_>> {
        let arguments = (self.size / element.size().max(1), dtype(py, element)?, self);
        py.import("numpy")?.call_method1("ndarray", arguments)
    }
}
