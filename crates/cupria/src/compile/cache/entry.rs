//! What a cache keeps for one key, and its stored form.
//!
//! It is the code, the details and a [`Footer`]. The code comes first so that NVIDIA's tools can read
//! a stored cubin as it is. The details are texts, each after its length as 8 little-endian bytes: the PTX
//! that the code came from, or none; in format 2, the record of its kernels' C++ types; and then each name
//! expression and its symbol. An entry with no such record is written in format 1.

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::code::image;
use crate::compile::parts;
use crate::{CodeKind, ObjectCode, Result};

/// Of formats 1 and 2.
const TAGS: [[u8; 8]; 2] = [*b"cupria\x00\x01", *b"cupria\x00\x02"];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Footer {
    code_size: [u8; 8],
    /// Of all that comes before it, with a seed of 0 in format 1 and of 1 in format 2.
    checksum: [u8; 16],
    /// Its last byte is the format's number.
    tag: [u8; 8],
}

/// Code, with what a launch needs to know of it and the code does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CacheEntry {
    code: Vec<u8>,
    details: Vec<u8>,
    has_types: bool,
}

impl From<Vec<u8>> for CacheEntry {
    fn from(code: Vec<u8>) -> Self {
        Self { code, ..Self::default() }
    }
}

impl CacheEntry {
    /// The bytes that the stored form has besides those that count towards a cache's size.
    pub(super) const OVERHEAD: u64 = size_of::<Footer>() as u64;

    /// The code's bytes, its symbols, and the PTX and the C++ types that give its kernels' signatures.
    pub fn of(code: &ObjectCode) -> Result<Self> {
        let mut entry = Self::from(code.bytes()?.to_vec());
        entry.has_types = code.stored_types().is_some();
        if entry.has_types || code.stored_ptx().is_some() || !code.symbols().is_empty() {
            let symbols = code.symbols().iter().flat_map(|(name, symbol)| [name.as_str(), symbol]);
            let ptx = code.stored_ptx().unwrap_or_default();
            for text in [ptx].into_iter().chain(code.stored_types()).chain(symbols) {
                parts::push(&mut entry.details, text.as_bytes());
            }
        }
        Ok(entry)
    }

    /// The code alone.
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// The bytes that count towards a cache's size.
    pub fn size(&self) -> u64 {
        (self.code.len() + self.details.len()) as u64
    }

    /// The form for a store that holds only bytes: the code itself, where that is all there is to keep.
    pub fn into_bytes(self) -> Vec<u8> {
        if self.details.is_empty() { self.code } else { self.seal() }
    }

    pub(super) fn seal(self) -> Vec<u8> {
        let code_size = (self.code.len() as u64).to_le_bytes();
        let mut bytes = self.code;
        bytes.extend(self.details);
        bytes.extend(code_size);
        bytes.extend(xxh3_128_with_seed(&bytes, self.has_types.into()).to_le_bytes());
        bytes.extend(TAGS[usize::from(self.has_types)]);
        bytes
    }

    pub(super) fn unseal(mut bytes: Vec<u8>) -> Option<Self> {
        let end = bytes.len().checked_sub(size_of::<Footer>())?;
        let Footer { code_size, checksum, tag } = bytemuck::pod_read_unaligned(&bytes[end..]);
        let has_types = tag == TAGS[1];
        if !TAGS.contains(&tag)
            || checksum != xxh3_128_with_seed(&bytes[..end + code_size.len()], has_types.into()).to_le_bytes()
        {
            return None;
        }
        let code_size = usize::try_from(u64::from_le_bytes(code_size)).ok()?;
        let details = bytes.get(code_size..end)?.to_vec();
        bytes.truncate(code_size);
        Some(Self { code: bytes, details, has_types })
    }

    /// The object code, unless the entry is not whole.
    pub(in crate::compile) fn restore(self, kind: CodeKind, name: &str) -> Option<ObjectCode> {
        let is_sealed = self.details.is_empty() && TAGS.iter().any(|tag| self.code.ends_with(tag));
        let Self { code, details, has_types } = if is_sealed { Self::unseal(self.code)? } else { self };
        if details.is_empty()
            && (code.is_empty()
                || kind == CodeKind::Cubin
                    && !(CodeKind::of(&code) == Some(kind) && image::check(&code).is_ok()))
        {
            return None;
        }
        let text = |part| str::from_utf8(part).ok().map(str::to_owned);
        let mut texts =
            parts::split(&details)?.into_iter().map(text).collect::<Option<Vec<_>>>()?.into_iter();
        let mut builder = ObjectCode::builder(kind, code).name(name);
        if let Some(ptx) = texts.next().filter(|ptx| !ptx.is_empty()) {
            builder = builder.ptx(ptx);
        }
        builder = builder.types(has_types.then(|| texts.next()).flatten());
        Some(builder.symbols(std::iter::from_fn(|| texts.next().zip(texts.next())).collect()).build())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> CacheEntry {
        let symbols = vec![("k<int>".to_owned(), "_Z1kIiEvv".to_owned())];
        let code =
            ObjectCode::builder(CodeKind::LtoIr, vec![1, 2, 3]).ptx("// é".to_owned()).symbols(symbols);
        CacheEntry::of(&code.build()).unwrap()
    }

    #[test]
    fn format_1_stays_readable() {
        let stored = include_bytes!("../../../tests/data/cache-entry-1");
        let code = CacheEntry::unseal(stored.to_vec()).unwrap().restore(CodeKind::LtoIr, "").unwrap();
        assert_eq!(CacheEntry::of(&code).unwrap(), sample());
    }

    #[test]
    fn any_damage_is_noticed() {
        let sealed = sample().seal();
        for at in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[at] ^= 1;
            assert_eq!(
                (CacheEntry::unseal(flipped), CacheEntry::unseal(sealed[..at].to_vec())),
                (None, None)
            );
        }
    }

    #[test]
    fn fuzz_cache_entries() {
        let cubin = CacheEntry::from(include_bytes!("../../../tests/data/fuzz/k.cubin").to_vec());
        crate::fuzz::run("cache-entries", &[sample().seal(), cubin.seal()], |bytes| {
            let restore = |bytes: Vec<u8>| CacheEntry::from(bytes).restore(CodeKind::Cubin, "");
            let _ = restore(bytes.to_vec());
            // With its checksum put right, the damage reaches what lies behind that.
            let mut resealed =
                bytes[..bytes.len().saturating_sub(size_of::<u128>() + TAGS[0].len())].to_vec();
            resealed.extend(xxh3_128_with_seed(&resealed, bytes.len() as u64 % 2).to_le_bytes());
            resealed.extend(TAGS[bytes.len() % 2]);
            restore(resealed).is_some()
        });
    }
}
