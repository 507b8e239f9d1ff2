//! Bulk copies, with and without a tensor map. The bytes move at once, and the checks see to it that nobody relies
//! on that.

use cupria_ptx::{AtomicOp, Computation, Engine, FloatMode, Space, Type, tensor_map};

use super::Executor;
use super::checked_access::{How, LockedPage};
use super::chunk::Chunk;
use super::mbarrier::Change;
use super::memory::{Intent, Place};
use super::runs::Run;
use crate::arithmetic::{atomic, evaluate, shared_atomic};
use crate::checks::{AccessKind, LINE_BYTES, bytes_from};
use crate::interpreter::code::{Access, Bulk, Op};
use crate::interpreter::fault::{FaultKind, Outcome};
use crate::interpreter::registers::each;
use crate::tensor_map::{TensorMap, swizzled};

/// Addresses and sizes are multiples of this, and a swizzle moves this many bytes together.
const UNIT: u64 = 16;
const BOX_ALIGNMENT: u64 = 128;
/// What an H100 repeats to fill with NaN.
const NAN_BYTES: [u8; 2] = [0xf7, 0x7f];
const GLOBAL: Access = Access { space: Space::Global, ..Access::GENERIC };

/// One thread's copy.
#[derive(Clone, Copy)]
struct Job {
    lane: usize,
    engine: Engine,
    /// The operation, the type, and whether subnormals count as zeros.
    reduction: Option<(AtomicOp, Type, bool)>,
}

/// One row of a box.
#[derive(Clone)]
struct BoxRow {
    /// Its address in shared memory, before the swizzle.
    shared: u64,
    /// The address of its first byte in the tensor, and the bytes that are inside that.
    global: u64,
    inside: std::ops::Range<u64>,
}

fn rows(map: &TensorMap, coordinates: &[i64], shared: u64) -> impl Iterator<Item = BoxRow> {
    let size = i64::from(map.ty().bytes());
    let pitch = if map.swizzle == 0 { map.row_bytes() } else { UNIT << map.swizzle };
    let within =
        move |element: i64| ((element - coordinates[0]) * size).clamp(0, map.row_bytes() as i64) as u64;
    (0..map.rows()).map(move |row| {
        let mut rest = row;
        let mut global = map.address.wrapping_add_signed(coordinates[0] * size);
        let mut inside = within(0)..within(map.extents[0] as i64);
        for (axis, &start) in coordinates.iter().enumerate().skip(1) {
            let position = (start + (rest % map.count(axis)) as i64 * i64::from(map.steps[axis])) as u64;
            (rest, global) =
                (rest / map.count(axis), global.wrapping_add(position.wrapping_mul(map.strides[axis - 1])));
            if position >= map.extents[axis] {
                inside = 0..0;
            }
        }
        BoxRow { shared: shared + row * pitch, global, inside }
    })
}

impl Executor<'_> {
    pub(super) fn copy_bulk(&mut self, op: &Op, bulk: &Bulk, lane: usize) -> Outcome {
        let [to, from, size, barrier, multicast] = op.inputs.map(|reg| self.banks.get(reg, lane));
        let [to, from, barrier] = [(&bulk.to, to), (&bulk.from, from), (&bulk.barrier, barrier)]
            .map(|(access, base)| access.as_ref().map_or(base, |access| self.generic(access, base)));
        let map = match (bulk.to, bulk.from) {
            (None, _) => Some(self.read_tensor_map(op, to, lane)?),
            (_, None) => Some(self.read_tensor_map(op, from, lane)?),
            _ => None,
        };
        let engine = if bulk.barrier.is_some() { Engine::BulkLoad } else { Engine::BulkStore };
        let reduction = bulk.reduction.map(|(operation, ty)| {
            let ty =
                ty.or(map.as_ref().map(TensorMap::ty)).filter(|&ty| ty != Type::TF32).unwrap_or(Type::F32);
            (operation, ty, map.as_ref().is_none_or(TensorMap::flushes))
        });
        let job = Job { lane, engine, reduction };
        let size = map.as_ref().map_or(u64::from(size as u32), |map| map.rows() * map.row_bytes());
        let coordinates: Vec<_> =
            op.listed_inputs().iter().map(|&reg| i64::from(self.banks.get(reg, lane) as i32)).collect();
        let ranks =
            each(multicast as u16 as u32).map(Some).chain((!op.inputs[4].is_present()).then_some(None));
        for rank in ranks {
            let there = |address| rank.map_or(Ok(address), |rank| self.in_block(address, rank as u64, lane));
            let to = there(to)?;
            let barrier = there(barrier)?;
            match &map {
                Some(map) if bulk.from.is_none() => self.load_box(job, map, &coordinates, to)?,
                Some(map) => self.store_box(job, map, &coordinates, from)?,
                None => self.copy_bytes(job, to, from, size)?,
            }
            if let Some(access) = &bulk.barrier {
                let place = self.locate_mbarrier(access, barrier, lane)?;
                self.release_at_mbarrier(place, 1 << lane, Some(engine))?;
                self.change_mbarrier(place, Change { bytes: -(size as i64), ..Change::default() })?;
            }
        }
        Ok(())
    }

    fn read_tensor_map(&mut self, op: &Op, address: u64, lane: usize) -> Outcome<TensorMap> {
        let place =
            self.reach(&Access::GENERIC, address, (tensor_map::SIZE as u64, UNIT), lane, Intent::Read)?;
        let map = TensorMap::from_bytes(&self.fetch(place, 1 << lane, How::READ)?.bytes);
        let axes = op.listed_inputs().len();
        let problem = match map.check() {
            Err(rule) => format!("this is not a valid tensor map: {rule}"),
            Ok(()) if map.axes != axes => {
                format!("a copy of {axes} axes was given a tensor map of {}", map.axes)
            }
            Ok(()) if map.interleave != 0 => "the CPU device does not support interleaved tensors".to_owned(),
            Ok(()) => return Ok(map),
        };
        Err(self.fault(FaultKind::IllegalInstruction, lane, problem))
    }

    fn write_or_reduce(&mut self, job: Job, place: Place, chunk: &Chunk) -> Outcome {
        let Some((operation, ty, flushes)) = job.reduction else {
            return self.deposit(place, chunk, 1 << job.lane, How::WRITE.by(job.engine));
        };
        let size = ty.bytes() as usize;
        for index in 0..place.size as usize / size {
            let part = place.part(index, size as u64);
            let value = chunk.value(index * size, size);
            if self.is_checked() {
                let written = self.visit(
                    &mut LockedPage::default(),
                    &Run::whole(part, 1 << job.lane),
                    How::new(AccessKind::Update).by(job.engine),
                    ty.bytes(),
                )?;
                let own = (written & bytes_from(part.address as usize, size) == 0)
                    .then(|| self.origin_at(part, false));
                if let Some(origin) = own.or(chunk.origin_of(index * size, size)) {
                    self.report_undefined(job.lane, origin, "is used in a reduction")?;
                }
            }
            let combine = if flushes && !part.is_shared() { atomic } else { shared_atomic };
            part.update(|old| combine(operation, ty, old, value, 0));
        }
        Ok(())
    }

    fn copy_bytes(&mut self, job: Job, to: u64, from: u64, size: u64) -> Outcome {
        if !size.is_multiple_of(UNIT) {
            let what = format!("a bulk copy has {size} bytes, which is not a multiple of {UNIT}");
            return Err(self.fault(FaultKind::IllegalInstruction, job.lane, what));
        }
        if size == 0 {
            return Ok(());
        }
        let target = self.reach(&Access::GENERIC, to, (size, UNIT), job.lane, Intent::Write)?;
        let source = self.reach(&Access::GENERIC, from, (size, UNIT), job.lane, Intent::Read)?;
        for offset in (0..size).step_by(LINE_BYTES) {
            let size = (size - offset).min(LINE_BYTES as u64);
            let chunk = self.fetch(source.slice(offset, size), 1 << job.lane, How::READ.by(job.engine))?;
            self.write_or_reduce(job, target.slice(offset, size), &chunk)?;
        }
        Ok(())
    }

    /// Checks that a box starts where an H100 can begin a copy.
    fn check_box(
        &mut self,
        job: Job,
        map: &TensorMap,
        coordinates: &[i64],
        shared: u64,
        intent: Intent,
    ) -> Outcome {
        self.reach(&Access::GENERIC, shared, (map.row_bytes(), BOX_ALIGNMENT), job.lane, intent)?;
        let problem = if coordinates[0] * i64::from(map.ty().bytes()) % UNIT as i64 != 0 {
            "a box must start at a multiple of 16 bytes along the innermost axis"
        } else if intent == Intent::Read && coordinates.iter().any(|&start| start < 0) {
            "a box that is stored cannot start at a negative coordinate"
        } else {
            return Ok(());
        };
        Err(self.fault(FaultKind::IllegalInstruction, job.lane, problem))
    }

    /// Where the swizzle puts the unit of a box that would lie at `address`.
    fn shared_unit(&mut self, job: Job, map: &TensorMap, address: u64, intent: Intent) -> Outcome<Place> {
        self.reach(&Access::GENERIC, swizzled(address, map.swizzle), (UNIT, UNIT), job.lane, intent)
    }

    fn load_box(&mut self, job: Job, map: &TensorMap, coordinates: &[i64], shared: u64) -> Outcome {
        self.check_box(job, map, coordinates, shared, Intent::Write)?;
        let fill = Chunk {
            bytes: std::array::from_fn(|at| if map.fills_with_nan { NAN_BYTES[at % 2] } else { 0 }),
            ..Chunk::ZEROS
        };
        for (row, offset) in rows(map, coordinates, shared).flat_map(|row| row.units(map)) {
            let mut chunk = fill.clone();
            let size = row.bytes_inside(offset);
            if size != 0 {
                let source =
                    self.reach(&GLOBAL, row.global.wrapping_add(offset), (size, 1), job.lane, Intent::Read)?;
                let mut fetched = self.fetch(source, 1 << job.lane, How::READ.by(job.engine))?;
                if map.ty() == Type::TF32 {
                    (0..size as usize)
                        .step_by(4)
                        .for_each(|at| fetched.set_value(at, 4, to_tf32(fetched.value(at, 4))));
                }
                chunk.splice(0, &fetched, 0, size as usize);
            }
            let target = self.shared_unit(job, map, row.shared + offset, Intent::Write)?;
            self.write_or_reduce(job, target, &chunk)?;
        }
        Ok(())
    }

    fn store_box(&mut self, job: Job, map: &TensorMap, coordinates: &[i64], shared: u64) -> Outcome {
        self.check_box(job, map, coordinates, shared, Intent::Read)?;
        for (row, offset) in rows(map, coordinates, shared).flat_map(|row| row.units(map)) {
            let source = self.shared_unit(job, map, row.shared + offset, Intent::Read)?;
            let chunk = self.fetch(source, 1 << job.lane, How::READ.by(job.engine))?;
            // An H100 writes all of a unit that is partly inside.
            if row.bytes_inside(offset) != 0 {
                let target = self.reach(
                    &GLOBAL,
                    row.global.wrapping_add(offset),
                    (UNIT, UNIT),
                    job.lane,
                    Intent::Write,
                )?;
                self.write_or_reduce(job, target, &chunk)?;
            }
        }
        Ok(())
    }
}

impl BoxRow {
    fn units(self, map: &TensorMap) -> impl Iterator<Item = (Self, u64)> + use<> {
        (0..map.row_bytes()).step_by(UNIT as usize).map(move |offset| (self.clone(), offset))
    }

    /// How much of the unit at `offset` is in the tensor. No unit straddles the tensor's start.
    fn bytes_inside(&self, offset: u64) -> u64 {
        if self.inside.contains(&offset) { (self.inside.end - offset).min(UNIT) } else { 0 }
    }
}

fn to_tf32(bits: u64) -> u64 {
    let rounding =
        Computation::Convert { to: Type::TF32, from: Type::F32, mode: FloatMode::PLAIN, integral: false };
    evaluate(rounding, [bits, 0, 0, 0, 0], &mut false)[0]
}
