//! A lock that is never waited for.
//!
//! A mutex's release is an atomic exchange, which straight after a launch must wait for the driver's writes to the
//! device. This one's is a plain store.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub(crate) struct TryLock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the one guard reaches the value.
unsafe impl<T: Send> Sync for TryLock<T> {}

/// The marker makes it as shareable as a reference to the value is.
pub(crate) struct Guard<'a, T>(&'a TryLock<T>, std::marker::PhantomData<&'a mut T>);

impl<T> TryLock<T> {
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        (!self.is_held.swap(true, Ordering::Acquire)).then(|| Guard(self, std::marker::PhantomData))
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_held.store(false, Ordering::Release);
    }
}
