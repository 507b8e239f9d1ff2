//! Tensor-core instructions. Each gathers a warp's registers into whole matrices, and scatters its result.

use cupria_ptx::Engine;

use super::Executor;
use super::checked_access::How;
use super::chunk::Chunk;
use super::memory::{Intent, Place};
use crate::arithmetic::matrix::{Matrix, multiply};
use crate::checks::bytes_from;
use crate::interpreter::address::SHARED_WINDOW;
use crate::interpreter::block::WARPS_IN_A_GROUP;
use crate::interpreter::checks::Origin;
use crate::interpreter::code::{Access, Mapping, MatrixAccess, Op, Product};
use crate::interpreter::fault::{FaultKind, Outcome};
use crate::interpreter::registers::{ALL_LANES, LANES, Reg, first, row_of};
use crate::tensor_map::swizzled;

/// The bytes of a row of an 8 by 8 tile, and the alignment of any row.
const UNIT: usize = 16;

/// A matrix, and the origins of its undefined elements once it has any.
struct Tile {
    matrix: Matrix,
    origins: Vec<Option<Origin>>,
}

impl Tile {
    fn zeros(Mapping { fragment, positions }: &Mapping) -> Self {
        Self {
            matrix: Matrix {
                element: fragment.element,
                columns: fragment.columns,
                values: vec![0; positions.len()],
            },
            origins: Vec::new(),
        }
    }

    #[inline]
    fn origin(&self, position: usize) -> Option<Origin> {
        *self.origins.get(position)?
    }

    #[inline]
    fn taint(&mut self, position: usize, origin: Option<Origin>) {
        if origin.is_some() {
            self.origins.resize(self.matrix.values.len(), None);
            self.origins[position] = origin;
        }
    }

    /// Takes a chunk's elements, one for each position.
    fn unpack(&mut self, chunk: &Chunk, positions: impl Iterator<Item = usize>) {
        let bits = self.matrix.element.bits();
        for (index, position) in positions.enumerate() {
            let offset = index * bits / 8;
            let size = bits.div_ceil(8);
            self.matrix.values[position] =
                chunk.value(offset, size) >> (index * bits % 8) & u64::MAX >> (64 - bits);
            self.taint(position, chunk.origin_of(offset, size));
        }
    }

    /// The elements have whole bytes.
    fn pack(&self, positions: impl Iterator<Item = usize>) -> Chunk {
        let mut chunk = Chunk::ZEROS;
        let size = self.matrix.element.bits() / 8;
        for (index, position) in positions.enumerate() {
            chunk.set_value(index * size, size, self.matrix.values[position]);
            if let Some(origin) = self.origin(position) {
                (chunk.origin, chunk.undefined) =
                    (Some(origin), chunk.undefined | bytes_from(index * size, size));
            }
        }
        chunk
    }

    fn origin_in_row(&self, row: usize) -> Option<Origin> {
        self.origins
            .iter()
            .skip(row * self.matrix.columns)
            .take(self.matrix.columns)
            .find_map(|origin| *origin)
    }
}

impl MatrixAccess {
    /// How many stretches of memory hold the matrix, and the elements in each.
    fn stretches(&self, has_row_addresses: bool) -> (usize, usize) {
        let fragment = &self.mapping.fragment;
        if self.is_transposed && !has_row_addresses {
            (fragment.columns, fragment.rows)
        } else {
            (fragment.rows, fragment.columns)
        }
    }

    fn positions(&self, has_row_addresses: bool, stretch: usize) -> impl Iterator<Item = usize> + use<> {
        let columns = self.mapping.fragment.columns;
        let (start, step) = match (self.is_transposed, has_row_addresses) {
            (false, _) => (stretch * columns, 1),
            (true, false) => (stretch, columns),
            (true, true) => (stretch / 8 * 8 * columns + stretch % 8, columns),
        };
        (start..).step_by(step).take(self.stretches(has_row_addresses).1)
    }
}

impl Executor<'_> {
    fn require_whole_warp(&self, lanes: u32) -> Outcome {
        if lanes == ALL_LANES {
            return Ok(());
        }
        let what = format!(
            "a matrix instruction needs all 32 lanes of a warp, and lane {} does not run it",
            first(!lanes)
        );
        Err(self.fault(FaultKind::IllegalInstruction, first(lanes), what))
    }

    fn gather(&self, mapping: &Mapping, registers: &[Reg]) -> Tile {
        let mut tile = Tile::zeros(mapping);
        let element = mapping.fragment.element;
        let count = element.per_register();
        let bits = element.bits();
        for (&reg, positions) in registers.iter().zip(mapping.positions.chunks(count * LANES)) {
            let values = self.banks.row(reg);
            let origins = self.origins(reg);
            for (lane, positions) in positions.chunks(count).enumerate() {
                for (index, &position) in positions.iter().enumerate() {
                    tile.matrix.values[usize::from(position)] =
                        values[lane] >> (index * bits) & u64::MAX >> (64 - bits);
                    tile.taint(position.into(), origins.and_then(|row| row[lane]));
                }
            }
        }
        tile
    }

    /// Registers past the fragment's own repeat them.
    fn scatter(&mut self, mapping: &Mapping, tile: &Tile, registers: &[Reg]) {
        let count = mapping.fragment.element.per_register();
        let bits = mapping.fragment.element.bits();
        for (&reg, positions) in registers.iter().zip(mapping.positions.chunks(count * LANES).cycle()) {
            let own = |lane: usize| {
                positions[lane * count..][..count].iter().map(|&position| usize::from(position))
            };
            self.banks.set_each(reg, ALL_LANES, |lane| {
                own(lane)
                    .rev()
                    .fold(0, |word: u64, at| word.unbounded_shl(bits as u32) | tile.matrix.values[at])
            });
            if !tile.origins.is_empty() || !self.warp.undefined.is_empty() {
                // A register that is partly defined passes, as one from a load does.
                self.set_origins(reg, ALL_LANES, |lane| {
                    own(lane).map(|at| tile.origin(at)).reduce(Option::and).flatten()
                });
            }
        }
    }

    fn locate_stretch(
        &mut self,
        op: &Op,
        matrix: &MatrixAccess,
        stretch: usize,
        intent: Intent,
    ) -> Outcome<Place> {
        let bits = matrix.mapping.fragment.element.bits() as u64;
        let [base, stride, ..] = op.inputs;
        let size = matrix.stretches(!stride.is_present()).1 as u64 * bits / 8;
        let (lane, offset) = match stride.is_present() {
            true => (0, stretch as u64 * u64::from(self.banks.get(stride, 0) as u32) * bits / 8),
            false => (stretch, 0),
        };
        let address = self.generic(&matrix.access, self.banks.get(base, lane).wrapping_add(offset));
        self.reach(&matrix.access, address, (size, size.min(UNIT as u64)), lane, intent)
    }

    pub(super) fn load_matrix(&mut self, op: &Op, matrix: &MatrixAccess, lanes: u32) -> Outcome {
        self.require_whole_warp(lanes)?;
        let mut tile = Tile::zeros(&matrix.mapping);
        let has_row_addresses = !op.inputs[1].is_present();
        for stretch in 0..matrix.stretches(has_row_addresses).0 {
            let place = self.locate_stretch(op, matrix, stretch, Intent::Read)?;
            tile.unpack(&self.fetch(place, lanes, How::READ)?, matrix.positions(has_row_addresses, stretch));
        }
        self.scatter(&matrix.mapping, &tile, op.listed_outputs());
        self.synchronise(lanes, |order, agent| order.sync_warp(agent, true));
        Ok(())
    }

    pub(super) fn store_matrix(&mut self, op: &Op, matrix: &MatrixAccess, lanes: u32) -> Outcome {
        self.require_whole_warp(lanes)?;
        let tile = self.gather(&matrix.mapping, op.listed_inputs());
        let has_row_addresses = !op.inputs[1].is_present();
        for stretch in 0..matrix.stretches(has_row_addresses).0 {
            let place = self.locate_stretch(op, matrix, stretch, Intent::Write)?;
            let chunk = tile.pack(matrix.positions(has_row_addresses, stretch));
            if let Some(origin) = chunk.origin.filter(|_| !place.is_shared()) {
                self.report_undefined(place.lane, origin, "is written to global memory")?;
            }
            self.deposit(place, &chunk, lanes, How::WRITE)?;
        }
        self.synchronise(lanes, |order, agent| order.sync_warp(agent, true));
        Ok(())
    }

    pub(super) fn transpose(&mut self, op: &Op, lanes: u32) -> Outcome {
        self.require_whole_warp(lanes)?;
        let words = self.banks.words(op.inputs[0]);
        let origins = self.origins(op.inputs[0]).copied();
        // A lane holds two neighbours in a row, which were neighbours in a column.
        let source = |lane: usize, half: usize| (lane % 4 * 2 + half) * 4 + lane / 8;
        let element = |lane: usize, half: usize| words[source(lane, half)] >> (lane / 4 % 2 * 16) & 0xffff;
        self.banks.set_words(op.outputs[0], lanes, &row_of(|lane| element(lane, 0) | element(lane, 1) << 16));
        self.set_origins(op.outputs[0], lanes, |lane| {
            origins.and_then(|row| row[source(lane, 0)].and(row[source(lane, 1)]))
        });
        Ok(())
    }

    /// Reads a factor of a `wgmma`, from its row `top` on.
    fn read_factor(
        &mut self,
        mapping: &Mapping,
        descriptor: u64,
        is_transposed: bool,
        top: usize,
    ) -> Outcome<Tile> {
        let field = |shift: u32| (descriptor >> shift & 0x3fff) as usize * UNIT;
        let start = field(0);
        let leading = field(16);
        let stride = field(32);
        let (swizzle, phase) = ([0, 3, 2, 1][(descriptor >> 62) as usize], (descriptor >> 49 & 7) << 7);
        let mut tile = Tile::zeros(mapping);
        let fragment = mapping.fragment;
        let span = UNIT << swizzle;
        let bits = fragment.element.bits();
        let per_unit = UNIT * 8 / fragment.element.bits();
        // A core matrix is 8 lines of `span` bytes. A line runs along K unless the factor is transposed.
        let (lines, length) =
            if is_transposed { (fragment.columns, fragment.rows) } else { (fragment.rows, fragment.columns) };
        let (across, along) =
            if is_transposed && swizzle == 0 { (leading, stride) } else { (stride, leading) };
        for (line, at) in (0..lines).flat_map(|line| (0..length).step_by(per_unit).map(move |at| (line, at)))
        {
            let (number, byte) =
                if is_transposed { (line, (top + at) * bits / 8) } else { (top + line, at * bits / 8) };
            let address =
                (start + number % 8 * span + number / 8 * across + byte % span + byte / span * along) as u64;
            let address = swizzled(address.wrapping_sub(phase), swizzle).wrapping_add(phase) as u32;
            let address = self.grid.complete_address(address).map_or(address, |(_, whole)| whole);
            let place = self.reach(
                &Access::GENERIC,
                SHARED_WINDOW | u64::from(address),
                (UNIT as u64, 1),
                0,
                Intent::Read,
            )?;
            let (first, step) = if is_transposed {
                (at * fragment.columns + line, fragment.columns)
            } else {
                (line * fragment.columns + at, 1)
            };
            tile.unpack(
                &self.fetch(place, ALL_LANES, How::READ.by(Engine::Wgmma))?,
                (first..).step_by(step).take(per_unit),
            );
        }
        Ok(tile)
    }

    pub(super) fn multiply(&mut self, op: &Op, product: &Product, lanes: u32) -> Outcome {
        self.require_whole_warp(lanes)?;
        let [.., addend, result] = &product.mappings;
        let mut registers = op.listed_inputs();
        let top = self.warp.index % WARPS_IN_A_GROUP * addend.fragment.rows;
        let mut factor = |index: usize, top: usize| {
            let (mapping, descriptor) = (&product.mappings[index], op.inputs[index]);
            match descriptor.is_present() {
                true => self.read_factor(
                    mapping,
                    self.banks.get(descriptor, 0),
                    product.is_transposed[index],
                    top,
                ),
                false => Ok(self.gather(
                    mapping,
                    registers.split_off(..mapping.fragment.registers()).unwrap_or_default(),
                )),
            }
        };
        let a = factor(0, top)?;
        let b = factor(1, 0)?;
        let mut sum = if self.banks.mask(op.inputs[2]) & 1 != 0 {
            self.gather(addend, registers)
        } else {
            Tile::zeros(addend)
        };
        multiply(
            product.summation,
            product.is_negated,
            [&a.matrix, &b.matrix],
            &mut sum.matrix,
            result.fragment.element,
        );
        if !a.origins.is_empty() || !b.origins.is_empty() {
            let columns = addend.fragment.columns;
            // Where B has more rows than D has columns, each group of D's rows has its own.
            let row_of_b = |position: usize| {
                (position / columns / 8 * columns + position % columns) % product.mappings[1].fragment.rows
            };
            for position in 0..sum.matrix.values.len() {
                sum.taint(
                    position,
                    a.origin_in_row(position / columns).or_else(|| b.origin_in_row(row_of_b(position))),
                );
            }
        }
        self.scatter(result, &sum, op.listed_outputs());
        Ok(())
    }
}
