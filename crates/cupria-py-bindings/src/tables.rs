//! The shape of the generated tables.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use cupria_sys::erased::Erased;
use pyo3::sync::PyOnceLock;

use crate::enums::EnumClass;
use crate::generated::{HandleKind, MODULES};
use crate::struct_class::StructClass;

pub(crate) struct Module {
    /// Such as `driver`.
    pub library: &'static str,
    /// The C type of a status.
    pub status: &'static str,
    /// The exception of a library that raises. The others return their status, and keep their C names.
    pub error: Option<&'static str>,
    /// Those that the module names. Upstream gives some libraries' handles as plain integers.
    pub handles: &'static [HandleKind],
    pub enums: &'static [Enum],
    pub constants: &'static [(&'static str, i64)],
    /// A line for each struct and function.
    pub declarations: &'static str,
    pub erased: fn(&str) -> Option<Erased>,
    pub records: OnceLock<Vec<StructClass>>,
}

impl Module {
    pub fn named(library: &str) -> Option<&'static Self> {
        MODULES.iter().find(|module| module.library == library)
    }

    pub fn python_name(&self) -> String {
        python_name(self.library)
    }

    pub fn handle(&self, name: &str) -> Option<HandleKind> {
        self.handles.iter().copied().find(|kind| kind.name() == name)
    }

    pub fn status_enum(&self) -> Option<&'static Enum> {
        self.enums.iter().find(|table| table.c_name == self.status)
    }

    /// The name and the other columns of each line that starts with `kind`.
    pub fn lines(&self, kind: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.declarations
            .lines()
            .filter_map(move |line| line.strip_prefix(kind)?.trim_start().split_once('\t'))
    }

    pub fn records(&'static self) -> &'static [StructClass] {
        let class = |(name, columns)| StructClass::new(self, name, columns);
        self.records.get_or_init(|| self.lines("record").map(class).collect())
    }

    pub fn record(&'static self, name: &str) -> Option<&'static StructClass> {
        self.records().iter().find(|class| class.name == name)
    }
}

/// What a library's classes and functions give as their `__module__`.
pub(crate) fn python_name(library: &str) -> String {
    let package = if IS_DROP_IN.load(Ordering::Relaxed) { "cuda" } else { "cupria" };
    format!("{package}.bindings.{}", module_path(library))
}

/// Where a module lies within the bindings: `nvrtc_v2` is `_v2.nvrtc`.
pub(crate) fn module_path(library: &str) -> String {
    library.strip_suffix("_v2").map_or_else(|| library.into(), |library| format!("_v2.{library}"))
}

static IS_DROP_IN: AtomicBool = AtomicBool::new(false);

/// Has the classes and functions that are made from now on say that they are of `cuda.bindings`.
#[pyo3::pyfunction]
pub fn answer_as_cuda() {
    IS_DROP_IN.store(true, Ordering::Relaxed);
}

pub(crate) struct Enum {
    pub library: &'static str,
    pub c_name: &'static str,
    pub name: &'static str,
    /// What the members' C names lose in Python.
    pub prefix: &'static str,
    pub members: fn() -> Vec<(&'static str, i64)>,
    pub class: PyOnceLock<EnumClass>,
}

pub(crate) struct Handle {
    pub library: &'static str,
    pub name: &'static str,
    pub storage: Storage,
    /// The driver's class for the same C type, or this one itself.
    pub base: HandleKind,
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
        status: $status:ident,
        error: $error:expr,
        handles { $($handle:ident: $storage:ident $(extends $base:ident)?,)* }
        shared_handles { $($shared:ident,)* }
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
            library: stringify!($module),
            name: stringify!($handle),
            base: [$(HandleKind::$base,)? HandleKind::$handle][0],
            storage: Storage::$storage,
        },)*)*];

        pub(crate) static MODULES: [Module; [$(stringify!($module),)*].len()] = [$(Module {
            library: stringify!($module),
            status: stringify!($status),
            error: $error,
            declarations: include_str!(concat!("../tables/", stringify!($module), ".txt")),
            erased: $crate::tables::libraries::$module::erased,
            records: std::sync::OnceLock::new(),
            handles: if Option::<&str>::is_none(&$error) { &[$(HandleKind::$handle,)* $(HandleKind::$shared,)*] } else { &[] },
            enums: {
                static ENUMS: [Enum; [$(stringify!($enum),)* $(stringify!($spelled),)*].len()] = [$(Enum {
                    library: stringify!($module),
                    c_name: stringify!($enum),
                    name: [$(stringify!($short),)? stringify!($enum)][0],
                    prefix: stringify!($($prefix)?),
                    members: || {
                        let members = $crate::tables::libraries::$module::$enum::MEMBERS.iter();
                        members.map(|(name, member)| (*name, i64::from(member.0))).collect()
                    },
                    class: pyo3::sync::PyOnceLock::new(),
                },)* $(Enum {
                    library: stringify!($module),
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

}

/// `cupria_sys`, with an empty stand-in where it has no cuFile.
pub(crate) mod libraries {
    pub use cupria_sys::{nvrtc as nvrtc_v2, *};

    #[cfg(not(target_os = "linux"))]
    pub mod cufile {
        pub fn erased(_: &str) -> Option<cupria_sys::erased::Erased> {
            None
        }
    }
}
