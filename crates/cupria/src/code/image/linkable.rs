//! The inputs of a linker: cubins and fatbins, and also LTO IR, host objects and archives of them.

use object::archive;
use object::read::archive::{ArchiveFile, ArchiveSymbol};

use super::{cubin, fatbin, field};
use crate::CodeKind;

/// The container that NVIDIA's compilers wrap LTO IR in. It does not record its own length.
pub(super) const CONTAINER_MAGIC: [u8; 4] = 0x7f4e_43ed_u32.to_le_bytes();
/// Where the container's header says that its payload starts.
const CONTAINER_PAYLOAD_FIELD: usize = 20;
/// No header of LTO IR, in a container or as LLVM bitcode, is shorter.
const SHORTEST_IR: usize = 24;
/// The section of a host object whose fatbins take part in a link.
const RELOCATABLE_SECTION: &str = "__nv_relfatbin\0";
/// The one whose code is linked already.
const LINKED_SECTION: &str = ".nv_fatbin\0";
/// A member's name is a path. Any number of members may share it, and each costs a search for its end.
const LONGEST_NAME: usize = 4096;

/// Refuses input whose headers point past its end, or that has no header of a linkable format.
pub(crate) fn check(kind: CodeKind, code: &[u8]) -> Result<(), String> {
    let outcome = if code.starts_with(&cubin::MAGIC) {
        check_elf(code)
    } else if code.starts_with(&fatbin::MAGIC) {
        super::check_fatbin(code)
    } else if code.starts_with(&archive::MAGIC) {
        check_archive(code)
    } else if code.starts_with(&CONTAINER_MAGIC) {
        check_container(code)
    } else if kind == CodeKind::Ptx && code.first().is_some_and(|&byte| byte != 0)
        || kind == CodeKind::LtoIr && code.len() >= SHORTEST_IR
    {
        Ok(())
    } else {
        Err("it does not start as one does".to_owned())
    };
    outcome.map_err(|cause| format!("the {kind} of {} bytes is cut short or damaged: {cause}", code.len()))
}

fn check_elf(file: &[u8]) -> Result<(), String> {
    cubin::check(file)?;
    fatbins_of(file).try_for_each(super::check_fatbin).map_err(|cause| format!("in its fatbin, {cause}"))
}

fn fatbins_of(host_object: &[u8]) -> impl Iterator<Item = &[u8]> {
    let sections = cubin::sections(host_object, &[RELOCATABLE_SECTION, LINKED_SECTION]);
    sections.into_iter().flat_map(fatbin::in_section)
}

fn check_archive(file: &[u8]) -> Result<(), String> {
    let archive = ArchiveFile::parse(file).map_err(|error| error.to_string())?;
    for member in archive.members() {
        let member = member.map_err(|error| error.to_string())?;
        if member.name().len() > LONGEST_NAME {
            return Err(format!("a member's name is longer than {LONGEST_NAME} bytes"));
        }
        let name = member.name().escape_ascii();
        let contents = member.data(file).map_err(|_| format!("{name} ends past the end"))?;
        let outcome = match field(contents, 0) {
            Some(cubin::MAGIC) => check_elf(contents),
            Some(fatbin::MAGIC) => super::check_fatbin(contents),
            _ => Ok(()),
        };
        outcome.map_err(|cause| format!("in {name}, {cause}"))?;
    }
    // A cut between two members shows only in the index.
    let is_inside = |symbol: ArchiveSymbol<'_>| {
        archive.member(symbol.offset()).is_ok_and(|member| member.name().len() <= LONGEST_NAME)
    };
    let mut index = archive.symbols().map_err(|error| error.to_string())?.into_iter().flatten();
    if archive.members().next().is_none() || !index.all(|symbol| symbol.is_ok_and(is_inside)) {
        return Err("a member is missing".to_owned());
    }
    Ok(())
}

fn check_container(container: &[u8]) -> Result<(), String> {
    match field(container, CONTAINER_PAYLOAD_FIELD).map(u32::from_le_bytes) {
        Some(start) if (start as usize).saturating_add(SHORTEST_IR) <= container.len() => Ok(()),
        _ => Err("its header describes more than there is".to_owned()),
    }
}

/// The names that no other input may define. LTO IR hides its own.
pub(crate) fn definitions(code: &[u8]) -> Vec<String> {
    match ArchiveFile::parse(code) {
        Ok(archive) => {
            let members = archive.members().map_while(Result::ok).filter_map(|member| member.data(code).ok());
            members.flat_map(definitions_of_object).collect()
        }
        Err(_) if code.starts_with(&fatbin::MAGIC) => definitions_of_fatbin(code),
        Err(_) => [definitions_of_object(code), definitions_of_module(code)].concat(),
    }
}

fn definitions_of_object(file: &[u8]) -> Vec<String> {
    let sections = cubin::sections(file, &[RELOCATABLE_SECTION]);
    sections.into_iter().flat_map(fatbin::in_section).flat_map(definitions_of_fatbin).collect()
}

fn definitions_of_fatbin(code: &[u8]) -> Vec<String> {
    // The other entries are the same code for other targets.
    let first = fatbin::entries(code).and_then(|mut entries| entries.find_map(fatbin::Entry::module));
    let module = first.filter(|module| !cubin::is_whole_program(module));
    module.map(|module| definitions_of_module(&module)).unwrap_or_default()
}

fn definitions_of_module(code: &[u8]) -> Vec<String> {
    match field(code, 0) {
        Some(cubin::MAGIC) => cubin::definitions(code).unwrap_or_default(),
        Some(CONTAINER_MAGIC) => Vec::new(),
        _ => {
            let text = String::from_utf8_lossy(code);
            cupria_ptx::read_definitions(&text).into_iter().flatten().map(String::from).collect()
        }
    }
}
