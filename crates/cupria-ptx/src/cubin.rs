//! A cubin is a 64-bit ELF file. NVIDIA does not document its own sections, so the tests hold what is
//! assumed of them against NVRTC's output.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CStr;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};

use crate::fatbin::field;

/// The first bytes of a cubin.
pub const MAGIC: [u8; 4] = elf::ELFMAG;

type Header = FileHeader64<LE>;
/// The bytes that [`size`] needs.
pub const HEADER_SIZE: usize = size_of::<Header>();

/// Relocatable code's global, local, shared and reserved shared memory: a size, but no bytes in the file.
const UNINITIALISED_SECTIONS: [u32; 4] =
    [elf::SHT_LOPROC + 0x7, elf::SHT_LOPROC + 0x9, elf::SHT_LOPROC + 0xa, elf::SHT_LOPROC + 0x15];

/// The format of `.nv.info` records that a payload follows. The others are four bytes in all.
const FORMAT_SIZED: u8 = 4;
/// A parameter, with its size in the top 14 bits of the last word.
const ATTRIBUTE_PARAM: u8 = 0x17;
/// A parameter of a kernel whose parameters pass 4 KiB, with its size in the low 16 bits of that word.
const ATTRIBUTE_LARGE_PARAM: u8 = 0x45;
/// These two give a symbol's index, and then a value.
const ATTRIBUTE_REGISTERS: u8 = 0x2f;
const ATTRIBUTE_FRAME_SIZE: u8 = 0x11;

/// The start of the name of a kernel's section of records. Its symbol follows.
const KERNEL_INFO: &str = ".nv.info.";
/// The bit of a symbol's `st_other` that tells a kernel from a device function.
const SYMBOL_IS_KERNEL: u8 = 0x10;

/// The offset and size of each of a kernel's parameters.
pub type Layouts = Vec<(u32, u32)>;

/// Bounds what is read of a file whose names or sections overlap, so that the work is linear in its size.
struct Allowance(usize);

impl Allowance {
    /// Names can rightly share their ends.
    fn for_names(file: &[u8]) -> Self {
        Self(file.len().saturating_mul(4))
    }

    fn spend<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        self.0 = self.0.checked_sub(bytes.len())?;
        Some(bytes)
    }
}

fn parse(cubin: &[u8]) -> object::Result<(&Header, SectionTable<'_, Header>)> {
    let header = Header::parse(cubin)?;
    Ok((header, header.sections(header.endian()?, cubin)?))
}

/// The table of the sections' names, up to its last NUL. Any number of sections may have one long name, so
/// names are compared where they lie, and never measured.
fn section_names<'a>(header: &Header, sections: &SectionTable<'a, Header>, file: &'a [u8]) -> &'a [u8] {
    let table = || sections.iter().nth(header.shstrndx(LE, file).ok()? as usize)?.data(LE, file).ok();
    let table = table().unwrap_or_default();
    &table[..memchr::memrchr(0, table).map_or(0, |last| last + 1)]
}

/// Checks that every header describes what is there.
///
/// # Errors
///
/// With the first thing that is wrong.
pub fn check(cubin: &[u8]) -> Result<(), String> {
    let (header, sections) = parse(cubin).map_err(|error| error.to_string())?;
    if sections.is_empty() {
        return Err("it has no sections".to_owned());
    }
    let names = section_names(header, &sections, cubin);
    for (index, section) in sections.iter().enumerate() {
        if section.sh_name(LE) as usize >= names.len() {
            return Err(format!("section {index} has no name"));
        }
        let name = || sections.section_name(LE, section).unwrap_or_default().escape_ascii();
        if !UNINITIALISED_SECTIONS.contains(&section.sh_type(LE)) && section.data(LE, cubin).is_err() {
            return Err(format!("section {} ends past the end", name()));
        }
        if section.sh_link(LE) as usize >= sections.len() {
            return Err(format!("section {} refers to one that is missing", name()));
        }
    }
    let segments = header.program_headers(LE, cubin).map_err(|error| error.to_string())?;
    match segments.iter().position(|segment| segment.data(LE, cubin).is_err()) {
        Some(index) => Err(format!("segment {index} ends past the end")),
        None => Ok(()),
    }
}

/// The symbol of each kernel, and its parameters if the cubin describes them.
///
/// # Errors
///
/// If its symbols cannot be read.
pub fn kernels(cubin: &[u8]) -> Result<BTreeMap<String, Option<Layouts>>, String> {
    let is_kernel = |symbol: &Sym64<LE>| {
        symbol.st_type() == elf::STT_FUNC
            && symbol.st_other() & SYMBOL_IS_KERNEL != 0
            && !symbol.is_undefined(LE)
    };
    let symbols = symbol_names(cubin, is_kernel)?;
    let mut allowance = Allowance::for_names(cubin);
    let infos: HashMap<_, _> = named_sections(cubin, &[KERNEL_INFO])
        .into_iter()
        .map_while(|(name, records)| {
            Some((
                allowance.spend(CStr::from_bytes_until_nul(&name[KERNEL_INFO.len()..]).ok()?.to_bytes())?,
                records,
            ))
        })
        .collect();
    let mut kernels = BTreeMap::new();
    for symbol in symbols {
        kernels.entry(symbol).or_insert_with_key(|symbol| read_layouts(infos.get(symbol.as_bytes())?));
    }
    Ok(kernels)
}

/// The attribute and the payload of each record of an `.nv.info` section, and `None` for one that is cut short.
fn records(mut bytes: &[u8]) -> impl Iterator<Item = Option<(u8, &[u8])>> {
    std::iter::from_fn(move || {
        let (&[format, attribute, low, high], rest) = std::mem::take(&mut bytes).split_first_chunk()?;
        let length = if format == FORMAT_SIZED { u16::from_le_bytes([low, high]) } else { 0 };
        Some(rest.split_at_checked(length.into()).map(|(payload, rest)| {
            bytes = rest;
            (attribute, payload)
        }))
    })
}

/// What one thread of a kernel takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// 32-bit registers.
    pub registers: u32,
    /// Bytes of local memory in the kernel's own frame.
    pub local: u32,
}

/// Those of each function, by its symbol.
pub fn resources(cubin: &[u8]) -> HashMap<String, Resources> {
    let names = symbol_names(cubin, |_| true).unwrap_or_default();
    let mut found = HashMap::<usize, Resources>::new();
    for (attribute, payload) in sections(cubin, &[".nv.info\0"]).into_iter().flat_map(records).flatten() {
        let Some((symbol, value)) = field(payload, 0).zip(field(payload, 4)) else { continue };
        let symbol = u32::from_le_bytes(symbol) as usize;
        let value = u32::from_le_bytes(value);
        match attribute {
            ATTRIBUTE_REGISTERS => found.entry(symbol).or_default().registers = value,
            ATTRIBUTE_FRAME_SIZE => found.entry(symbol).or_default().local = value,
            _ => {}
        }
    }
    found
        .into_iter()
        .filter_map(|(symbol, resources)| Some((names.get(symbol)?.clone(), resources)))
        .collect()
}

fn read_layouts(info: &[u8]) -> Option<Layouts> {
    let mut params = Vec::new();
    for record in records(info) {
        let (attribute, payload) = record?;
        if matches!(attribute, ATTRIBUTE_PARAM | ATTRIBUTE_LARGE_PARAM) {
            let position = u16::from_le_bytes(field(payload, 4)?);
            let offset = u16::from_le_bytes(field(payload, 6)?);
            let word = u32::from_le_bytes(field(payload, 8)?);
            let size = if attribute == ATTRIBUTE_PARAM { word >> 18 } else { word & 0xffff };
            params.push((usize::from(position), (u32::from(offset), size)));
        }
    }
    params.sort_unstable();
    let in_order = params.into_iter().enumerate();
    in_order.map(|(expected, (position, layout))| (position == expected).then_some(layout)).collect()
}

/// The PTX that a cubin built with `-lineinfo` or `-G` keeps. Its comments, `.loc` and `.file` lines and
/// debug data are blank. Linked code has a section for each module.
pub fn embedded_ptx(cubin: &[u8]) -> Option<String> {
    let modules = sections(cubin, &[".nv_debug_ptx_txt"]);
    (!modules.is_empty()).then(|| String::from_utf8_lossy(&modules.join(&0)).replace('\0', "\n"))
}

/// The contents of the sections of any ELF file whose names have one of these starts. A NUL makes one a whole name.
pub fn sections<'a>(file: &'a [u8], starts: &[&str]) -> Vec<&'a [u8]> {
    named_sections(file, starts).into_iter().map(|(_, contents)| contents).collect()
}

/// The same, each with the table of names from its own on.
fn named_sections<'a>(file: &'a [u8], starts: &[&str]) -> Vec<(&'a [u8], &'a [u8])> {
    let Ok((header, table)) = parse(file) else { return Vec::new() };
    let names = section_names(header, &table, file);
    let is_wanted = |name: &[u8]| starts.iter().any(|start| name.starts_with(start.as_bytes()));
    let wanted = table.iter().filter_map(|section| {
        let name = names.get(section.sh_name(LE) as usize..).filter(|name| is_wanted(name))?;
        Some((name, section.data(LE, file).ok()?))
    });
    let mut allowance = Allowance(file.len());
    wanted.take_while(|(_, contents)| allowance.spend(contents).is_some()).collect()
}

/// Whether this is an ELF file for a processor that is no GPU.
pub fn is_for_host(file: &[u8]) -> bool {
    Header::parse(file).is_ok_and(|header| header.e_machine(LE) != elf::EM_CUDA)
}

/// Whether this is a cubin that is ready to load, and so cannot be linked further.
pub fn is_whole_program(cubin: &[u8]) -> bool {
    Header::parse(cubin)
        .is_ok_and(|header| header.e_machine(LE) == elf::EM_CUDA && header.e_type(LE) == elf::ET_EXEC)
}

/// The size of the cubin that starts with `header`, whose tables of sections and segments come last.
pub fn size(header: &[u8]) -> Option<usize> {
    let header = Header::parse(header).ok()?;
    let end = |start: u64, count: u16, each: u16| start.checked_add(u64::from(count) * u64::from(each));
    let sections = end(header.e_shoff(LE), header.e_shnum(LE), header.e_shentsize(LE))?;
    sections.max(end(header.e_phoff(LE), header.e_phnum(LE), header.e_phentsize(LE))?).try_into().ok()
}

/// The number after `sm_` of a cubin, if its ABI is one of those of CUDA 12 and 13.
pub fn architecture(cubin: &[u8]) -> Option<usize> {
    let header = Header::parse(cubin).ok()?;
    let [low, second, ..] = header.e_flags(LE).to_le_bytes();
    match (header.e_machine(LE), header.e_ident.abi_version) {
        (elf::EM_CUDA, 7) => Some(low.into()),
        (elf::EM_CUDA, 8) => Some(second.into()),
        _ => None,
    }
}

/// The names that no other cubin of a link may define.
pub fn definitions(cubin: &[u8]) -> Option<Vec<String>> {
    let is_strong = |symbol: &Sym64<LE>| {
        symbol.st_bind() == elf::STB_GLOBAL && (1..elf::SHN_LORESERVE).contains(&symbol.st_shndx(LE))
    };
    if is_for_host(cubin) { None } else { symbol_names(cubin, is_strong).ok() }
}

/// The names of the variables that outlast a launch, and of texture and surface references.
pub fn variables(cubin: &[u8]) -> Option<Vec<String>> {
    let (header, sections) = parse(cubin).ok()?;
    let names = section_names(header, &sections, cubin);
    let lasts_one_launch = |index: u16| {
        let section = sections.iter().nth(index.into());
        let name = section.and_then(|section| names.get(section.sh_name(LE) as usize..)).unwrap_or_default();
        name.starts_with(b".nv.shared") || name.starts_with(b".nv.constant0")
    };
    let is_variable = |symbol: &Sym64<LE>| match symbol.st_type() {
        // Relocatable code has a type of its own for objects.
        elf::STT_OBJECT | elf::STT_LOPROC => {
            !symbol.is_undefined(LE) && !lasts_one_launch(symbol.st_shndx(LE))
        }
        kind => kind > elf::STT_FILE,
    };
    symbol_names(cubin, is_variable).ok()
}

fn symbol_names(cubin: &[u8], is_wanted: impl Fn(&Sym64<LE>) -> bool) -> Result<Vec<String>, String> {
    let symbols = parse(cubin).and_then(|(_, sections)| sections.symbols(LE, cubin, elf::SHT_SYMTAB));
    let symbols = symbols.map_err(|error| error.to_string())?;
    let mut allowance = Allowance::for_names(cubin);
    let name_of = |symbol| {
        let name = symbols.symbol_name(LE, symbol).map_err(|error| error.to_string())?;
        Ok(String::from_utf8_lossy(allowance.spend(name).ok_or("its symbols' names overlap")?).into_owned())
    };
    symbols.iter().filter(|symbol| is_wanted(symbol)).map(name_of).collect()
}
