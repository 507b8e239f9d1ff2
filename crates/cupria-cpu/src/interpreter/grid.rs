//! What a launch's host threads share, and how they divide its clusters.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::address::{DYNAMIC_ADDRESS, MAX_SHARED_BYTES, RESERVED_ADDRESS, RESERVED_BYTES};
use super::checks::LaunchChecks;
use super::code::{Routine, WARP_INDEX_ROW, launch_rows};
use super::fault::{Fault, FaultKind, Outcome};
use super::placement::Placement;
use super::program::{Entry, Program};
use super::registers::{ALL_LANES, Bank, Banks, LANES, Reg, Storage};
use super::worker::Worker;
use super::{Launch, MAX_CLUSTER_BLOCKS, MAX_THREAD_STATE_BYTES, MULTIPROCESSORS};
use crate::checks::LINE_BYTES;

const MAX_BLOCK_THREADS: usize = 1024;
/// What resident blocks may take, unless they wait for each other.
const COMFORTABLE_BYTES: usize = 64 << 20;
/// About what the checks take for each byte of shared memory.
const CHECK_BYTES: usize = 16;

/// A shared variable's place in a block's memory.
pub(super) struct SharedArea<'a> {
    pub address: u32,
    pub offset: usize,
    pub size: usize,
    /// Static variables have one.
    pub name: Option<&'a str>,
}

/// Where accesses outside a surface go, if they are to do nothing: zeros to read, and then bytes to write.
#[derive(Default)]
#[repr(align(16))]
pub(super) struct Nowhere([[AtomicU64; 2]; 2]);

impl Nowhere {
    pub fn address(&self, is_write: bool) -> u64 {
        self.0[usize::from(is_write)].as_ptr() as u64
    }
}

pub(super) struct Grid<'a> {
    pub launch: &'a Launch<'a>,
    pub program: &'a Program,
    pub kernel: &'a Routine,
    pub entry: &'a Entry,
    pub warps: usize,
    threads: usize,
    /// Blocks in a cluster, on each axis and in all.
    pub cluster: [u32; 3],
    pub ranks: usize,
    /// Clusters in the grid, on each axis and in all.
    pub extent: [u32; 3],
    clusters: u64,
    /// The numbers of those that take the blocks in turn.
    pub multiprocessors: Vec<u32>,
    bank: Storage,
    /// One bank for each warp of a block.
    warp_banks: Storage,
    pub params: Storage,
    /// In the order of their addresses.
    pub shared: Vec<SharedArea<'a>>,
    pub shared_bytes: usize,
    /// Where `grid.sync()` counts blocks.
    pub workspace: Box<AtomicU64>,
    pub nowhere: Nowhere,
    pub checks: Option<LaunchChecks<'a>>,
    next_cluster: AtomicU64,
    /// Clusters that are resident beside each worker's first.
    pub extra_clusters: AtomicUsize,
    thread_state_bytes: AtomicUsize,
    fault: OnceLock<Box<Fault>>,
}

/// Runs a launch to its end, or to its first fault.
///
/// # Errors
///
/// The first fault that any of its threads meets.
pub fn run(launch: &Launch<'_>) -> Result<(), Fault> {
    let grid = Grid::new(launch).map_err(|fault| *fault)?;
    let grid_ref = &grid;
    let work = move |recruit: Option<&mut dyn FnMut()>| {
        if let Err(fault) = Worker::new(grid_ref).run(recruit) {
            // Only the first counts: the rest are workers that it stopped.
            let _ = grid_ref.fault.set(fault);
        }
    };
    let helpers =
        launch.threads.min(grid.comfortable_clusters()).min(grid.clusters as usize).saturating_sub(1);
    if helpers == 0 {
        work(None);
    } else {
        std::thread::scope(|scope| {
            work(Some(&mut || {
                for _ in 0..helpers {
                    // The launch is only slower without a thread that the system refuses.
                    let _ = std::thread::Builder::new()
                        .name("cupria-blocks".into())
                        .spawn_scoped(scope, move || work(None));
                }
            }));
        });
    }
    grid.fault.into_inner().map_or(Ok(()), |fault| Err(*fault))
}

impl<'a> Grid<'a> {
    fn new(launch: &'a Launch<'a>) -> Outcome<Self> {
        let program = &**launch.instance.program();
        let refuse = |message: &str| Fault::new(FaultKind::OutOfResources, message);
        let entry =
            program.entries.get(launch.kernel).ok_or_else(|| refuse("the module has no such kernel"))?;
        let product = |size: [u32; 3]| size.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        let threads = product(launch.block) as usize;
        if !(1..=MAX_BLOCK_THREADS).contains(&threads) {
            return Err(refuse("a block must have from 1 to 1024 threads"));
        }
        let static_shared = program.kernels()[launch.kernel].static_shared;
        if static_shared.saturating_add(launch.dynamic_shared) > MAX_SHARED_BYTES as usize {
            return Err(refuse("a block may have at most 256 KiB of shared memory"));
        }
        let cluster = launch.cluster.unwrap_or([1; 3]);
        let divides =
            (0..3).all(|axis| cluster[axis] != 0 && launch.grid[axis].is_multiple_of(cluster[axis]));
        if !divides || product(cluster) > MAX_CLUSTER_BLOCKS.into() {
            return Err(refuse("a cluster must divide the grid, and have at most 16 blocks"));
        }
        let extent = [0, 1, 2].map(|axis| launch.grid[axis] / cluster[axis]);
        let multiprocessors: Vec<_> =
            (0..MULTIPROCESSORS).filter(|number| launch.multiprocessors >> number & 1 != 0).collect();
        if multiprocessors.is_empty() {
            return Err(refuse("a launch needs a multiprocessor"));
        }
        let (shared, shared_bytes) = shared_layout(program, entry, launch.dynamic_shared);
        let mut params = Storage::zeroed(launch.params.len());
        params.bytes(0..launch.params.len()).copy_from_slice(launch.params);
        let mut grid = Self {
            launch,
            program,
            kernel: &program.routines[entry.function as usize],
            entry,
            warps: threads.div_ceil(LANES),
            threads,
            cluster,
            ranks: product(cluster) as usize,
            extent,
            clusters: product(extent),
            multiprocessors,
            bank: Storage::default(),
            warp_banks: Storage::default(),
            params,
            shared,
            shared_bytes,
            workspace: Box::default(),
            nowhere: Nowhere::default(),
            checks: LaunchChecks::begin(launch),
            next_cluster: AtomicU64::new(0),
            extra_clusters: AtomicUsize::new(0),
            thread_state_bytes: AtomicUsize::new(0),
            fault: OnceLock::new(),
        };
        grid.fill_bank(static_shared);
        grid.fill_warp_banks();
        Ok(grid)
    }

    fn fill_bank(&mut self, static_shared: usize) {
        static LAUNCHES: AtomicU64 = AtomicU64::new(1);
        let launch = self.launch;
        let workspace = if launch.cooperative { self.workspace.as_ptr() as u64 } else { 0 };
        let mut fill = |row: usize, value: u64| self.bank.fill(Reg::narrow(Bank::Launch, row), |_| value);
        fill(launch_rows::GRID_ID, LAUNCHES.fetch_add(1, Ordering::Relaxed));
        for axis in 0..3 {
            fill(launch_rows::BLOCK_SIZE + axis, launch.block[axis].into());
            fill(launch_rows::GRID_SIZE + axis, launch.grid[axis].into());
            fill(launch_rows::CLUSTER_SIZE + axis, self.cluster[axis].into());
            fill(launch_rows::CLUSTER_COUNT + axis, self.extent[axis].into());
        }
        fill(launch_rows::BLOCKS_IN_CLUSTER, self.ranks as u64);
        fill(launch_rows::IS_EXPLICIT_CLUSTER, launch.cluster.is_some().into());
        fill(launch_rows::WORKSPACE_HIGH, workspace >> 32);
        fill(launch_rows::WORKSPACE_LOW, workspace);
        fill(launch_rows::DYNAMIC_SHARED, launch.dynamic_shared as u64);
        fill(launch_rows::TOTAL_SHARED, (static_shared + launch.dynamic_shared) as u64);
        for param in &self.entry.param_rows {
            let bytes = launch.params.iter().skip(param.offset).take(param.ty.bytes() as usize);
            let value = param.ty.extend(bytes.rev().fold(0, |value, &byte| value << 8 | u64::from(byte)));
            self.bank.fill(param.row, |_| value);
        }
        let [prologue, ..] = &self.entry.prologues;
        self.bank.grow(prologue.rows.size());
        let mut starts = self.bank_starts();
        starts[Bank::Launch as usize] = self.bank.as_mut_ptr();
        // SAFETY: the prologue reads the banks that are already filled, and writes this one, which is not yet shared.
        prologue.run(&unsafe { Banks::new(starts) });
    }

    /// The banks that the whole launch shares, and null for the others.
    #[inline(always)]
    pub fn bank_starts(&self) -> [*mut u8; 8] {
        let mut starts = [std::ptr::null_mut(); 8];
        starts[Bank::Constants as usize] = self.program.constants.as_ptr();
        starts[Bank::Instance as usize] = self.launch.instance.bank.as_ptr();
        starts[Bank::Launch as usize] = self.bank.as_ptr();
        starts
    }

    pub fn warp_bank(&self, warp: usize) -> *mut u8 {
        self.warp_banks.as_ptr().wrapping_add(warp * self.entry.prologues[2].rows.size())
    }

    fn fill_warp_banks(&mut self) {
        let [.., prologue] = &self.entry.prologues;
        let size = prologue.rows.size();
        let mut banks = Storage::zeroed(self.warps * size);
        for warp in 0..self.warps {
            let at = |row: Reg| Reg { offset: row.offset + (warp * size) as u32, ..row };
            let indices: [_; LANES] = std::array::from_fn(|lane| self.thread_index(warp * LANES + lane));
            (0..3).for_each(|axis| {
                banks.fill(at(Reg::narrow(Bank::Warp, axis)), |lane| indices[lane][axis].into())
            });
            banks.fill(at(WARP_INDEX_ROW), |_| warp as u64);
            let mut starts = self.bank_starts();
            starts[Bank::Warp as usize] = banks.as_mut_ptr().wrapping_add(warp * size);
            // SAFETY: the prologue reads the launch's banks, and writes this one, which is not yet shared.
            prologue.run(&unsafe { Banks::new(starts) });
        }
        self.warp_banks = banks;
    }

    pub fn thread_index(&self, thread: usize) -> [u32; 3] {
        index_in(self.launch.block, thread as u64)
    }

    /// The variable that holds an address of which only the low bits are known, and its whole address.
    pub fn complete_address(&self, address: u32) -> Option<(&SharedArea<'a>, u32)> {
        self.shared.iter().rev().find_map(|area| {
            let offset = address.wrapping_sub(area.address) % MAX_SHARED_BYTES;
            (offset < area.size as u32).then_some((area, area.address + offset))
        })
    }

    /// The lanes of a warp that are threads.
    pub fn lanes_of(&self, warp: usize) -> u32 {
        ALL_LANES >> (LANES - (self.threads - warp * LANES).min(LANES))
    }

    /// How many clusters a GPU of the device's shape would hold at once.
    pub fn resident_clusters(&self) -> usize {
        self.multiprocessors.len() * (64 / self.warps).min(32) / self.ranks
    }

    /// How many clusters fit the memory that the interpreter allows itself.
    pub fn comfortable_clusters(&self) -> usize {
        let warp = self.kernel.register_bytes.iter().sum::<usize>() + self.kernel.frame_size as usize * LANES;
        let shared = self.shared_bytes * if self.checks.is_some() { CHECK_BYTES } else { 1 };
        (COMFORTABLE_BYTES / (self.ranks * (self.warps * warp + shared) + 1)).max(1)
    }

    /// Some clusters that have not started; none once all have.
    pub fn claim(&self) -> Range<u64> {
        let count = (self.clusters / 1024).clamp(1, 16);
        let start = self.next_cluster.fetch_add(count, Ordering::Relaxed).min(self.clusters);
        start..start.saturating_add(count).min(self.clusters)
    }

    pub fn has_unclaimed_clusters(&self) -> bool {
        self.next_cluster.load(Ordering::Relaxed) < self.clusters
    }

    /// Notes that warps take `bytes` more, and says whether they may.
    pub fn charge(&self, bytes: usize) -> bool {
        self.thread_state_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes <= MAX_THREAD_STATE_BYTES
    }

    pub fn check_not_stopped(&self) -> Outcome {
        if self.launch.cancel.load(Ordering::Relaxed) || self.fault.get().is_some() {
            return Err(Fault::new(
                FaultKind::Cancelled,
                format!("kernel `{}` was stopped", self.kernel.name),
            ));
        }
        Ok(())
    }
}

/// The position of the `number`-th point of a box, where x changes fastest.
#[inline]
pub(super) fn index_in(extent: [u32; 3], number: u64) -> [u32; 3] {
    let [width, height, _] = extent.map(u64::from);
    match number < width {
        true => [number as u32, 0, 0],
        false => {
            [number % width, number / width % height, number / width / height].map(|position| position as u32)
        }
    }
}

fn shared_layout<'a>(program: &'a Program, entry: &Entry, dynamic: usize) -> (Vec<SharedArea<'a>>, usize) {
    let reserved = entry.uses_reserved_shared.then_some((RESERVED_ADDRESS, RESERVED_BYTES as usize, None));
    let statics = entry.shared.iter().filter_map(|&index| {
        let Placement::Shared(address) = program.placements[index as usize] else { return None };
        let variable = &program.declared[index as usize];
        Some((address, variable.size as usize, Some(variable.name.as_str())))
    });
    let mut end = 0;
    let areas = reserved.into_iter().chain([(DYNAMIC_ADDRESS, dynamic, None)]).chain(statics).map(
        |(address, size, name)| {
            let offset = end;
            end += size.next_multiple_of(LINE_BYTES);
            SharedArea { address, offset, size, name }
        },
    );
    (areas.collect(), end)
}
