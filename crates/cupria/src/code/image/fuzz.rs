//! Damaged cubins, fatbins and archives, given to all that reads them.

use super::{architecture, check, check_for_link, definitions, embedded_ptx, kernels, variables};
use crate::code::StoredPtx;
use crate::{CodeKind, ObjectCode, fuzz};

const CUBIN: &[u8] = include_bytes!("../../../tests/data/fuzz/k.cubin");
const ARCHIVE: &[u8] = include_bytes!("../../../tests/data/fuzz/k.archive");
const PLAIN: &[u8] = include_bytes!("../../../tests/data/fuzz/plain.fatbin");
const LZ4: &[u8] = include_bytes!("../../../tests/data/fuzz/lz4.fatbin");
const ZSTD: &[u8] = include_bytes!("../../../tests/data/fuzz/zstd.fatbin");

fn inspect(bytes: &[u8]) -> bool {
    let code = ObjectCode::builder(CodeKind::Cubin, bytes.to_vec()).build();
    let _ = (architecture(bytes), kernels(bytes), code.list_kernels(), StoredPtx::of(&code));
    let _ = variables(bytes);
    check(bytes).is_ok()
        & check_for_link(CodeKind::Cubin, bytes).is_ok()
        & definitions(bytes).iter().any(|name| name == "scale")
}

#[test]
fn fuzz_cubins() {
    fuzz::run("cubins", &[CUBIN], inspect);
}

#[test]
fn fuzz_fatbins() {
    fuzz::run("fatbins", &[PLAIN, LZ4, ZSTD], inspect);
}

#[test]
fn fuzz_archives() {
    fuzz::run("archives", &[ARCHIVE], inspect);
}

#[test]
fn a_compressed_entry_gets_no_more_room_than_it_could_fill() {
    const UNPACKED_SIZE: usize = 16 + 56;
    for whole in [LZ4, ZSTD] {
        let mut damaged = whole.to_vec();
        damaged[UNPACKED_SIZE..][..8].fill(0xff);
        assert_eq!(fuzz::in_proportion(|| definitions(&damaged)), definitions(whole));
    }
}

#[test]
fn sections_that_overlap_are_not_each_copied() {
    const HEADER: usize = 64;
    let number = |at: usize| usize::from(u16::from_le_bytes([CUBIN[at], CUBIN[at + 1]]));
    let table = number(0x28);
    let count = number(0x3c);
    let ptx = super::cubin::sections(CUBIN, &[".nv_debug_ptx_txt"])[0];
    let offset = (ptx.as_ptr().addr() - CUBIN.as_ptr().addr()) as u64;
    let headers = &CUBIN[table..][..count * HEADER];
    let mut repeated = headers.chunks(HEADER).find(|at| at[24..32] == offset.to_le_bytes()).unwrap().to_vec();
    repeated[32..40].copy_from_slice(&(32u64 << 10).to_le_bytes());
    let mut damaged = [&CUBIN[..table], headers, &repeated.repeat(1000)].concat();
    damaged[0x3c..0x3e].copy_from_slice(&(count as u16 + 1000).to_le_bytes());
    assert!(fuzz::in_proportion(|| embedded_ptx(&damaged)).unwrap().len() < 3 * damaged.len());
}

/// A cubin whose one long name is that of all its sections, and of all its symbols, which are kernels.
fn with_one_name(length: u64, sections: u16, symbols: u64) -> Vec<u8> {
    let section = |kind: u32, offset: u64, size: u64| {
        let mut header = [0; 64];
        header[4..8].copy_from_slice(&kind.to_le_bytes());
        header[24..40].copy_from_slice(&[offset, size].map(u64::to_le_bytes).concat());
        header[40] = 1;
        header
    };
    let mut global = [0; 24];
    (global[4], global[5], global[6]) = (object::elf::STB_GLOBAL << 4 | object::elf::STT_FUNC, 0x10, 1);
    let mut file =
        [&CUBIN[..64], &vec![b'n'; length as usize - 1], &[0], &global.repeat(symbols as usize)].concat();
    let table = file.len() as u64;
    file[0x20..0x30].copy_from_slice(&[0, table].map(u64::to_le_bytes).concat());
    file[0x3c..0x40].copy_from_slice(&[sections, 1].map(u16::to_le_bytes).concat());
    file.extend([section(0, 0, 0), section(3, 64, length), section(2, 64 + length, 24 * symbols)].concat());
    file.extend(section(1, 0, 0).repeat(usize::from(sections) - 3));
    file
}

#[test]
fn one_long_name_is_not_read_for_each_section_or_symbol() {
    assert_eq!(definitions(&with_one_name(8, 4, 2)), ["nnnnnnn"; 2]);
    // To measure each section's name would read 500 GB.
    let cubin = with_one_name(8 << 20, 60_000, 1);
    assert_eq!(check_for_link(CodeKind::Cubin, &cubin), Ok(()));
    assert_eq!((embedded_ptx(&cubin), kernels(&cubin).unwrap().into_values().flatten().next()), (None, None));
    assert!(fuzz::in_proportion(|| definitions(&with_one_name(1 << 20, 4, 1000))).is_empty());
}

#[test]
fn kernels_that_share_a_long_name_are_not_each_listed() {
    let list =
        |cubin| ObjectCode::builder(CodeKind::Cubin, cubin).build().list_kernels().unwrap_err().to_string();
    assert!(list(with_one_name(8, 4, 2)).contains("parameters of nnnnnnn"));
    assert!(list(with_one_name(8 << 20, 60_000, 1)).contains("parameters of nnnnnnn"));
    let cubin = with_one_name(1 << 20, 4, 1000);
    assert!(fuzz::in_proportion(|| list(cubin)).contains("names overlap"));
}

#[test]
fn the_kind_of_code_is_told_from_its_bytes() {
    let host_object = &ARCHIVE[memchr::memmem::find(ARCHIVE, b"\x7fELF").unwrap()..].to_vec();
    for (code, kind) in [
        (CUBIN, "cubin"),
        (LZ4, "fatbin"),
        (ARCHIVE, "library"),
        (host_object, "object"),
        (b"// x\n.version 8.0", "ptx"),
        (b"\xed\x43\x4e\x7f", "ltoir"),
        (b"text\0.version", ""),
        (b"", ""),
    ] {
        assert_eq!(CodeKind::of(code), kind.parse().ok());
    }
}

#[test]
fn an_archive_with_an_overlong_name_is_refused() {
    let member = |name: &str, contents: &str| format!("{name:48}{:<10}`\n{contents}", contents.len());
    let archive =
        |length| format!("!<arch>\n{}{}", member("//", &("n".repeat(length) + "/\n")), member("/0", ""));
    assert_eq!(check_for_link(CodeKind::Library, archive(4096).as_bytes()), Ok(()));
    assert!(
        check_for_link(CodeKind::Library, archive(4098).as_bytes()).unwrap_err().contains("longer than 4096")
    );
}
