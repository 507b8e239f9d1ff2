//! A fatbin is a header and a run of entries, each a header and a payload: a cubin, PTX or LTO code.

use super::{cubin, field};

pub(super) const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// The part that both kinds of header share. It ends with the payload's size.
const COMMON_HEADER_SIZE: usize = 16;

pub(super) fn check(fatbin: &[u8]) -> Result<(), String> {
    let header_size = field(fatbin, 6).map(u16::from_le_bytes).map(u32::from);
    let mut entries = split(fatbin, header_size).ok_or("its header describes more than there is")?.payload;
    let mut index = 0;
    while !entries.is_empty() {
        let header_size = field(entries, 4).map(u32::from_le_bytes);
        let entry = split(entries, header_size).ok_or_else(|| format!("entry {index} ends past the end"))?;
        let compressed_size = field(entry.header, 16).map_or(0, u32::from_le_bytes);
        if compressed_size as usize > entry.payload.len() {
            return Err(format!("the compressed data of entry {index} ends past the entry"));
        }
        if compressed_size == 0 && entry.payload.starts_with(&cubin::MAGIC) {
            cubin::check(entry.payload).map_err(|cause| format!("in entry {index}, {cause}"))?;
        }
        entries = entry.rest;
        index += 1;
    }
    Ok(())
}

/// Checks a host object's section, which holds fatbins one after another, with zeros between.
pub(super) fn check_all(mut section: &[u8]) -> Result<(), String> {
    while let Some(start) = section.iter().position(|&byte| byte != 0)
        && section[start..].starts_with(&MAGIC)
    {
        let fatbin = &section[start..];
        check(fatbin)?;
        let header_size = field(fatbin, 6).map(u16::from_le_bytes).map(u32::from);
        section = split(fatbin, header_size).map_or(&[], |parts| parts.rest);
    }
    Ok(())
}

struct Parts<'a> {
    header: &'a [u8],
    payload: &'a [u8],
    rest: &'a [u8],
}

fn split(bytes: &[u8], header_size: Option<u32>) -> Option<Parts<'_>> {
    let header_size = usize::try_from(header_size?).ok().filter(|&size| size >= COMMON_HEADER_SIZE)?;
    let (header, rest) = bytes.split_at_checked(header_size)?;
    let payload_size = u64::from_le_bytes(field(header, 8)?).try_into().ok()?;
    let (payload, rest) = rest.split_at_checked(payload_size)?;
    Some(Parts { header, payload, rest })
}

/// The payloads that are not compressed. `None` if this is no fatbin.
pub(crate) fn plain_entries(fatbin: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    fn next(entries: &[u8]) -> Option<Parts<'_>> {
        split(entries, field(entries, 4).map(u32::from_le_bytes))
    }
    let header_size = field(fatbin, 6).map(u16::from_le_bytes).map(u32::from);
    let entries = split(fatbin, header_size).filter(|_| fatbin.starts_with(&MAGIC))?.payload;
    let entries = std::iter::successors(next(entries), |entry| next(entry.rest));
    Some(entries.filter(|entry| field(entry.header, 16) == Some([0; 4])).map(|entry| entry.payload))
}
