//! What has been said about the pages of managed memory. It is kept to be read back, and moves nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use cupria_sys::driver::CUmemLocationType;

use super::location::Location;

const PAGE: u64 = 4096;

#[derive(Clone, Copy, Default)]
pub struct Advice {
    pub is_read_mostly: bool,
    pub preferred: Option<Location>,
    /// One bit for each [`Location::index`].
    pub accessed_by: u32,
    /// With the type that named it.
    pub last_prefetch: Option<(Location, CUmemLocationType)>,
}

impl Advice {
    /// What holds of both.
    fn common(self, other: Self) -> Self {
        Self {
            is_read_mostly: self.is_read_mostly && other.is_read_mostly,
            preferred: self.preferred.filter(|_| self.preferred == other.preferred),
            accessed_by: self.accessed_by & other.accessed_by,
            last_prefetch: self.last_prefetch.filter(|_| self.last_prefetch == other.last_prefetch),
        }
    }
}

pub struct AdviceMap {
    initial: Advice,
    /// Each holds from its page up to the next one's.
    runs: BTreeMap<u64, Advice>,
}

fn pages(bytes: Range<u64>) -> Range<u64> {
    bytes.start / PAGE..bytes.end.div_ceil(PAGE)
}

impl AdviceMap {
    pub fn preferring(preferred: Option<Location>) -> Self {
        Self { initial: Advice { preferred, ..Advice::default() }, runs: BTreeMap::new() }
    }

    fn at(&self, page: u64) -> Advice {
        self.runs.range(..=page).next_back().map_or(self.initial, |(_, advice)| *advice)
    }

    /// Changes every page that the bytes touch.
    pub fn change(&mut self, bytes: Range<u64>, change: impl Fn(&mut Advice)) {
        let pages = pages(bytes);
        for edge in [pages.start, pages.end] {
            self.runs.insert(edge, self.at(edge));
        }
        self.runs.range_mut(pages).for_each(|(_, advice)| change(advice));
    }

    /// What holds of every page that the bytes touch.
    pub fn common(&self, bytes: Range<u64>) -> Advice {
        let pages = pages(bytes);
        let first = self.at(pages.start);
        self.runs.range(pages).fold(first, |common, (_, advice)| common.common(*advice))
    }
}
