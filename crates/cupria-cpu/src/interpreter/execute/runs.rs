//! Cuts a warp's access into the runs of lanes that the checks record together.

use super::memory::Place;
use crate::checks::{LINE_BYTES, bytes_from};
use crate::interpreter::registers::{ALL_LANES, LANES, Row, each, first, lanes_where};

/// Lanes whose accesses lie in one line, evenly spaced.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// That of the first lane.
    pub place: Place,
    pub lanes: u32,
    pub step: i64,
}

impl Run {
    /// All the lanes touch all of a place.
    pub fn whole(place: Place, lanes: u32) -> Self {
        Self { place: Place { lane: first(lanes), ..place }, lanes, step: 0 }
    }

    #[inline(always)]
    pub fn offset_of(&self, lane: usize) -> usize {
        (self.place.address as usize % LINE_BYTES)
            .wrapping_add_signed((lane as isize - self.place.lane as isize) * self.step as isize)
    }

    pub fn place_of(&self, lane: usize) -> Place {
        let distance = (lane as i64 - self.place.lane as i64) * self.step;
        Place {
            address: self.place.address.wrapping_add_signed(distance),
            host: self.place.host.wrapping_offset(distance as isize),
            lane,
            ..self.place
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> u128 {
        let (start, size) = (self.place.address as usize, self.place.size as usize);
        match self.step {
            0 => bytes_from(start, size),
            step if step == size as i64 => bytes_from(start, size * self.lanes.count_ones() as usize),
            _ => each(self.lanes).fold(0, |bytes, lane| bytes | bytes_from(self.offset_of(lane), size)),
        }
    }
}

/// A warp's addresses, to be taken a run at a time.
pub(super) struct Runs {
    pub addresses: Row<u64>,
    left: u32,
    /// The lanes that are in the line of the one before, and those that also keep its distance from its own.
    in_line: u32,
    in_step: u32,
}

impl Runs {
    #[inline(always)]
    pub fn new(addresses: Row<u64>, lanes: u32) -> Self {
        let before = |lane: usize, by: usize| addresses[lane.saturating_sub(by)];
        let in_line = lanes_where(|lane| addresses[lane] ^ before(lane, 1) < LINE_BYTES as u64);
        let in_step =
            lanes_where(|lane| addresses[lane].wrapping_add(before(lane, 2)) == before(lane, 1) << 1);
        Self { addresses, left: lanes, in_line, in_step }
    }

    /// The first lane's address, the lanes and the step.
    #[inline(always)]
    pub fn next(&mut self) -> Option<(u64, u32, i64)> {
        let leader = each(self.left).next()?;
        let followers = u64::from(self.left & self.in_line) >> (leader + 1)
            & (u64::from(self.in_step) >> (leader + 1) | 1);
        let count = followers.trailing_ones();
        let (lanes, address) = (ALL_LANES >> (LANES as u32 - 1 - count) << leader, self.addresses[leader]);
        self.left &= !lanes;
        Some((
            address,
            lanes,
            if count == 0 { 0 } else { self.addresses[(leader + 1) % LANES].wrapping_sub(address) as i64 },
        ))
    }
}
