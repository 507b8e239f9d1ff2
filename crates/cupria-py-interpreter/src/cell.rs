//! Mutable state inside frozen classes, at no cost where the GIL already excludes other threads.

use std::cell::{RefCell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

const CLOSED: usize = 1;
const ONE_USER: usize = 2;

/// A value that `close()` drops, once the calls that are using it have returned.
pub struct Closable<T> {
    state: AtomicUsize,
    value: UnsafeCell<ManuallyDrop<T>>,
}

// SAFETY: the value is only shared while open, and is dropped by whichever thread lets go of it last.
unsafe impl<T: Send + Sync> Sync for Closable<T> {}

/// Keeps a [`Closable`]'s value alive. The value can be used without the GIL; the guard stays with it.
pub struct Open<'a, T> {
    cell: &'a Closable<T>,
    py: Python<'a>,
}

impl<T> Closable<T> {
    /// An open value.
    #[inline]
    pub fn new(value: T) -> Self {
        Self { state: AtomicUsize::new(0), value: UnsafeCell::new(ManuallyDrop::new(value)) }
    }

    /// Changes the state, and returns the new one.
    #[inline(always)]
    fn update(&self, _py: Python<'_>, change: impl Fn(usize) -> Option<usize>) -> Option<usize> {
        if cfg!(Py_GIL_DISABLED) {
            return self
                .state
                .fetch_update(Ordering::AcqRel, Ordering::Acquire, &change)
                .ok()
                .and_then(change);
        }
        let state = change(self.state.load(Ordering::Relaxed))?;
        self.state.store(state, Ordering::Relaxed);
        Some(state)
    }

    /// # Safety
    /// The caller's change must have led to "closed with no user". Only one ever does, and nothing leaves that state.
    #[inline(always)]
    unsafe fn drop_value(&self) {
        // SAFETY: in that state nothing else uses the value, now or later.
        drop(unsafe { ManuallyDrop::take(&mut *self.value.get()) });
    }

    /// # Safety
    /// As for `drop_value`.
    #[cold]
    #[inline(never)]
    unsafe fn drop_value_late(&self) {
        // SAFETY: the contract is the same.
        unsafe { self.drop_value() }
    }

    /// The value, unless it has been closed.
    #[inline(always)]
    pub fn try_open<'a>(&'a self, py: Python<'a>) -> Option<Open<'a, T>> {
        self.update(py, |state| (state & CLOSED == 0).then_some(state + ONE_USER))?;
        Some(Open { cell: self, py })
    }

    /// The value, or an error that says that the `class` has been closed.
    #[inline(always)]
    pub fn open<'a>(&'a self, py: Python<'a>, class: &str) -> PyResult<Open<'a, T>> {
        self.try_open(py).ok_or_else(|| closed(class))
    }

    /// Drops the value, now or when its last user is done.
    #[inline]
    pub fn close(&self, py: Python<'_>) {
        if self.update(py, |state| (state & CLOSED == 0).then_some(state | CLOSED)) == Some(CLOSED) {
            // SAFETY: just checked.
            unsafe { self.drop_value() }
        }
    }

    /// Whether `close` has been called.
    pub fn is_closed(&self) -> bool {
        self.state.load(Ordering::Acquire) & CLOSED != 0
    }

    /// The value, for `__traverse__`, unless a call is using it: that one runs without the GIL, and could
    /// share what the value holds between two passes of the collector.
    pub fn traversed<'a>(&'a self, _during: &'a pyo3::PyVisit<'_>) -> Option<&'a T> {
        // SAFETY: it is open, and stays so while the collector runs.
        (self.state.load(Ordering::Acquire) == 0).then(|| unsafe { &**self.value.get() })
    }
}

/// A token that opens this module's cells in `__traverse__`, where no other thread runs Python.
///
/// # Safety
/// It must be used for nothing else, since a traversal must not call Python or change a reference count.
pub unsafe fn token_for_cells<'a>(_during: &'a pyo3::PyVisit<'_>) -> Python<'a> {
    // SAFETY: the collector's thread is attached.
    unsafe { Python::assume_attached() }
}

#[cold]
fn closed(class: &str) -> PyErr {
    PyRuntimeError::new_err(format!("{class} has been closed"))
}

impl<T> Drop for Closable<T> {
    #[inline]
    fn drop(&mut self) {
        if *self.state.get_mut() != CLOSED {
            // SAFETY: the value is dropped elsewhere only on arriving at that state.
            unsafe { ManuallyDrop::drop(self.value.get_mut()) }
        }
    }
}

impl<T> Deref for Open<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard counts as a user, so the value is not dropped.
        unsafe { &*self.cell.value.get() }
    }
}

impl<T> Drop for Open<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.cell.update(self.py, |state| Some(state - ONE_USER)) == Some(CLOSED) {
            // SAFETY: just checked.
            unsafe { self.cell.drop_value_late() }
        }
    }
}

/// A small value that is read and replaced whole.
#[derive(Default)]
pub struct Guarded<T> {
    #[cfg(Py_GIL_DISABLED)]
    lock: std::sync::Mutex<()>,
    value: RefCell<T>,
}

// SAFETY: every access to the `RefCell` holds the GIL or the lock, or comes from the collector.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    /// A cell that holds `value`.
    #[inline]
    pub const fn new(value: T) -> Self {
        Self {
            #[cfg(Py_GIL_DISABLED)]
            lock: std::sync::Mutex::new(()),
            value: RefCell::new(value),
        }
    }

    /// `access` must not reach this cell again, so only this module passes one.
    #[inline(always)]
    fn with<R>(&self, _py: Python<'_>, access: impl FnOnce(&mut T) -> R) -> R {
        #[cfg(Py_GIL_DISABLED)]
        let _locked = self.lock.lock();
        access(&mut self.value.borrow_mut())
    }

    /// Returns the former value, to be dropped outside the cell.
    #[inline(always)]
    pub fn replace(&self, py: Python<'_>, value: T) -> T {
        self.with(py, |held| std::mem::replace(held, value))
    }

    /// A clone of the value.
    #[inline(always)]
    pub fn get(&self, py: Python<'_>) -> T
    where
        T: Clone,
    {
        self.with(py, |held| held.clone())
    }
}

impl<C> Guarded<Option<Py<C>>> {
    /// A new reference to the object.
    #[inline(always)]
    pub fn bind<'py>(&self, py: Python<'py>) -> Option<Bound<'py, C>> {
        self.with(py, |held| held.as_ref().map(|object| object.bind(py).clone()))
    }

    /// Shows the object to the garbage collector.
    pub fn traverse(&self, visit: &pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        // No other thread runs Python while the collector traverses.
        self.value.try_borrow().map_or(Ok(()), |value| visit.call(&*value))
    }
}

/// Fills `cell` on first use. `make` runs outside the cell's lock, so it may run Python, which may come back here.
#[inline(always)]
pub fn cached<'a, T>(
    py: Python<'_>,
    cell: &'a PyOnceLock<T>,
    make: impl FnOnce() -> PyResult<T>,
) -> PyResult<&'a T> {
    match cell.get(py) {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(py, || value)),
    }
}
