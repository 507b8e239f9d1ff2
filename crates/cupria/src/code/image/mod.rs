//! Looks inside cubins, fatbins and what else a linker takes, with no help from NVIDIA's libraries.

#[cfg(test)]
mod fuzz;
mod linkable;
#[cfg(test)]
mod tests;

use cupria_ptx::cubin;
pub(crate) use cupria_ptx::cubin::{
    Layouts, architecture, embedded_ptx, is_whole_program, kernels, variables,
};
use cupria_ptx::fatbin::{self, field};
pub(crate) use linkable::{check as check_for_link, definitions};

use crate::CodeKind;

pub(super) fn kind_of(code: &[u8]) -> Option<CodeKind> {
    Some(match code {
        _ if cubin::is_for_host(code) => CodeKind::Object,
        _ if code.starts_with(&cubin::MAGIC) => CodeKind::Cubin,
        _ if code.starts_with(&fatbin::MAGIC) => CodeKind::Fatbin,
        _ if code.starts_with(&object::archive::MAGIC) => CodeKind::Library,
        _ if code.starts_with(&linkable::CONTAINER_MAGIC) => CodeKind::LtoIr,
        _ => memchr::memmem::find(crate::text::up_to_nul(code), b".version").map(|_| CodeKind::Ptx)?,
    })
}

/// Refuses a cubin or a fatbin whose headers point past its end. Any other kind of input passes.
///
/// The driver takes an image with no length and trusts those headers, so it crashes on a short one.
pub(crate) fn check(bytes: &[u8]) -> Result<(), String> {
    let (kind, outcome) = if bytes.starts_with(&cubin::MAGIC) {
        ("cubin", cubin::check(bytes))
    } else if bytes.starts_with(&fatbin::MAGIC) {
        ("fatbin", check_fatbin(bytes))
    } else {
        return Ok(());
    };
    outcome.map_err(|cause| format!("the {kind} of {} bytes is cut short or damaged: {cause}", bytes.len()))
}

fn check_fatbin(bytes: &[u8]) -> Result<(), String> {
    fatbin::check(bytes, |entry| if entry.starts_with(&cubin::MAGIC) { cubin::check(entry) } else { Ok(()) })
}
