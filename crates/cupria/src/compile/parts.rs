//! Runs of bytes, each after its length as 8 little-endian bytes, as cache entries and bundles store them.

pub(super) fn push(stored: &mut Vec<u8>, part: &[u8]) {
    stored.extend((part.len() as u64).to_le_bytes());
    stored.extend(part);
}

/// `None` if one is cut short.
pub(super) fn split(mut rest: &[u8]) -> Option<Vec<&[u8]>> {
    let mut parts = Vec::new();
    while let Some((length, after)) = rest.split_first_chunk() {
        let part;
        (part, rest) = after.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        parts.push(part);
    }
    Some(parts)
}
