//! Copies and fills that have been checked, to run once or at each launch of a graph.

use std::sync::Arc;

use cupria_sys::driver::{CUmemAccess_flags, CUresult};

use super::findings::{self, Watch};
use crate::checks::{AccessKind, Shadow, progress};
use crate::driver::call::{Failure, Result, ensure, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::memory::address_space::find_range;
use crate::driver::memory::allocation::Allocation;
use crate::driver::memory::location::Rights;

/// One side of a copy, whose bounds have been checked.
#[derive(Clone)]
pub struct Side {
    pub address: u64,
    /// The bytes from one row to the next, and from one layer to the next.
    pub strides: [usize; 2],
    access: CUmemAccess_flags,
    pub allocation: Option<Arc<Allocation>>,
    /// Whether the caller has left it to the driver to find out where the memory is.
    pub is_unified: bool,
}

impl Side {
    pub fn new(address: u64, size: usize, access: CUmemAccess_flags) -> Result<Self> {
        Ok(Self {
            address,
            strides: [0; 2],
            access,
            allocation: find_range(address, size, access)?,
            is_unified: false,
        })
    }

    pub fn source(address: u64, size: usize) -> Result<Self> {
        Self::new(address, size, Rights::READ)
    }

    pub fn destination(address: u64, size: usize) -> Result<Self> {
        Self::new(address, size, Rights::FULL)
    }

    /// The same side, from the start of another row.
    fn at(&self, row: usize, layer: usize) -> Self {
        Self {
            address: self.address + (row * self.strides[0] + layer * self.strides[1]) as u64,
            ..self.clone()
        }
    }

    fn shadow(&self) -> Option<&Shadow> {
        self.allocation.as_ref()?.region.shadow.as_deref()
    }

    /// Tells the checks of an access to its first `size` bytes.
    pub fn note(&self, watch: &mut Watch, access_kind: AccessKind, size: usize) {
        watch.access(self.shadow(), access_kind, self.address..self.address + size as u64);
    }

    /// Makes this thread's later tasks follow whatever may have set the value that it waited for. That can be any
    /// task that has touched the memory.
    pub fn follow_setters(&self) {
        self.shadow().into_iter().for_each(|shadow| progress::follow(&shadow.setters()));
    }

    /// Follows the uninitialised bytes among its first `size` to where they are copied.
    fn pass_holes(&self, watch: &mut Watch, size: usize, destination: &Self) {
        let range = self.address..self.address + size as u64;
        let holes = self.shadow().map(|shadow| shadow.holes(range.clone())).unwrap_or_default();
        if destination.is_on_host() {
            return watch.check_output(range, &holes);
        }
        let moved = |address: u64| address - self.address + destination.address;
        for (shadow, hole) in
            destination.shadow().into_iter().flat_map(|shadow| holes.iter().map(move |hole| (shadow, hole)))
        {
            shadow.make_hole(moved(hole.start)..moved(hole.end));
        }
    }

    pub fn is_on_host(&self) -> bool {
        self.allocation.as_ref().is_none_or(|allocation| allocation.is_on_host())
    }

    /// Fails unless the memory is allocated now that its turn in the stream has come.
    pub fn check_is_there(&self, size: usize) -> Result {
        let is_present = find_range(self.address, size, self.access)?.is_none_or(|found| found.is_present());
        ensure!(
            is_present,
            CUDA_ERROR_INVALID_VALUE,
            "{:#x} is a graph's memory, and is not allocated now",
            self.address
        );
        Ok(())
    }

    /// The same, as a fault of the stream's context.
    pub fn is_still_there(&self, size: usize, context: &Context) -> bool {
        self.check_is_there(size).map_err(|failure| fault(&failure, context)).is_ok()
    }
}

/// `depth` layers of `height` rows of `width` bytes, none of them 0.
#[derive(Clone, Copy)]
pub struct Extent {
    pub width: usize,
    pub height: usize,
    pub depth: usize,
}

impl Extent {
    pub fn is_one_row(self) -> bool {
        self.height == 1 && self.depth == 1
    }

    pub fn bytes(self) -> usize {
        self.width.saturating_mul(self.height).saturating_mul(self.depth)
    }

    /// The bytes from the first to the last.
    fn span(self, [row, layer]: [usize; 2]) -> usize {
        let before_last_row =
            (self.height - 1).saturating_mul(row).saturating_add((self.depth - 1).saturating_mul(layer));
        before_last_row.saturating_add(self.width)
    }
}

#[derive(Clone)]
pub struct Transfer {
    pub destination: Side,
    pub source: Side,
    pub extent: Extent,
}

impl Transfer {
    pub fn new(destination: u64, source: u64, width: usize) -> Result<Self> {
        Self::strided((destination, [0; 2]), (source, [0; 2]), Extent { width, height: 1, depth: 1 })
    }

    /// Each side is an address and its strides.
    pub fn strided(
        destination: (u64, [usize; 2]),
        source: (u64, [usize; 2]),
        extent: Extent,
    ) -> Result<Self> {
        let side = |(address, strides): (u64, [usize; 2]), access| {
            let span = extent.span(strides);
            let side = Side::new(address, span, access)?;
            ensure!(
                address.checked_add(span as u64).is_some(),
                CUDA_ERROR_INVALID_VALUE,
                "{span} bytes do not fit at {address:#x}"
            );
            Ok(Side { strides, ..side })
        };
        Ok(Self {
            destination: side(destination, Rights::FULL)?,
            source: side(source, Rights::READ)?,
            extent,
        })
    }

    fn spans(&self) -> [(&Side, usize); 2] {
        [&self.destination, &self.source].map(|side| (side, self.extent.span(side.strides)))
    }

    /// Whether an executable graph may change so: neither side moves between the host and a device, or changes its type.
    pub fn can_become(&self, new: &Self) -> bool {
        let places =
            |copy: &Self| [&copy.destination, &copy.source].map(|side| (side.is_on_host(), side.is_unified));
        places(self) == places(new)
    }

    /// Copies on this thread, unless either side has gone.
    fn run_now(&self) -> Result {
        self.spans().into_iter().try_for_each(|(side, span)| side.check_is_there(span))?;
        let Extent { width, height, depth } = self.extent;
        let mut watch = Watch::begin(findings::COPY);
        for (row, layer) in (0..depth).flat_map(|layer| (0..height).map(move |row| (row, layer))) {
            let destination = self.destination.at(row, layer);
            let source = self.source.at(row, layer);
            destination.note(&mut watch, AccessKind::Write, width);
            // SAFETY: each range was just checked, or is the caller's own.
            unsafe { std::ptr::copy(source.address as *const u8, destination.address as *mut u8, width) };
            source.note(&mut watch, AccessKind::Read, width);
            source.pass_holes(&mut watch, width, &destination);
        }
        watch.end()
    }

    /// Copies on this thread, in the place of the next work on a stream that is waiting for nothing.
    pub fn run_ahead_of(&self, stream: &Stream) -> Result {
        let mut before = progress::of_host();
        let mut outcome = Ok(());
        stream.before_next().iter().for_each(|point| point.add_to(&mut before));
        let end = progress::after(before, || outcome = stream.origin().run(|| self.run_now()));
        match self.destination.allocation {
            Some(_) => stream.mark(None, move || progress::follow(&end)).map(drop)?,
            None => progress::HOST.lock().join(&end),
        }
        outcome.inspect_err(|failure| fault(failure, &stream.context))
    }

    pub fn run(&self, context: &Context) {
        self.run_now().unwrap_or_else(|failure| fault(&failure, context));
    }

    /// Reads the source now, into memory that takes its place and must be kept until the copy has run.
    pub fn stage(&mut self) -> Result<Vec<u8>> {
        let mut staged = Vec::new();
        let Extent { width, height, .. } = self.extent;
        staged
            .try_reserve_exact(self.extent.bytes())
            .map_err(|error| fail!(CUDA_ERROR_OUT_OF_MEMORY, "{error}"))?;
        let address = staged.as_mut_ptr() as u64;
        let strides = [width, width * height];
        let packed = Side { address, strides, access: Rights::FULL, allocation: None, is_unified: false };
        Self { destination: packed.clone(), ..self.clone() }.run_now()?;
        self.source = packed;
        Ok(staged)
    }
}

fn fault(failure: &Failure, context: &Context) {
    context.set_fault(match failure.status {
        CUresult::CUDA_ERROR_INVALID_VALUE => {
            fail!(CUDA_ERROR_ILLEGAL_ADDRESS, "in a copy or fill, {}", failure.detail)
        }
        _ => failure.clone(),
    });
}

/// `height` rows, `pitch` bytes apart, of `width` values of `element` bytes.
#[derive(Clone, Copy)]
pub struct Rows {
    pub address: u64,
    pub value: u32,
    pub element: usize,
    pub width: usize,
    pub height: usize,
    pub pitch: usize,
}

impl Rows {
    fn extent(&self) -> usize {
        self.height
            .saturating_sub(1)
            .saturating_mul(self.pitch)
            .saturating_add(self.width.saturating_mul(self.element))
    }

    /// Whether an executable graph may change so: several rows keep their shape.
    pub fn can_become(&self, new: &Self) -> bool {
        let shape =
            |rows: &Self| (rows.height > 1).then_some((rows.element, rows.width, rows.height, rows.pitch));
        shape(self) == shape(new)
    }
}

#[derive(Clone)]
pub struct Fill {
    pub rows: Rows,
    destination: Side,
}

impl Fill {
    pub fn new(rows: Rows, context: &Context) -> Result<Self> {
        let Rows { address, element, width, height, pitch, .. } = rows;
        let is_valid = matches!(element, 1 | 2 | 4)
            && width > 0
            && height > 0
            && (height == 1 || pitch / element >= width);
        ensure!(
            is_valid,
            CUDA_ERROR_INVALID_VALUE,
            "cannot fill {height} rows of {width} {element}-byte values, {pitch} bytes apart"
        );
        let destination = Side::destination(address, rows.extent())?;
        let found = destination
            .allocation
            .as_ref()
            .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{address:#x} is in no allocation"))?;
        // The host can do a copy, but only the device a fill.
        let is_allowed = !found.is_on_host() || found.access_from(context) == Rights::FULL;
        ensure!(
            is_allowed,
            CUDA_ERROR_INVALID_VALUE,
            "the device has not been given access to the host memory at {address:#x}"
        );
        let is_aligned =
            address.is_multiple_of(element as u64) && (height == 1 || pitch.is_multiple_of(element));
        ensure!(is_aligned, CUDA_ERROR_INVALID_VALUE, "{address:#x} is not aligned for the value");
        Ok(Self { rows, destination })
    }

    pub fn run(&self, context: &Context) {
        let Rows { address, value, element, width, height, pitch } = self.rows;
        if !self.destination.is_still_there(self.rows.extent(), context) {
            return;
        }
        let mut watch = Watch::begin(findings::FILL);
        for address in (0..height).map(|row| address + (row * pitch) as u64) {
            Side { address, ..self.destination.clone() }.note(&mut watch, AccessKind::Write, width * element);
            // SAFETY: the range was just checked, and is aligned.
            unsafe {
                match element {
                    1 => (address as *mut u8).write_bytes(value as u8, width),
                    2 => (0..width).for_each(|index| (address as *mut u16).add(index).write(value as u16)),
                    _ => (0..width).for_each(|index| (address as *mut u32).add(index).write(value)),
                }
            }
        }
        watch.end().unwrap_or_else(|race| context.set_fault(race));
    }
}
