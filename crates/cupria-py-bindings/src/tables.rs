//! The shape of the generated tables.

use pyo3::sync::PyOnceLock;

use crate::enums::EnumClass;
use crate::generated::HandleKind;

pub(crate) struct Module {
    /// The full name, such as `cupria.bindings.driver`.
    pub name: &'static str,
    /// Those that the module names. Upstream gives some libraries' handles as plain integers.
    pub handles: &'static [HandleKind],
    pub enums: &'static [Enum],
    pub constants: &'static [(&'static str, i64)],
}

pub(crate) struct Enum {
    pub c_name: &'static str,
    pub name: &'static str,
    /// What the members' C names lose in Python.
    pub prefix: &'static str,
    pub members: fn() -> Vec<(&'static str, i64)>,
    pub class: PyOnceLock<EnumClass>,
}

pub(crate) struct Handle {
    pub module: &'static str,
    pub name: &'static str,
    pub storage: Storage,
}

/// The C type that a handle holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    Pointer,
    U64,
    U32,
    I32,
}

macro_rules! tables {
    ($($module:ident {
        lists_handles: $lists_handles:literal,
        handles { $($handle:ident: $storage:ident,)* }
        enums { $($enum:ident $(as $short:ident without $prefix:ident)?,)* }
        spelled_enums { $($spelled:ident { $($member:ident = $number:literal,)* },)* }
        constants { $($constant:ident = $value:expr,)* }
    })*) => {
        use $crate::tables::{Enum, Handle, Module, Storage};

        /// A handle class, by its C name.
        #[allow(missing_docs, non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum HandleKind { $($($handle,)*)* }

        impl HandleKind {
            pub(crate) const ALL: &[Self] = &[$($(Self::$handle,)*)*];
        }

        /// Indexed by [`HandleKind`].
        pub(crate) static HANDLES: [Handle; HandleKind::ALL.len()] = [$($(Handle {
            module: tables!(@name $module),
            name: stringify!($handle),
            storage: Storage::$storage,
        },)*)*];

        pub(crate) static MODULES: &[Module] = &[$(Module {
            name: tables!(@name $module),
            handles: if $lists_handles { &[$(HandleKind::$handle,)*] } else { &[] },
            enums: {
                static ENUMS: [Enum; [$(stringify!($enum),)* $(stringify!($spelled),)*].len()] = [$(Enum {
                    c_name: stringify!($enum),
                    name: [$(stringify!($short),)? stringify!($enum)][0],
                    prefix: stringify!($($prefix)?),
                    members: || {
                        let members = cupria_sys::$module::$enum::MEMBERS.iter();
                        members.map(|(name, member)| (*name, i64::from(member.0))).collect()
                    },
                    class: pyo3::sync::PyOnceLock::new(),
                },)* $(Enum {
                    c_name: concat!(stringify!($module), stringify!($spelled)),
                    name: stringify!($spelled),
                    prefix: "",
                    members: || [$((stringify!($member), $number),)*].to_vec(),
                    class: pyo3::sync::PyOnceLock::new(),
                },)*];
                &ENUMS
            },
            constants: &[$((stringify!($constant), $value),)*],
        },)*];
    };
    (@name $module:ident) => { concat!("cupria.bindings.", stringify!($module)) };
}
