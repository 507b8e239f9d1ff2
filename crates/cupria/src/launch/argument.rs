//! The Rust types that a launch takes.

use bytemuck::Pod;
use half::{bf16, f16};

use super::{Packer, Value};
use crate::memory::HasSpan;
use crate::{
    Buffer, DataType, DeviceBuffer, DeviceSlice, DeviceSliceMut, Elements, ForeignArray, PinnedBuffer,
    Result, Submission,
};

/// One argument of a launch.
///
/// Numbers are converted by value to the parameter's type, so a `usize` serves for an `int` if it fits.
/// Buffers and slices give their address. A typed one must hold what the parameter points to, and be passed by `&mut`
/// unless that is `const`; a [`Buffer`] suits any pointer. `None` is a null pointer. Structs go in a [`ByValue`].
/// A `cuda::std::span` or `mdspan` takes any of them with its length, and a [`StridedView`](crate::StridedView) with its layout.
pub trait Argument {
    /// What the kernel is given.
    fn value(&self) -> Value<'_>;

    /// Adds what the value refers to, so that it is not freed before the work has run.
    #[inline(always)]
    fn add_uses<'a>(&'a self, _submission: &mut Submission<'a>) -> Result<()> {
        Ok(())
    }

    /// Does both for a launch.
    #[inline(always)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        packer.push(self.value())?;
        self.add_uses(packer.submission())
    }

    /// The same for an argument that was passed by a shared reference.
    #[inline(always)]
    fn pack_shared<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        self.pack(packer)
    }
}

/// Passes a `#[repr(C)]` struct or an array as its bytes, for a parameter of the same size.
#[derive(Clone, Copy, Debug)]
pub struct ByValue<T>(pub T);

impl<T: Pod> Argument for ByValue<T> {
    #[inline(always)]
    fn value(&self) -> Value<'_> {
        Value::Bytes(bytemuck::bytes_of(&self.0))
    }
}

macro_rules! scalars {
    ($($($scalar:ty)|+ => |$this:ident| $value:expr;)*) => {$($(
        impl Argument for $scalar {
            #[inline(always)]
            fn value(&self) -> Value<'_> {
                let $this = *self;
                $value
            }
        }
    )+)*};
}

scalars! {
    bool | u8 | u16 | u32 | u64 | usize | i8 | i16 | i32 | i64 | isize | i128 | u128
        => |number| Value::Integer(number as i128, size_of::<Self>());
    f32 => |number| Value::F32(number);
    f64 => |number| Value::F64(number);
    f16 | bf16 => |number| Value::Half(number.to_f32(), number.to_bits());
}

#[inline(always)]
fn pack_typed<'a, T: Pod>(
    memory: &'a impl HasSpan<T>,
    is_read_only: bool,
    packer: &mut Packer<'a>,
) -> Result<()> {
    let span = memory.span();
    let elements = Elements::new(DataType::of::<T>(), size_of::<T>());
    let array = ForeignArray { is_read_only, elements, ..ForeignArray::new(span.address, span.size) };
    packer.push_address(&array, None)?;
    packer.use_buffer(span.buffer);
    Ok(())
}

#[inline(always)]
fn pack_bytes<'a>(buffer: &'a Buffer, _is_read_only: bool, packer: &mut Packer<'a>) -> Result<()> {
    packer.push_buffer(buffer)
}

macro_rules! memory {
    ($([$($generics:tt)*] $memory:ty => $pack:ident($is_read_only:literal);)*) => {$(
        impl<$($generics)*> Argument for $memory {
            #[inline(always)]
            fn value(&self) -> Value<'_> {
                Value::Address(self.span().address)
            }

            #[inline(always)]
            fn add_uses<'a>(&'a self, submission: &mut Submission<'a>) -> Result<()> {
                submission.add_buffer(self.span().buffer);
                Ok(())
            }

            #[inline(always)]
            fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
                $pack(self, $is_read_only, packer)
            }

            #[inline(always)]
            fn pack_shared<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
                $pack(self, true, packer)
            }
        }
    )*};
}

memory! {
    [] Buffer => pack_bytes(false);
    [T: Pod] DeviceBuffer<T> => pack_typed(false);
    [T: Pod] DeviceSlice<'_, T> => pack_typed(true);
    [T: Pod] DeviceSliceMut<'_, T> => pack_typed(false);
    [T: Pod] PinnedBuffer<T> => pack_typed(false);
}

macro_rules! references {
    ($($reference:ty => $pack:ident),*) => {$(
        impl<A: Argument + ?Sized> Argument for $reference {
            #[inline(always)]
            fn value(&self) -> Value<'_> {
                (**self).value()
            }

            #[inline(always)]
            fn add_uses<'a>(&'a self, submission: &mut Submission<'a>) -> Result<()> {
                (**self).add_uses(submission)
            }

            #[inline(always)]
            fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
                (**self).$pack(packer)
            }

            #[inline(always)]
            fn pack_shared<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
                (**self).pack_shared(packer)
            }
        }
    )*};
}

references!(&A => pack_shared, &mut A => pack);

impl<A: Argument> Argument for Option<A> {
    #[inline(always)]
    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Address(0), A::value)
    }

    #[inline(always)]
    fn add_uses<'a>(&'a self, submission: &mut Submission<'a>) -> Result<()> {
        self.as_ref().map_or(Ok(()), |argument| argument.add_uses(submission))
    }

    #[inline(always)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        match self {
            Some(argument) => argument.pack(packer),
            None => packer.push(self.value()),
        }
    }

    #[inline(always)]
    fn pack_shared<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        match self {
            Some(argument) => argument.pack_shared(packer),
            None => packer.push(self.value()),
        }
    }
}

/// All the arguments of a launch: a tuple of up to 24 [`Argument`]s, or a slice of any length.
pub trait Arguments {
    /// Checks and packs each in turn.
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()>;
}

impl<A: Argument> Arguments for &[A] {
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        packer.check_count(self.len())?;
        self.iter().try_for_each(|argument| argument.pack(packer))
    }
}

macro_rules! tuples {
    (@one $($name:ident)*) => {
        #[allow(non_snake_case, unused_variables, reason = "each element is named after its type, and there may be none")]
        impl<$($name: Argument),*> Arguments for ($($name,)*) {
            #[inline(always)]
            fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
                let ($($name,)*) = self;
                packer.check_count(<[&str]>::len(&[$(stringify!($name)),*]))?;
                $($name.pack(packer)?;)*
                Ok(())
            }
        }
    };
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P Q R S T U V W X);
