//! A fatbin is a header and a run of entries, each a header and a payload: a cubin, PTX or LTO code.

use std::borrow::Cow;
use std::io::Read;

/// The first bytes of a fatbin.
pub const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// The part that both kinds of header share. It ends with the payload's size.
pub const COMMON_HEADER_SIZE: usize = 16;

const KIND_PTX: u8 = 1;
const KIND_CUBIN: u8 = 2;
/// An entry that is compressed and lacks this flag is in Zstandard.
const FLAG_LZ4: u64 = 0x2000;
/// Bounds the memory that a damaged header can ask for.
const LARGEST_MODULE: u64 = 1 << 30;
/// A byte of LZ4 stands for at most this many. Its decoder takes all the room that it is offered at once.
const LZ4_MOST_GROWTH: usize = 255;

/// The `N` bytes at `offset`, for `from_le_bytes`.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// One module of a fatbin.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    header: &'a [u8],
    payload: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Entry<'a> {
    fn split(bytes: &'a [u8], header_size: u32) -> Option<Self> {
        let header_size = usize::try_from(header_size).ok().filter(|&size| size >= COMMON_HEADER_SIZE)?;
        let (header, rest) = bytes.split_at_checked(header_size)?;
        let payload_size = u64::from_le_bytes(field(header, 8)?).try_into().ok()?;
        let (payload, rest) = rest.split_at_checked(payload_size)?;
        Some(Self { header, payload, rest })
    }

    /// The whole fatbin, which has the form of an entry.
    fn outer(fatbin: &'a [u8]) -> Option<Self> {
        Self::split(fatbin, u16::from_le_bytes(field(fatbin, 6)?).into())
            .filter(|_| fatbin.starts_with(&MAGIC))
    }

    fn first_of(entries: &'a [u8]) -> Option<Self> {
        Self::split(entries, u32::from_le_bytes(field(entries, 4)?))
    }

    /// 0 if it is not compressed.
    fn compressed_size(self) -> usize {
        field(self.header, 16).map_or(0, u32::from_le_bytes) as usize
    }

    fn is_ptx(self) -> bool {
        self.header[0] == KIND_PTX
    }

    /// For a cubin, the number that follows `sm_`.
    pub fn machine_architecture(self) -> Option<usize> {
        (self.header[0] == KIND_CUBIN).then(|| self.architecture())?
    }

    fn architecture(self) -> Option<usize> {
        field(self.header, 28).map(|number| u32::from_le_bytes(number) as usize)
    }

    /// The PTX or the cubin, decompressed. `None` for LTO code, and for data that is damaged.
    pub fn module(self) -> Option<Cow<'a, [u8]>> {
        let packed = match self.compressed_size() {
            _ if !matches!(self.header[0], KIND_PTX | KIND_CUBIN) => return None,
            0 => return Some(self.payload.into()),
            size => self.payload.get(..size)?,
        };
        let size = u64::from_le_bytes(field(self.header, 56)?).min(LARGEST_MODULE);
        let mut module = Vec::new();
        if u64::from_le_bytes(field(self.header, 40)?) & FLAG_LZ4 != 0 {
            let room = packed.len().saturating_mul(LZ4_MOST_GROWTH).min(size as usize);
            module = lz4_flex::block::decompress(packed, room).ok()?;
        } else {
            ruzstd::decoding::StreamingDecoder::new(packed).ok()?.take(size).read_to_end(&mut module).ok()?;
        }
        Some(module.into())
    }
}

/// The size of the fatbin that starts with `header`.
pub fn size(header: &[u8]) -> Option<usize> {
    let payload = usize::try_from(u64::from_le_bytes(field(header, 8)?)).ok()?;
    payload.checked_add(u16::from_le_bytes(field(header, 6)?).into())
}

/// The entries, up to any that is damaged. `None` if this is no fatbin.
pub fn entries(fatbin: &[u8]) -> Option<impl Iterator<Item = Entry<'_>>> {
    let first = Entry::first_of(Entry::outer(fatbin)?.payload);
    Some(std::iter::successors(first, |entry| Entry::first_of(entry.rest)))
}

/// The first PTX of a fatbin. Any others are the same code for other targets.
pub fn ptx(fatbin: &[u8]) -> Option<String> {
    text_of(entries(fatbin)?.find(|entry| entry.is_ptx())?)
}

/// The PTX that a driver would choose for a device of this architecture, such as 80: the newest that is no newer than
/// the device. If all is newer, it is the oldest.
pub fn ptx_for(fatbin: &[u8], device: usize) -> Option<String> {
    let distance = |entry: &Entry<'_>| entry.architecture().map(|own| (own > device, own.abs_diff(device)));
    text_of(entries(fatbin)?.filter(|entry| entry.is_ptx()).min_by_key(distance)?)
}

fn text_of(entry: Entry<'_>) -> Option<String> {
    let module = entry.module()?;
    Some(String::from_utf8_lossy(module.split(|&byte| byte == 0).next()?).into_owned())
}

/// A fatbin of `ptx`, and then of a cubin or of all that is in another fatbin. Only this crate reads it.
pub fn with_ptx(ptx: &str, code: &[u8]) -> Vec<u8> {
    const HEADER_SIZE: usize = 64;
    let entry = |kind: u8, payload: &[u8]| {
        let mut header = [0; HEADER_SIZE];
        (header[0], header[4]) = (kind, HEADER_SIZE as u8);
        header[8..16].copy_from_slice(&(payload.len() as u64).to_le_bytes());
        [&header, payload].concat()
    };
    let rest = Entry::outer(code).map_or_else(|| entry(KIND_CUBIN, code), |outer| outer.payload.to_vec());
    let entries = [entry(KIND_PTX, ptx.as_bytes()), rest].concat();
    [&MAGIC[..], &[1, 0, COMMON_HEADER_SIZE as u8, 0], &(entries.len() as u64).to_le_bytes(), &entries]
        .concat()
}

/// Checks that every header describes what is there, and gives `check_plain` each payload that is not compressed.
///
/// # Errors
///
/// With the first thing that is wrong.
pub fn check(fatbin: &[u8], check_plain: impl Fn(&[u8]) -> Result<(), String>) -> Result<(), String> {
    let mut rest = Entry::outer(fatbin).ok_or("its header describes more than there is")?.payload;
    let mut index = 0;
    while !rest.is_empty() {
        let entry = Entry::first_of(rest).ok_or_else(|| format!("entry {index} ends past the end"))?;
        match entry.compressed_size() {
            0 => check_plain(entry.payload).map_err(|cause| format!("in entry {index}, {cause}"))?,
            size if size <= entry.payload.len() => {}
            _ => return Err(format!("the compressed data of entry {index} ends past the entry")),
        }
        (rest, index) = (entry.rest, index + 1);
    }
    Ok(())
}

/// The fatbins in a host object's section, which has zeros between them. Each runs to the section's end.
pub fn in_section(section: &[u8]) -> impl Iterator<Item = &[u8]> {
    fn first(bytes: &[u8]) -> Option<&[u8]> {
        Some(&bytes[bytes.iter().position(|&byte| byte != 0)?..]).filter(|rest| rest.starts_with(&MAGIC))
    }
    std::iter::successors(first(section), |fatbin| first(Entry::outer(fatbin)?.rest))
}
