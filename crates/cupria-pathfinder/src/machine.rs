//! The processor that a library was built for.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use crate::catalog::Platform;

/// Whether the file is a library for another processor. A damaged one is not: loading it says what is wrong.
pub(crate) fn is_foreign(path: &Path, platform: Platform) -> bool {
    let Ok(mut file) = File::open(path) else { return false };
    let (found, ours) = match platform {
        Platform::Linux if cfg!(target_arch = "x86_64") => (elf_machine(&mut file), 62),
        Platform::Linux if cfg!(target_arch = "aarch64") => (elf_machine(&mut file), 183),
        Platform::Linux => return false,
        Platform::WindowsX64 => (pe_machine(&mut file), 0x8664),
        Platform::WindowsArm64 => (pe_machine(&mut file), 0xAA64),
    };
    found.is_some_and(|found| found != ours)
}

fn elf_machine(file: &mut File) -> Option<u16> {
    (bytes_at(file, 0)? == *b"\x7fELF").then(|| bytes_at(file, 18))?.map(u16::from_le_bytes)
}

fn pe_machine(file: &mut File) -> Option<u16> {
    let header = u64::from(u32::from_le_bytes(bytes_at(file, 0x3C)?));
    (bytes_at(file, header)? == *b"PE\0\0").then(|| bytes_at(file, header + 4))?.map(u16::from_le_bytes)
}

fn bytes_at<const N: usize>(file: &mut File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)).ok()?;
    Some(bytes)
}
