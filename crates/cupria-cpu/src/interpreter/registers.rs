//! Registers, each a row with a value for all 32 lanes.

use std::ops::Range;

pub(super) const LANES: usize = 32;
pub(super) type Row<T> = [T; LANES];
pub(super) const ALL_LANES: u32 = u32::MAX;

/// The indices of the set bits, from the lowest.
#[inline(always)]
pub(super) fn each(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then_some(mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        index
    })
}

/// The lowest lane of a mask that is not empty.
#[inline(always)]
pub(super) fn first(mask: u32) -> usize {
    mask.trailing_zeros() as usize % LANES
}

/// The lanes for which `test` holds.
#[inline(always)]
pub(super) fn lanes_where(mut test: impl FnMut(usize) -> bool) -> u32 {
    (0..LANES).fold(0, |mask, lane| mask | u32::from(test(lane)) << lane)
}

/// Like `array::from_fn`, but sure to be inlined, and so vectorised with its caller's instruction set.
#[inline(always)]
pub(super) fn row_of<T: Copy + Default>(mut value: impl FnMut(usize) -> T) -> Row<T> {
    let mut row = [T::default(); LANES];
    for (lane, slot) in row.iter_mut().enumerate() {
        *slot = value(lane);
    }
    row
}

/// How a row is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    /// One bit for each lane.
    Predicate,
    /// 32 bits for each lane.
    Narrow,
    /// 64 bits for each lane.
    Wide,
    /// No row: it reads as 0 and drops what is written.
    Absent,
}

impl Class {
    pub const STORED: [Self; 3] = [Self::Predicate, Self::Narrow, Self::Wide];

    pub const fn of_bits(bits: u32) -> Self {
        match bits {
            1 => Self::Predicate,
            2..=32 => Self::Narrow,
            _ => Self::Wide,
        }
    }

    pub const fn row_bytes(self) -> usize {
        match self {
            Self::Predicate => 4,
            Self::Narrow => 128,
            Self::Wide => 256,
            Self::Absent => 0,
        }
    }
}

/// Where a row lies. The first three are the running call's own; threads only read the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Bank {
    Predicates,
    Narrow,
    Wide,
    Constants,
    /// The addresses of the module's variables.
    Instance,
    Launch,
    Block,
    Warp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Reg {
    /// In bytes. Until registers are allocated, a call's own are numbered instead.
    pub offset: u32,
    pub bank: Bank,
    pub class: Class,
}

impl Reg {
    pub const ABSENT: Self = Self { offset: 0, bank: Bank::Constants, class: Class::Absent };

    pub const fn own(class: Class, offset: u32) -> Self {
        let bank = match class {
            Class::Predicate => Bank::Predicates,
            Class::Narrow => Bank::Narrow,
            Class::Wide => Bank::Wide,
            Class::Absent => return Self::ABSENT,
        };
        Self { offset, bank, class }
    }

    /// The `index`-th row of a bank that starts with narrow rows.
    pub const fn narrow(bank: Bank, index: usize) -> Self {
        Self { offset: (index * Class::Narrow.row_bytes()) as u32, bank, class: Class::Narrow }
    }

    pub const fn is_own(self) -> bool {
        matches!(self.bank, Bank::Predicates | Bank::Narrow | Bank::Wide)
    }

    pub fn is_present(&self) -> bool {
        self.class != Class::Absent
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Zeroed bytes, aligned for vector instructions.
#[derive(Default)]
pub(super) struct Storage(Vec<Line>);

impl Storage {
    pub fn zeroed(size: usize) -> Self {
        let mut storage = Self::default();
        storage.grow(size);
        storage
    }

    pub fn len(&self) -> usize {
        self.0.len() * size_of::<Line>()
    }

    pub fn grow(&mut self, size: usize) {
        if size > self.len() {
            self.0.resize(size.div_ceil(size_of::<Line>()), Line([0; 64]));
        }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    pub fn bytes(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: a `Line` is 64 initialised bytes with no padding.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr(), self.len()) };
        &mut bytes[range]
    }

    /// Writes the row that `reg` names, growing to hold it.
    #[inline]
    pub fn fill(&mut self, reg: Reg, value: impl Fn(usize) -> u64) {
        let range = reg.offset as usize..reg.offset as usize + reg.class.row_bytes();
        self.grow(range.end);
        let bytes = self.bytes(range);
        match reg.class {
            Class::Predicate => {
                bytes.copy_from_slice(&lanes_where(|lane| value(lane) & 1 != 0).to_ne_bytes())
            }
            Class::Narrow => {
                let row = row_of(|lane| (value(lane) as u32).to_ne_bytes());
                bytes.copy_from_slice(row.as_flattened());
            }
            Class::Wide => bytes.copy_from_slice(row_of(|lane| value(lane).to_ne_bytes()).as_flattened()),
            Class::Absent => {}
        }
    }
}

/// Hands out the rows of a bank that is not a call's own.
#[derive(Clone)]
pub(super) struct RowAllocator {
    pub bank: Bank,
    end: u32,
}

impl RowAllocator {
    pub fn new(bank: Bank, narrow_rows_taken: usize) -> Self {
        Self { bank, end: Reg::narrow(bank, narrow_rows_taken).offset }
    }

    pub fn size(&self) -> usize {
        self.end as usize
    }

    pub fn next(&mut self, class: Class) -> Reg {
        let offset = self.end;
        self.end = offset.saturating_add(class.row_bytes().next_multiple_of(size_of::<Line>()) as u32);
        Reg { offset, bank: self.bank, class }
    }
}

/// The start of each bank, for one call in one warp.
#[derive(Clone, Copy)]
pub(super) struct Banks([*mut u8; 8]);

impl Banks {
    /// # Safety
    ///
    /// Each bank holds every row that is named through the result, for as long as that is used, and no
    /// other thread uses a bank that is written.
    #[inline(always)]
    pub unsafe fn new(starts: [*mut u8; 8]) -> Self {
        Self(starts)
    }

    #[inline(always)]
    pub fn pointer<T>(&self, reg: Reg) -> *mut T {
        self.0[reg.bank as usize % 8].wrapping_add(reg.offset as usize).cast()
    }

    #[inline(always)]
    pub fn get(&self, reg: Reg, lane: usize) -> u64 {
        // SAFETY: the bank holds a row of this class, as `new` requires.
        unsafe {
            match reg.class {
                Class::Predicate => u64::from(*self.pointer::<u32>(reg) >> lane & 1),
                Class::Narrow => u64::from((*self.pointer::<Row<u32>>(reg))[lane]),
                Class::Wide => (*self.pointer::<Row<u64>>(reg))[lane],
                Class::Absent => 0,
            }
        }
    }

    #[inline(always)]
    pub fn set(&self, reg: Reg, lane: usize, value: u64) {
        // SAFETY: the bank holds a writable row of this class, as `new` requires.
        unsafe {
            match reg.class {
                Class::Predicate => {
                    let mask = self.pointer::<u32>(reg);
                    *mask = *mask & !(1 << lane) | (value as u32 & 1) << lane;
                }
                Class::Narrow => (*self.pointer::<Row<u32>>(reg))[lane] = value as u32,
                Class::Wide => (*self.pointer::<Row<u64>>(reg))[lane] = value,
                Class::Absent => {}
            }
        }
    }

    /// The lanes whose lowest bit is set.
    #[inline(always)]
    pub fn mask(&self, reg: Reg) -> u32 {
        if reg.class == Class::Predicate {
            // SAFETY: the bank holds a row of this class, as `new` requires.
            unsafe { *self.pointer::<u32>(reg) }
        } else {
            self.low_bits(reg)
        }
    }

    #[cold]
    fn low_bits(&self, reg: Reg) -> u32 {
        lanes_where(|lane| self.get(reg, lane) & 1 != 0)
    }

    pub fn row(&self, reg: Reg) -> Row<u64> {
        // SAFETY: the bank holds a row of this class, as `new` requires.
        unsafe {
            match reg.class {
                Class::Narrow => (*self.pointer::<Row<u32>>(reg)).map(u64::from),
                Class::Wide => *self.pointer::<Row<u64>>(reg),
                Class::Predicate => row_of(|lane| self.get(reg, lane)),
                Class::Absent => [0; LANES],
            }
        }
    }

    /// The low 32 bits of each lane.
    #[inline(always)]
    pub fn words(&self, reg: Reg) -> Row<u32> {
        match reg.class {
            // SAFETY: the bank holds a row of this class, as `new` requires.
            Class::Narrow => unsafe { *self.pointer(reg) },
            _ => self.row(reg).map(|value| value as u32),
        }
    }

    #[inline(always)]
    pub fn set_words(&self, reg: Reg, lanes: u32, words: &Row<u32>) {
        match reg.class {
            // SAFETY: the bank holds a writable row of this class, as `new` requires.
            Class::Narrow if lanes == ALL_LANES => unsafe { *self.pointer(reg) = *words },
            _ => self.set_each(reg, lanes, |lane| words[lane].into()),
        }
    }

    /// Gives each of `lanes` its bit.
    #[inline(always)]
    pub fn set_bits(&self, reg: Reg, lanes: u32, bits: u32) {
        match reg.class {
            // SAFETY: the bank holds a writable row of this class, as `new` requires.
            Class::Predicate => unsafe { *self.pointer(reg) = self.mask(reg) & !lanes | bits & lanes },
            _ => self.set_each(reg, lanes, |lane| (bits >> lane & 1).into()),
        }
    }

    #[inline]
    pub fn set_each(&self, reg: Reg, lanes: u32, mut value: impl FnMut(usize) -> u64) {
        if reg.is_present() {
            each(lanes).for_each(|lane| self.set(reg, lane, value(lane)));
        }
    }
}
