//! Textures and surfaces. Their elements are reached as all global memory is, with the same checks.

use cupria_ptx::{Boundary, Space};

use super::Executor;
use super::checked_access::How;
use super::memory::Intent;
use crate::interpreter::code::{Access, Op, SurfaceAccess};
use crate::interpreter::fault::{Fault, FaultKind, Outcome};
use crate::interpreter::registers::{each, first};
use crate::texture::{Image, Position};

const GLOBAL: Access = Access { space: Space::Global, ..Access::GENERIC };

impl Executor<'_> {
    /// The handle of the first of `lanes`, and all of them that have the same, so that it is looked up once.
    fn first_handle(&self, op: &Op, lanes: u32) -> (u64, u32) {
        let handle = |lane| self.banks.get(op.inputs[0], lane);
        let wanted = handle(first(lanes));
        (wanted, each(lanes).filter(|&lane| handle(lane) == wanted).map(|lane| 1 << lane).sum())
    }

    #[cold]
    fn bad_handle(&self, handle: u64, lanes: u32, what: &str) -> Box<Fault> {
        self.fault(
            FaultKind::IllegalAddress,
            first(lanes),
            format!("{handle:#x} is not a live {what} object"),
        )
    }

    #[inline(never)]
    pub(super) fn sample(&mut self, op: &Op, axes: usize, is_indexed: bool, mut left: u32) -> Outcome {
        while left != 0 {
            let (handle, lanes) = self.first_handle(op, left);
            left &= !lanes;
            let texture = self.grid.launch.memory.texture(handle);
            let texture = texture.ok_or_else(|| self.bad_handle(handle, lanes, "texture"))?;
            if texture.is_buffer && !(is_indexed && axes == 1) {
                let what = "a texture of linear memory is only read with tex1Dfetch";
                return Err(self.fault(FaultKind::IllegalInstruction, first(lanes), what));
            }
            let size = texture.levels[0].texel.channel_size as u64;
            for lane in each(lanes) {
                let [x, y, z, level] =
                    [1, 2, 3, 4].map(|index| self.banks.get(op.inputs[index], lane) as u32);
                let indices = [x, y, z].map(u32::cast_signed);
                let coordinates = [x, y, z].map(f32::from_bits);
                let position = match is_indexed {
                    true => Position::Indices(&indices[..axes]),
                    false => Position::Coordinates(&coordinates[..axes]),
                };
                let values = texture.sample(position, f32::from_bits(level), |channel, address| {
                    let place = self.locate(&GLOBAL, address, size, lane, Intent::Read)?;
                    let chunk = self.fetch(place, 1 << lane, How::READ)?;
                    if let Some(origin) = chunk.origin_of(0, size as usize) {
                        self.set_origins(op.outputs[channel], 1 << lane, |_| Some(origin));
                    }
                    Outcome::Ok(chunk.value(0, size as usize))
                })?;
                op.outputs.iter().zip(values).for_each(|(&to, bits)| self.banks.set(to, lane, bits.into()));
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn locate_in_surface(&mut self, op: &Op, access: SurfaceAccess, mut left: u32) -> Outcome {
        while left != 0 {
            let (handle, lanes) = self.first_handle(op, left);
            left &= !lanes;
            let image = self.grid.launch.memory.surface(handle);
            let image = image.ok_or_else(|| self.bad_handle(handle, lanes, "surface"))?;
            for lane in each(lanes) {
                let place = [1, 2, 3].map(|index| self.banks.get(op.inputs[index], lane) as i32);
                self.banks.set(op.outputs[0], lane, self.surface_address(&image, access, place, lane)?);
            }
        }
        Ok(())
    }

    fn surface_address(
        &self,
        image: &Image,
        access: SurfaceAccess,
        place: [i32; 3],
        lane: usize,
    ) -> Outcome<u64> {
        let SurfaceAccess { size, is_write, boundary } = access;
        let [_, height, depth] = image.counts();
        let refuse = |kind, problem| {
            let noun = if is_write { Intent::Write } else { Intent::Read }.noun();
            let [x, y, z] = place;
            let whereabouts = format!("byte {x} of row {y} of layer {z} of a surface");
            let shape = format!("{depth} layers of {height} rows of {} bytes", image.row_size());
            Err(self.fault(kind, lane, format!("a {size}-byte {noun} {problem}: {whereabouts} with {shape}")))
        };
        if place[0] % size as i32 != 0 {
            return refuse(FaultKind::MisalignedAddress, "is misaligned");
        }
        let last =
            [(image.row_size() as i32 / size as i32 - 1) * size as i32, height as i32 - 1, depth as i32 - 1];
        let nearest = [0, 1, 2].map(|axis| place[axis].min(last[axis]).max(0));
        match boundary {
            _ if last[0] >= 0 && (nearest == place || boundary == Boundary::Clamp) => {
                Ok(image.address_of(nearest.map(|index| index as usize)))
            }
            Boundary::Zero => Ok(self.grid.nowhere.address(is_write)),
            _ => refuse(FaultKind::IllegalAddress, "is out of bounds"),
        }
    }
}
