//! What is checked of a link's inputs before a linker sees them.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;

use super::LinkerBackend;
use crate::code::{StoredPtx, architecture, image};
use crate::{CodeKind, ObjectCode, Result};

/// The input's name in messages and logs.
pub(super) fn label(index: usize, input: &ObjectCode) -> String {
    match input.name() {
        "" => format!("input {}", index + 1),
        name => format!("input {} ({})", index + 1, name.replace('\0', " ")),
    }
}

pub(super) fn c_label(index: usize, input: &ObjectCode) -> CString {
    CString::new(label(index, input)).unwrap_or_default()
}

/// Refuses inputs that would crash the linker, or that it would accept with a wrong result.
pub(super) fn check(backend: LinkerBackend, inputs: &[ObjectCode]) -> Result<()> {
    let mut definers = HashMap::new();
    for (index, input) in inputs.iter().enumerate() {
        let refuse = |problem: String| backend.refusal(format_args!("{}: {problem}", label(index, input)));
        let code = input.image().map_err(|error| refuse(error.to_string()))?;
        // What the CPU device's own linker calls a cubin is text.
        let is_text = input.kind() == CodeKind::Cubin && code.starts_with(cupria_ptx::JOINED_MARK.as_bytes());
        image::check_for_link(if is_text { CodeKind::Ptx } else { input.kind() }, code).map_err(refuse)?;
        if backend == LinkerBackend::NvJitLink && image::is_whole_program(code) {
            crate::warn(&format!(
                "nvJitLink leaves out {}, which is not relocatable: compile it with relocatable_device_code",
                label(index, input)
            ));
        } else if inputs.len() > 1 {
            // nvJitLink would print a complaint, keep the first definition and report success.
            for name in image::definitions(code) {
                if let Some(first) = definers.insert(name.clone(), index).filter(|&first| first != index) {
                    return Err(backend.refusal(format_args!(
                        "Multiple definition of '{name}' in {}, first defined in {}",
                        label(index, input),
                        label(first, &inputs[first])
                    )));
                }
            }
        }
    }
    Ok(())
}

/// Refuses a cubin that no rule of compatibility allows for `target`, since nvJitLink's own refusal has a cost.
pub(super) fn check_architectures(inputs: &[ObjectCode], target: usize) -> Result<()> {
    for (index, input) in inputs.iter().enumerate() {
        let code = input.image()?;
        if let Some(found) = image::architecture(code).filter(|_| !image::is_whole_program(code))
            && !architecture::is_compatible(found, target)
        {
            return Err(LinkerBackend::NvJitLink.refusal(format_args!(
                "{} is a cubin for sm_{found}, and the option arch asks for sm_{target}",
                label(index, input)
            )));
        }
    }
    Ok(())
}

/// Every input's name expressions. The first of equal names wins.
pub(super) fn symbols(inputs: &[ObjectCode]) -> Vec<(String, String)> {
    let mut seen = HashSet::new();
    inputs.iter().flat_map(ObjectCode::symbols).filter(|(name, _)| seen.insert(name)).cloned().collect()
}

/// The linkers report success for a variable or a function that two inputs declare differently, and the kernel then
/// computes with the wrong bytes. Only PTX shows that.
pub(super) fn check_agreement(backend: LinkerBackend, inputs: &[ObjectCode]) -> Result<()> {
    let mut texts = Vec::new();
    for input in inputs.iter().filter(|input| matches!(input.kind(), CodeKind::Ptx | CodeKind::Cubin)) {
        if !image::is_whole_program(input.image()?) {
            texts.extend(StoredPtx::of(input)?.into_runnable());
        }
    }
    if texts.len() < 2 {
        return Ok(());
    }
    // The linker may know syntax that the parser does not.
    let parts = texts.iter().flat_map(|text| cupria_ptx::split_modules(text));
    let modules = parts.filter_map(|part| cupria_ptx::parse(part).ok()).collect();
    cupria_ptx::check_agreement(modules)
        .map_err(|error| backend.refusal(format_args!("the inputs disagree: {error}")))
}
