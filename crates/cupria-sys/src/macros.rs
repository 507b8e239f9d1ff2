//! What the generated declarations expand to.

macro_rules! c_handle {
    ($name:ident) => {
        /// An opaque handle.
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub *mut c_void);

        impl $name {
            /// Whether the handle is null.
            pub const fn is_null(self) -> bool {
                self.0.is_null()
            }
        }

        // SAFETY: Rust never reads through a handle, and every call that takes one is unsafe.
        unsafe impl Send for $name {}
        // SAFETY: as for `Send`.
        unsafe impl Sync for $name {}
    };
}

macro_rules! c_enum {
    ($name:ident($integer:ty) { $($member:ident = $value:expr,)* }) => {
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub $integer);

        impl $name {
            $(pub const $member: Self = Self($value);)*

            /// Every member with its name, in the header's order. A value may have several names.
            pub const MEMBERS: &'static [(&'static str, Self)] = &[$((stringify!($member), Self::$member)),*];

            /// The first name of this value, if the headers have one.
            #[inline]
            pub fn name(self) -> Option<&'static str> {
                Self::MEMBERS.iter().find(|(_, member)| *member == self).map(|(name, _)| *name)
            }
        }

        impl std::fmt::Debug for $name {
            #[inline]
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.name() {
                    Some(name) => formatter.write_str(name),
                    None => formatter.debug_tuple(stringify!($name)).field(&self.0).finish(),
                }
            }
        }
    };
}

macro_rules! c_record {
    ($(#[$attribute:meta])* struct $name:ident { $($field:ident: $type:ty,)* }) => {
        #[repr(C)]
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name { $(pub $field: $type,)* }

        c_record!(@default $name);
    };
    ($(#[$attribute:meta])* union $name:ident { $($field:ident: $type:ty,)* }) => {
        #[repr(C)]
        $(#[$attribute])*
        #[derive(Clone, Copy)]
        pub union $name { $(pub $field: $type,)* }

        impl std::fmt::Debug for $name {
            #[inline]
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }

        c_record!(@default $name);
    };
    (@default $name:ident) => {
        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: every field is made of numbers, raw pointers and optional callbacks.
                unsafe { std::mem::zeroed() }
            }
        }
    };
}

/// Declares all of a library's functions. One that shows no result returns the library's status.
macro_rules! c_functions {
    (
        status: $status:ident;
        $(
            $(#[$doc:meta])*
            [$symbol:literal @ $version:literal $(or $fallback:literal)? $(, also $other_name:ident)*]
            fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $(-> $result:ty)?;
        )*
    ) => {
        #[allow(clippy::enum_variant_names, reason = "they are the C names")]
        enum Index { $($name,)* }

        const COUNT: usize = [$(Index::$name),*].len();

        /// Every function of the library.
        pub static FUNCTIONS: [$crate::Function; COUNT] = [$($crate::Function {
            name: stringify!($name),
            symbol: $symbol,
            version: $version,
            fallback_version: c_functions!(@first $(Some($fallback),)? None),
        },)*];

        pub(crate) static SLOTS: [$crate::table::Slot; COUNT] = [const { $crate::table::Slot::new() }; COUNT];

        /// The function `name`, for callers that learn its signature at run time.
        #[cfg(feature = "erased")]
        pub fn erased(name: &str) -> Option<$crate::erased::Erased> {
            use $crate::erased::{Callable, Erased, Thunk};
            static THUNKS: [Thunk; COUNT] = [$(<pfn::$name as Callable>::call,)*];
            Erased::find::<$status>(name, &THUNKS)
        }

        /// The C type of each function.
        pub mod pfn {
            use super::*;
            $(pub type $name =
                unsafe extern "C" fn($($parameter: $type),*) -> c_functions!(@first_type $($result,)? $status);)*
            $($(pub use self::$name as $other_name;)*)*
        }

        /// The [`Entry`](crate::Entry) of each function: its symbol, its version and its address.
        pub mod entry {
            use super::*;
            $(pub const $name: $crate::Entry<$status, pfn::$name> = {
                // SAFETY: the type and the index are those of one function.
                unsafe { $crate::Entry::new(Index::$name as u16) }
            };)*
            $($(pub use self::$name as $other_name;)*)*
        }

        $(
            $(#[$doc])*
            ///
            /// # Safety
            ///
            /// The arguments must meet the C function's requirements.
            #[inline(always)]
            pub unsafe fn $name($($parameter: $type),*)
                -> Result<c_functions!(@first_type $($result,)? ()), $crate::Error<$status>>
            {
                let function = entry::$name.get()?;
                // SAFETY: a `Resolver` promises the signature, and the contract gives valid arguments.
                let result = unsafe { function($($parameter),*) };
                c_functions!(@first $(Ok::<$result, _>(result),)? entry::$name.check(result))
            }

            $(pub use self::$name as $other_name;)*
        )*
    };
    (@first $first:expr $(, $rest:expr)?) => { $first };
    (@first_type $first:ty $(, $rest:ty)?) => { $first };
}

/// The table and the error types of a library that `$resolver` finds, and that nothing replaces.
macro_rules! c_library {
    ($title:literal, $status:ident::$success:ident, $resolver:expr $(, $describe:ident)?) => {
        #[doc = concat!("A failed call of ", $title, ".")]
        pub type Error = $crate::Error<$status>;

        /// The cause of an [`Error`].
        pub type ErrorKind = $crate::ErrorKind<$status>;

        static TABLE: $crate::table::Table =
            $crate::table::Table::new($title, &FUNCTIONS, $crate::resolver::Choice::new(&$resolver));

        impl $crate::Status for $status {
            const SUCCESS: Self = Self::$success;
        }

        impl $crate::table::Library for $status {
            fn table() -> &'static $crate::table::Table {
                &TABLE
            }

            #[inline]
            fn slots() -> &'static [$crate::table::Slot] {
                &SLOTS
            }

            $(fn describe(self) -> String {
                $describe(self)
            })?
        }
    };
}
