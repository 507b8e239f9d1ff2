//! The short way through `launch`. It gives up at anything unusual, mistakes included.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};

use cupria::{PlainBlock, PlainLaunch, Value};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyType};

use super::LaunchConfig;
use crate::cell::Open;
use crate::foreign::CurrentStream;
use crate::foreign::classes::{self, INLINE_OFFSET, Shortcut};
use crate::foreign::scalars::{Scalar, small_int};
use crate::interpreter::without_gil;
use crate::kernel::Kernel;
use crate::memory::{Buffer, Parts};
use crate::stream::Stream;

/// A class that is never released, or null.
struct Class(AtomicPtr<ffi::PyTypeObject>);

impl Class {
    const fn unknown() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    fn set(&self, class: Bound<'_, PyType>) {
        self.0.store(class.into_ptr().cast(), Ordering::Relaxed);
    }

    #[inline(always)]
    fn is_that_of(&self, object: &Bound<'_, PyAny>) -> bool {
        object.get_type_ptr() == self.0.load(Ordering::Relaxed)
    }
}

/// The classes that a launch compares with, in one line of the cache. PyO3 keeps each on a page of its own.
#[repr(align(64))]
struct Classes {
    stream: Class,
    config: Class,
    kernel: Class,
    buffer: Class,
    int: Class,
    float: Class,
    /// Unknown until one has been met.
    numpy_float32: Class,
}

static CLASSES: Classes = Classes {
    stream: Class::unknown(),
    config: Class::unknown(),
    kernel: Class::unknown(),
    buffer: Class::unknown(),
    int: Class::unknown(),
    float: Class::unknown(),
    numpy_float32: Class::unknown(),
};

pub fn learn_classes(py: Python<'_>) {
    CLASSES.stream.set(py.get_type::<Stream>());
    CLASSES.config.set(py.get_type::<LaunchConfig>());
    CLASSES.kernel.set(py.get_type::<Kernel>());
    CLASSES.buffer.set(py.get_type::<Buffer>());
    CLASSES.int.set(py.get_type::<PyInt>());
    CLASSES.float.set(py.get_type::<PyFloat>());
}

type Room<'a> = [MaybeUninit<Open<'a, Parts>>; PlainLaunch::MOST_ARGUMENTS];

/// The buffers among the arguments. Unlike a `SmallVec`, it never asks where they are.
struct OpenBuffers<'r, 'a> {
    /// The first `count` are written.
    room: &'r mut Room<'a>,
    count: usize,
}

impl<'a> OpenBuffers<'_, 'a> {
    #[inline(always)]
    fn push(&mut self, buffer: Open<'a, Parts>) -> Option<()> {
        self.room.get_mut(self.count)?.write(buffer);
        self.count += 1;
        Some(())
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Open<'a, Parts>> {
        self.count = self.count.checked_sub(1)?;
        // SAFETY: it was written, and no longer counts.
        Some(unsafe { self.room.get(self.count)?.assume_init_read() })
    }
}

impl Drop for OpenBuffers<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

/// `None` if nothing was launched.
#[inline(always)]
pub fn launch<'py>(py: Python<'py>, given: &[Bound<'py, PyAny>]) -> Option<cupria::Result<()>> {
    let [stream, config, kernel, arguments @ ..] = given else { return None };
    if !(CLASSES.stream.is_that_of(stream)
        & CLASSES.config.is_that_of(config)
        & CLASSES.kernel.is_that_of(kernel))
    {
        return None;
    }
    // SAFETY: the classes were just checked.
    let (stream, config, kernel): (&Bound<'_, Stream>, &Bound<'_, LaunchConfig>, &Bound<'_, Kernel>) =
        unsafe { (stream.cast_unchecked(), config.cast_unchecked(), kernel.cast_unchecked()) };
    let (stream, config) = (stream.get().try_open(py)?, config.get().read(py));
    let (mut block, mut room): (_, Room<'_>) = (PlainBlock::default(), [const { MaybeUninit::uninit() }; _]);
    let mut launch = PlainLaunch::new(&stream, &kernel.get().0, &config, &mut block)?;
    let (mut buffers, mut producer) = (OpenBuffers { room: &mut room, count: 0 }, CurrentStream::default());
    for argument in arguments {
        if CLASSES.buffer.is_that_of(argument) {
            // SAFETY: the class was just checked.
            let open = unsafe { argument.cast_unchecked::<Buffer>() }.get().try_open(py)?;
            let address = open.buffer.address();
            buffers.push(open)?;
            launch.push(Value::Address(address))?;
        } else if CLASSES.int.is_that_of(argument) {
            launch.push(Value::Whole(small_int(argument)?.into()))?;
        } else if CLASSES.numpy_float32.is_that_of(argument) {
            // SAFETY: the class has the shortcut `Inline` for such a value.
            launch.push(Value::F32(unsafe {
                argument.as_ptr().byte_add(INLINE_OFFSET).cast::<f32>().read()
            }))?;
        } else if CLASSES.float.is_that_of(argument) {
            // SAFETY: the class was just checked.
            launch.push(Value::Number(unsafe { ffi::PyFloat_AS_DOUBLE(argument.as_ptr()) }))?;
        } else {
            push_foreign(&mut launch, argument, &mut producer)?;
        }
    }
    if !launch.is_complete() {
        return None;
    }
    let mut outcome = without_gil(
        py,
        // SAFETY: the launch is complete, and what a kernel does is its author's concern.
        #[inline(always)]
        || unsafe { launch.enqueue(&config) },
    );
    while let Some(open) = buffers.pop() {
        outcome = outcome.and_then(|()| open.buffer.record_use(&stream));
    }
    // Here these drops are inlined, which at the function's end they are not.
    std::mem::forget(buffers);
    drop(stream);
    Some(outcome)
}

#[inline(never)]
fn push_foreign(
    launch: &mut PlainLaunch<'_>,
    argument: &Bound<'_, PyAny>,
    producer: &mut CurrentStream,
) -> Option<()> {
    let array = match classes::known(argument)? {
        &Shortcut::Inline(scalar, size) => {
            if matches!((scalar, size), (Scalar::Float, 4))
                && CLASSES.numpy_float32.0.load(Ordering::Relaxed).is_null()
            {
                CLASSES.numpy_float32.set(argument.get_type());
            }
            // SAFETY: the shortcut is that of the argument's class.
            return launch.push(unsafe { classes::inline_value(argument, scalar, size) });
        }
        Shortcut::Library(library) if library.is_stream_ordered() => {
            // SAFETY: the library is that of the argument's class.
            unsafe { library.read(argument, producer) }.ok()??
        }
        _ => return None,
    };
    launch.push(Value::Address(launch.address_of(&array)?))
}
