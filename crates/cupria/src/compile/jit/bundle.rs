//! One file with a source's kernels for several architectures, which needs no compiler where it is used.
//!
//! Format 1 is [`TAG`], the format's number as 4 bytes, the parts, and the XXH3-128 of all that. Each part follows its
//! length as 8 bytes, and all numbers are little-endian. The first part has the [declarations](write_declarations). Then
//! each architecture has its name, and its cubin with the PTX, types and symbols, in the stored form of a [`CacheEntry`].

use xxhash_rust::xxh3::xxh3_128;

use crate::code::architecture::is_compatible;
use crate::compile::declarations::{ArrayParameter, Declaration, TemplateParameter};
use crate::compile::{CacheEntry, parts};
use crate::{CodeKind, Error, ObjectCode, Result};

pub(super) const TAG: &[u8] = b"cupria bundle\0";
const FORMAT: u32 = 1;

pub(super) struct Bundle {
    pub declarations: Vec<Declaration>,
    pub images: Vec<(String, ObjectCode)>,
}

/// A line for each kernel: its name and then, after tabs, its template's parameters. Each of those is words: its name,
/// whether it has a default, and for each array of that type its position, whether that is sure and whether it is complex.
fn write_declarations(declarations: &[Declaration]) -> String {
    let mut text = String::new();
    for declaration in declarations {
        text += &declaration.name;
        for TemplateParameter { name, is_optional, arrays } in &declaration.template {
            text += &format!("\t{name} {is_optional}");
            for ArrayParameter { position, is_sure, is_complex } in arrays {
                text += &format!(" {position} {is_sure} {is_complex}");
            }
        }
        text.push('\n');
    }
    text
}

fn read_declaration(line: &str) -> Option<Declaration> {
    let array = |[position, is_sure, is_complex]: &[&str; 3]| {
        Some(ArrayParameter {
            position: position.parse().ok()?,
            is_sure: is_sure.parse().ok()?,
            is_complex: is_complex.parse().ok()?,
        })
    };
    let parameter = |text: &str| {
        let words = Vec::from_iter(text.split(' '));
        let ([name, is_optional], arrays) = words.split_first_chunk()?;
        let arrays = arrays.as_chunks().0.iter().map(array).collect::<Option<_>>()?;
        Some(TemplateParameter { name: (*name).to_owned(), is_optional: is_optional.parse().ok()?, arrays })
    };
    let mut fields = line.split('\t');
    let name = fields.next()?.to_owned();
    Some(Declaration { name, is_private: false, template: fields.map(parameter).collect::<Option<_>>()? })
}

/// The number of an architecture such as `sm_90a`, and its suffix.
fn split_architecture(name: &str) -> Option<(usize, &str)> {
    let rest = name.strip_prefix("sm_")?;
    let number = rest.trim_end_matches(['a', 'f']);
    Some((number.parse().ok()?, &rest[number.len()..]))
}

impl Bundle {
    pub fn check_architecture(name: &str) -> Result<()> {
        split_architecture(name).map(drop).ok_or_else(|| {
            Error::invalid(format!(
                "a bundle's architectures are real ones, such as sm_90, not {name:?}; each has its PTX"
            ))
        })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = [TAG, &FORMAT.to_le_bytes()].concat();
        parts::push(&mut bytes, write_declarations(&self.declarations).as_bytes());
        for (architecture, code) in &self.images {
            parts::push(&mut bytes, architecture.as_bytes());
            parts::push(&mut bytes, &CacheEntry::of(code)?.into_bytes());
        }
        bytes.extend(xxh3_128(&bytes).to_le_bytes());
        Ok(bytes)
    }

    /// `name` is for messages.
    pub fn read(bytes: &[u8], name: &str) -> Result<Self> {
        let refusal = |problem: &str| Error::invalid(format!("{name} {problem}"));
        let rest = bytes.strip_prefix(TAG).ok_or_else(|| refusal("is not a bundle from `cupria compile`"))?;
        if let Some(format @ 2..) = rest.first_chunk().map(|format| u32::from_le_bytes(*format)) {
            return Err(refusal(&format!(
                "is in format {format}, and this cupria reads format {FORMAT}; upgrade it"
            )));
        }
        let (checked, _) = bytes
            .split_last_chunk()
            .filter(|(checked, checksum)| **checksum == xxh3_128(checked).to_le_bytes())
            .unzip();
        checked
            .and_then(|checked| Self::of_parts(checked.get(TAG.len() + size_of::<u32>()..)?, name))
            .ok_or_else(|| {
                refusal("is damaged or cut short; a copy as text, which changes line ends, does that")
            })
    }

    fn of_parts(stored: &[u8], name: &str) -> Option<Self> {
        let parts = parts::split(stored)?;
        let (declarations, images) = parts.split_first()?;
        let image = |&[architecture, entry]: &[&[u8]; 2]| {
            let code = CacheEntry::from(entry.to_vec()).restore(CodeKind::Cubin, name)?;
            Some((str::from_utf8(architecture).ok()?.to_owned(), code))
        };
        Some(Self {
            declarations: str::from_utf8(declarations)
                .ok()?
                .lines()
                .map(read_declaration)
                .collect::<Option<_>>()?,
            images: images.as_chunks().0.iter().map(image).collect::<Option<_>>()?,
        })
    }

    /// The latest machine code that a device of this architecture runs, or else the latest PTX.
    pub fn code_for(&self, architecture: &str) -> Result<ObjectCode> {
        let device = split_architecture(architecture).map_or(0, |(number, _)| number);
        let rank = |name: &str| {
            let (number, suffix) = split_architecture(name)?;
            let is_native = if suffix == "a" { number == device } else { is_compatible(number, device) };
            (is_native || (suffix.is_empty() && number < device)).then_some((is_native, number, suffix.len()))
        };
        let best = self
            .images
            .iter()
            .filter_map(|(name, code)| Some((rank(name)?, code)))
            .max_by_key(|found| found.0);
        match best {
            Some(((true, ..), code)) => Ok(code.clone()),
            Some((_, code)) => Ok(code.replaced_by_ptx(code.ptx_text()?.into_owned())),
            None => Err(Error::invalid(format!(
                "the bundle is for {}, which a device of {architecture} cannot run; compile it with --arch {architecture} too",
                Vec::from_iter(self.images.iter().map(|(name, _)| name.as_str())).join(", ")
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &[u8] = include_bytes!("../../../tests/data/bundle-1.cupria");

    #[test]
    fn format_1_stays_readable() {
        let bundle = Bundle::read(STORED, "").unwrap();
        assert_eq!(bundle.declarations[0].to_string(), "fill<T>");
        assert_eq!(bundle.code_for("sm_80").unwrap().symbols()[0].0, "::fill<float>");
    }

    #[test]
    fn a_device_gets_the_best_code_that_it_runs() {
        let code =
            |name: &str| ObjectCode::builder(CodeKind::Cubin, vec![1]).name(name).ptx("ptx".into()).build();
        let images = ["sm_80", "sm_86", "sm_90a", "sm_100f"].map(|name| (name.to_owned(), code(name))).into();
        let bundle = Bundle { declarations: Vec::new(), images };
        let chosen =
            |device| bundle.code_for(device).map(|code| format!("{} {}", code.name(), code.kind())).ok();
        for (device, expected) in [
            ("sm_80", "sm_80 cubin"),
            ("sm_89", "sm_86 cubin"),
            ("sm_90", "sm_90a cubin"),
            ("sm_103", "sm_100f cubin"),
            ("sm_120", "sm_86 ptx"),
        ] {
            assert_eq!(chosen(device).unwrap(), expected);
        }
        assert_eq!(chosen("sm_75"), None);
    }

    #[test]
    fn fuzz_bundles() {
        let parts = STORED[TAG.len() + 4..STORED.len() - 16].to_vec();
        crate::fuzz::run("bundles", &[parts], |bytes| Bundle::of_parts(bytes, "").is_some());
    }
}
