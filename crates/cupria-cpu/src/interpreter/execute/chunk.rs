//! Reads and writes of up to a line's worth of bytes, for the instructions that do not go through one register.

use cupria_ptx::Engine;

use super::Executor;
use super::checked_access::{How, LockedPage};
use super::memory::{Intent, Place};
use super::runs::Run;
use crate::checks::{LINE_BYTES, bytes_from};
use crate::interpreter::checks::Origin;
use crate::interpreter::code::{Copy, Op};
use crate::interpreter::fault::Outcome;
use crate::interpreter::registers::each;

#[derive(Clone)]
pub(super) struct Chunk {
    pub bytes: [u8; LINE_BYTES],
    /// The bytes that were never initialised, and where one of them came from.
    pub undefined: u128,
    pub origin: Option<Origin>,
}

impl Chunk {
    pub const ZEROS: Self = Self { bytes: [0; LINE_BYTES], undefined: 0, origin: None };

    /// The integer of up to 8 bytes at an offset.
    #[inline]
    pub fn value(&self, offset: usize, size: usize) -> u64 {
        self.bytes[offset..offset + size].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    #[inline]
    pub fn set_value(&mut self, offset: usize, size: usize, value: u64) {
        self.bytes[offset..offset + size]
            .iter_mut()
            .zip(value.to_le_bytes())
            .for_each(|(to, byte)| *to = byte);
    }

    /// If none of these bytes was initialised.
    #[inline]
    pub fn origin_of(&self, offset: usize, size: usize) -> Option<Origin> {
        self.origin.filter(|_| !self.undefined & bytes_from(offset, size) == 0)
    }

    /// Takes `size` bytes of another.
    pub fn splice(&mut self, to: usize, other: &Self, from: usize, size: usize) {
        self.bytes[to..to + size].copy_from_slice(&other.bytes[from..from + size]);
        self.undefined |= (other.undefined & bytes_from(from, size)) >> from << to;
        self.origin = self.origin.or(other.origin);
    }
}

/// The one or two parts of a place that lie in a line each, with their offsets in it.
fn by_line(place: Place) -> impl Iterator<Item = (usize, Place)> {
    let head = place.size.min(LINE_BYTES as u64 - place.address % LINE_BYTES as u64);
    [(0, head), (head, place.size - head)]
        .into_iter()
        .filter(|&(_, size)| size != 0)
        .map(move |(offset, size)| (offset as usize, place.slice(offset, size)))
}

impl Executor<'_> {
    /// Reads at most a line's worth, for all of `lanes`.
    #[inline]
    pub(super) fn fetch(&mut self, place: Place, lanes: u32, how: How) -> Outcome<Chunk> {
        let mut chunk = Chunk::ZEROS;
        let bytes = &mut chunk.bytes[..place.size as usize];
        // SAFETY: a place is mapped memory. A kernel that races gets stale or torn bytes, as on a GPU.
        unsafe { place.host.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        if self.is_checked() {
            for (offset, part) in by_line(place) {
                let written = self.visit(&mut LockedPage::default(), &Run::whole(part, lanes), how, 0)?;
                let missing = (!written & bytes_from(part.address as usize, part.size as usize))
                    >> (part.address as usize % LINE_BYTES);
                if missing != 0 {
                    chunk.undefined |= missing << offset;
                    chunk.origin =
                        Some(self.origin_at(part.slice(missing.trailing_zeros().into(), 1), false));
                }
            }
        }
        Ok(chunk)
    }

    /// Writes the start of a chunk, for all of `lanes`.
    #[inline]
    pub(super) fn deposit(&mut self, place: Place, chunk: &Chunk, lanes: u32, how: How) -> Outcome {
        for (offset, part) in by_line(place) {
            let mut held = LockedPage::default();
            let bytes = &chunk.bytes[offset..offset + part.size as usize];
            if self.is_checked() {
                let (visit, _) = self.record(&mut held, &Run::whole(part, lanes), how, !0);
                if self.has_races() {
                    let mut image = [0; LINE_BYTES];
                    image[part.address as usize % LINE_BYTES..][..bytes.len()].copy_from_slice(bytes);
                    self.report_races(&visit, part, 0, Some(&image))?;
                }
                let mut left = chunk.undefined >> offset & bytes_from(0, bytes.len());
                while let Some(origin) = chunk.origin.filter(|_| left != 0) {
                    let start = left.trailing_zeros();
                    let size = (left >> left.trailing_zeros()).trailing_ones();
                    self.undefine(&mut held, part.slice(start.into(), size.into()), origin, 0);
                    left &= !bytes_from(start as usize, size as usize);
                }
            }
            // SAFETY: a place is mapped memory, and this one was found to be writable.
            unsafe { part.host.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        Ok(())
    }

    /// `cp.async`. The bytes move at once, and the checks see to it that nobody relies on that.
    pub(super) fn copy(&mut self, op: &Op, copy: &Copy, lanes: u32) -> Outcome {
        let size = u64::from(copy.size);
        for lane in each(lanes) {
            let [to, from, available] = [0, 1, 2].map(|index| self.banks.get(op.inputs[index], lane));
            let target = self.locate(&copy.to, to, size, lane, Intent::Write)?;
            let chunk = match u64::from(available as u32).min(size) {
                0 => Chunk::ZEROS,
                available => {
                    let source = self.reach(
                        &copy.from,
                        self.generic(&copy.from, from),
                        (available, size),
                        lane,
                        Intent::Read,
                    )?;
                    self.fetch(source, 1 << lane, How::READ.by(Engine::Copy))?
                }
            };
            self.deposit(target, &chunk, 1 << lane, How::WRITE.by(Engine::Copy))?;
        }
        Ok(())
    }
}
