//! The PTX that is kept beside machine code: one text, so that whatever stores object code can store it.

use super::{CodeKind, ObjectCode, image};
use crate::Result;

/// What follows this line is only for running. It exists only where the CPU device made the link, so
/// signatures from it would let a launch pass there that a GPU gets wrong.
const RUNNABLE_MARK: &str = "\n// cupria: what the CPU device runs\n";

/// The part of the text that signatures are read from.
pub(super) fn declared(text: &str) -> &str {
    text.split_once(RUNNABLE_MARK).map_or(text, |(declared, _)| declared)
}

/// The part of the text that a driver is offered.
pub(super) fn runnable(text: &str) -> &str {
    text.split_once(RUNNABLE_MARK).map_or(text, |(_, runnable)| runnable)
}

/// Each part is any number of PTX modules, one after the other.
#[derive(Default)]
pub(crate) struct StoredPtx {
    declared: String,
    runnable: String,
}

impl StoredPtx {
    pub(crate) fn of(code: &ObjectCode) -> Result<Self> {
        let text = code.ptx_text()?;
        let text = text.split('\0').next().unwrap_or_default();
        Ok(Self { declared: declared(text).into(), runnable: runnable(text).into() })
    }

    /// That of a link's result. If the `optimised` cubin embeds PTX, that stands for all that was compiled.
    pub(crate) fn of_link(inputs: &[ObjectCode], optimised: Option<&[u8]>) -> Result<Self> {
        let embedded = optimised.and_then(image::embedded_ptx);
        let has_embedded = embedded.is_some();
        let mut all = embedded.map(|ptx| Self { declared: ptx.clone(), runnable: ptx }).unwrap_or_default();
        for input in inputs {
            let code = input.image()?;
            let is_embedded =
                has_embedded && (input.kind() != CodeKind::Cubin || image::embedded_ptx(code).is_some());
            if !is_embedded && !image::is_whole_program(code) {
                let Self { declared, runnable } = Self::of(input)?;
                append(&mut all.declared, &declared);
                append(&mut all.runnable, &runnable);
            }
        }
        Ok(all)
    }

    pub(crate) fn run_instead(&mut self, other: Self) {
        self.runnable = other.runnable;
    }

    pub(crate) fn into_runnable(self) -> Option<String> {
        Some(self.runnable).filter(|text| !text.is_empty())
    }

    pub(crate) fn into_text(self) -> Option<String> {
        if self.declared == self.runnable {
            return self.into_runnable();
        }
        Some([self.declared.as_str(), RUNNABLE_MARK, &self.runnable].concat())
    }
}

fn append(modules: &mut String, more: &str) {
    if !modules.is_empty() && !more.is_empty() {
        modules.push('\n');
    }
    modules.push_str(more);
}
