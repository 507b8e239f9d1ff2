//! Writes the tables of cupria-py-bindings, and the stubs of the modules that they fill.

mod declarations;
mod nvml;
mod requests;
mod roles;
mod short_enums;
mod spelling;
mod structures;
mod stub;

use anyhow::{Context, Result};

use self::declarations::Declarations;
use self::roles::Roles;
use super::{File, NOTICE};
use crate::api::{Api, Enum, Scalar, Type};
use crate::library::{Library, NVRTC, NVRTC_V2};

pub fn files(apis: &[(&Library, Api)]) -> Result<Vec<File>> {
    let mut files = Vec::new();
    let mut tables = String::new();
    let (_, nvrtc) = apis.iter().find(|(library, _)| library.name == NVRTC.name).context("no NVRTC")?;
    for (library, api) in apis.iter().map(|(library, api)| (*library, api)).chain([(&NVRTC_V2, nvrtc)]) {
        let module = Module::new(library, api, &apis[0].1)?;
        let declarations =
            Declarations::new(&module).with_context(|| format!("in the roles of {}", library.name))?;
        let path = format!("crates/cupria-py-bindings/tables/{}.txt", library.name);
        files.push(File { path, text: format!("# {NOTICE}\n{}", declarations.table()) });
        files.push(stub::stub(&module, &declarations));
        tables += &module.tables();
    }
    let text = format!("// {NOTICE}\n\ntables! {{\n{tables}}}\n");
    files.push(File { path: "crates/cupria-py-bindings/src/generated.rs".into(), text });
    Ok(files)
}

/// What one module of `cupria.bindings` holds.
struct Module<'a> {
    name: &'a str,
    status: &'a str,
    dropped_prefix: Option<&'a str>,
    api: &'a Api,
    driver: &'a Api,
    /// Each class with its variant of `Storage`.
    handles: Vec<(&'a str, &'static str)>,
    /// An alias of an enum is a class of its own, as upstream has it.
    enums: Vec<(&'a str, &'a Enum)>,
    /// Enums whose Python names follow no single rule, under those names.
    spelled_enums: Vec<Enum>,
    roles: Roles,
}

impl<'a> Module<'a> {
    fn new(library: &'a Library, api: &'a Api, driver: &'a Api) -> Result<Self> {
        let mut handles: Vec<_> = api.handles.iter().map(|name| (name.as_str(), "Pointer")).collect();
        let mut enums: Vec<_> = api.enums.iter().map(|item| (item.name.as_str(), item)).collect();
        for alias in &api.aliases {
            let name = alias.name.as_str();
            match api.canonical(&alias.ty) {
                Type::Pointer { .. } => handles.push((name, "Pointer")),
                Type::Scalar(Scalar::I32) => handles.push((name, "I32")),
                Type::Scalar(Scalar::U32) => handles.push((name, "U32")),
                // An opaque type is known by its address.
                Type::Scalar(Scalar::U64) | Type::Void => handles.push((name, "U64")),
                Type::Named(target) if api.is_handle(&target) => handles.push((name, "Pointer")),
                Type::Named(target) => enums.extend(api.enumeration(&target).map(|item| (name, item))),
                _ => {}
            }
        }
        let mut spelled_enums = Vec::new();
        match library.name {
            "nvml" => (enums, spelled_enums) = (Vec::new(), nvml::enums(api)),
            "cufile" => (enums, spelled_enums) = (Vec::new(), short_enums::cufile(api)),
            "cudla" => (enums, spelled_enums) = (Vec::new(), short_enums::cudla(api)),
            "nvrtc_v2" => spelled_enums = vec![short_enums::install_headers_flag(api)],
            _ => {}
        }
        // Of the handles that Python sees as integers, `cupria.core` shows those of its compilers.
        if library.python_drops_prefix.is_some() && !["nvjitlink", "nvvm"].contains(&library.name) {
            handles.clear();
        }
        Ok(Self {
            roles: Roles::of(library.name)?,
            name: library.name,
            status: library.status,
            dropped_prefix: library.python_drops_prefix,
            api,
            driver,
            handles,
            enums,
            spelled_enums,
        })
    }

    /// An enum's name in Python, and what its members' names lose there.
    fn spelling(&self, name: &'a str, enumeration: &'a Enum) -> (&'a str, &'a str) {
        let Some(prefix) = self.dropped_prefix else { return (name, "") };
        (name.trim_start_matches(prefix), enumeration.shared_prefix())
    }

    fn tables(&self) -> String {
        let section = |title: &str, rows: Vec<String>| {
            let rows: String = rows.iter().map(|row| format!("            {row},\n")).collect();
            format!("        {title} {{\n{rows}        }}\n")
        };

        let (shared, own): (Vec<_>, Vec<_>) = self.handles.iter().partition(|(name, _)| self.is_shared(name));
        let handles = own.iter().map(|(name, storage)| match self.api.from_driver.get(*name) {
            Some(base) => format!("{name}: {storage} extends {base}"),
            None => format!("{name}: {storage}"),
        });
        let enums = self.enums.iter().map(|(name, enumeration)| match self.spelling(name, enumeration) {
            (_, "") => (*name).to_owned(),
            (short, prefix) => format!("{name} as {short} without {prefix}"),
        });
        let spelled_enums = self.spelled_enums.iter().map(|Enum { name, members }| {
            let rows = members.iter().map(|(member, value)| format!("                {member} = {value},\n"));
            format!("{name} {{\n{}            }}", rows.collect::<String>())
        });
        let constants = self.api.constants.iter().filter(|_| self.dropped_prefix.is_none());
        let constants = constants.map(|item| format!("{} = {}", item.name, item.value));
        format!(
            "    {} {{\n        status: {},\n        error: {:?},\n{}{}{}{}{}    }}\n",
            self.name,
            self.status,
            self.error(),
            section("handles", handles.collect()),
            section("shared_handles", shared.iter().map(|(name, _)| (*name).into()).collect()),
            section("enums", enums.collect()),
            section("spelled_enums", spelled_enums.collect()),
            section("constants", constants.collect())
        )
    }

    /// Whether a handle is the driver's own class, as those of OpenGL are.
    fn is_shared(&self, name: &str) -> bool {
        let is_drivers =
            self.driver.is_handle(name) || self.driver.aliases.iter().any(|alias| alias.name == name);
        is_drivers && !std::ptr::eq(self.api, self.driver)
    }

    /// The exception of a library that raises.
    fn error(&self) -> Option<String> {
        self.dropped_prefix.map(|prefix| match prefix {
            "nvml" => "NvmlError".into(),
            "cudla" => "CudlaError".into(),
            "nvrtc" => "NvrtcError".into(),
            _ => format!("{prefix}Error"),
        })
    }
}
