//! What is remembered of an allocation. It takes memory only for what has been touched.

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};

use super::progress::{self, Progress, TaskId};
use super::{AccessKind, AccessRecord, LINE_BYTES, Line, Task, bytes_from};

pub const PAGE_BYTES: u64 = 4096;
const LINES: usize = PAGE_BYTES as usize / LINE_BYTES;
/// Pages that come into being together.
const CHUNK: usize = 256;
type Chunk = Box<[Mutex<Page>]>;

/// Who writes to an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writers {
    /// Only kernels and copies, so it starts uninitialised.
    Device,
    /// The same, after it got its initial values.
    Loader,
    /// Also the host or another process, unseen.
    Anyone,
}

#[derive(Clone)]
pub enum Page {
    /// Every line is like this one, as after a copy or a fill.
    Whole(Line),
    Split(Box<[Line; LINES]>),
}

impl Page {
    #[inline]
    pub fn line(&mut self, address: u64) -> &mut Line {
        if let Self::Whole(line) = self {
            *self = Self::split(line);
        }
        match self {
            Self::Whole(line) => line,
            Self::Split(lines) => &mut lines[address as usize / LINE_BYTES % LINES],
        }
    }

    #[cold]
    fn split(line: &Line) -> Self {
        Self::Split(Box::new(std::array::from_fn(|_| line.clone())))
    }
}

/// The accesses to an allocation that a later one could race with, and which of its bytes have been written.
pub struct Shadow {
    range: Range<u64>,
    writers: Writers,
    chunks: Box<[OnceLock<Chunk>]>,
    /// The latest stream-ordered allocation or free. Each counts as a write of every byte that leaves it uninitialised.
    renewed_by: Mutex<Option<TaskId>>,
    /// The tasks that have touched it, and those before them.
    users: Mutex<Progress>,
    /// What came before the flags that were set in it.
    signalled: Mutex<Progress>,
}

impl std::fmt::Debug for Shadow {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Shadow({:#x?})", self.range)
    }
}

fn pages_in(range: &Range<u64>) -> usize {
    (range.end.div_ceil(PAGE_BYTES) - range.start / PAGE_BYTES) as usize
}

/// Cuts a range at each multiple of `size`.
fn pieces(range: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    let numbers = range.start / size..range.end.div_ceil(size);
    numbers.map(move |number| range.start.max(number * size)..range.end.min((number + 1) * size))
}

fn whole_write(task: TaskId) -> AccessRecord {
    AccessRecord { bytes: !0, ..AccessRecord::new(task, AccessKind::Write) }
}

impl Shadow {
    /// For the bytes at these addresses.
    pub fn new(range: Range<u64>, writers: Writers) -> Self {
        let chunks = (0..pages_in(&range).div_ceil(CHUNK)).map(|_| OnceLock::new()).collect();
        let (renewed_by, users, signalled) = Default::default();
        Self { range, writers, chunks, renewed_by, users, signalled }
    }

    fn blank(&self) -> Page {
        let mut line = Line::default();
        line.written = if self.writers == Writers::Device { 0 } else { !0 };
        if let Some(task) = *self.renewed_by.lock() {
            line.record(&whole_write(task), false, |_| true, |_| {});
        }
        Page::Whole(line)
    }

    /// The address must be in its range.
    #[inline]
    pub(crate) fn page(&self, address: u64) -> MutexGuard<'_, Page> {
        let index = (address / PAGE_BYTES - self.range.start / PAGE_BYTES) as usize;
        let chunk = self.chunks[index / CHUNK].get_or_init(|| {
            let count = (pages_in(&self.range) - index / CHUNK * CHUNK).min(CHUNK);
            std::iter::repeat_n(self.blank(), count).map(Mutex::new).collect()
        });
        chunk[index % CHUNK].lock()
    }

    fn pages(&self) -> impl Iterator<Item = &Mutex<Page>> {
        self.chunks.iter().filter_map(OnceLock::get).flatten()
    }

    /// Gives `each` the lines of a range, with their addresses and the range's bytes in them. A line that stands for
    /// a whole page comes once, with the page's addresses.
    fn for_lines(&self, range: Range<u64>, mut each: impl FnMut(&mut Line, Range<u64>, u128)) {
        for part in pieces(range.start.max(self.range.start)..range.end.min(self.range.end), PAGE_BYTES) {
            match &mut *self.page(part.start) {
                Page::Whole(line) if part.end - part.start == PAGE_BYTES => each(line, part, !0),
                page => {
                    for part in pieces(part, LINE_BYTES as u64) {
                        let start = part.start - part.start % LINE_BYTES as u64;
                        let bytes = bytes_from(part.start as usize, (part.end - part.start) as usize);
                        each(page.line(start), start..start + LINE_BYTES as u64, bytes);
                    }
                }
            }
        }
    }

    pub(crate) fn note_user(&self, task: &Task) {
        let progress = task.progress(true);
        self.users.lock().join(&progress);
    }

    /// Records a copy's or a fill's access. Returns an access that races with it, and where.
    pub(crate) fn record(
        &self,
        task: &Task,
        access_kind: AccessKind,
        range: Range<u64>,
    ) -> Option<(AccessRecord, u64)> {
        self.note_user(task);
        let mut race = None;
        self.for_lines(range, |line, addresses, bytes| {
            let visit = AccessRecord { bytes, ..AccessRecord::new(task.id, access_kind) };
            let is_ordered = |earlier: &AccessRecord| earlier.task == task.id || task.follows(earlier.task);
            line.record(&visit, false, is_ordered, |earlier| {
                if race.is_none() && !is_ordered(earlier) && visit.conflicts_with(earlier, || false) {
                    let bytes = earlier.bytes & bytes;
                    race = Some((
                        AccessRecord { bytes, ..*earlier },
                        addresses.start + u64::from(bytes.trailing_zeros()),
                    ));
                }
            });
            line.written |= if access_kind.writes() { bytes } else { 0 };
        });
        race
    }

    /// The parts of a range that hold no initialised values.
    pub(crate) fn holes(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut holes: Vec<Range<u64>> = Vec::new();
        self.for_lines(range, |line, addresses, bytes| {
            for start in addresses.step_by(LINE_BYTES) {
                let mut missing = bytes & !line.written;
                while missing != 0 {
                    let offset = missing.trailing_zeros();
                    let size = (missing >> missing.trailing_zeros()).trailing_ones();
                    missing &= !bytes_from(offset as usize, size as usize);
                    let hole = start + u64::from(offset)..start + u64::from(offset + size);
                    match holes.last_mut().filter(|last| last.end == hole.start) {
                        Some(last) => last.end = hole.end,
                        None => holes.push(hole),
                    }
                }
            }
        });
        holes
    }

    /// Notes that a range got values that were never initialised.
    pub(crate) fn make_hole(&self, range: Range<u64>) {
        if self.writers == Writers::Device {
            self.for_lines(range, |line, _, bytes| line.written &= !bytes);
        }
    }

    /// An access that does not come before `task`, which is to allocate or free the memory, and where it is.
    pub(crate) fn use_beside(&self, task: &Task) -> Option<(AccessRecord, u64)> {
        let is_concurrent = |user: TaskId| user != task.id && !task.follows(user);
        let users = self.users.lock().clone();
        users.tasks().find(|&user| is_concurrent(user))?;
        self.record(task, AccessKind::Write, self.range.clone())
    }

    /// Has all later work follow `task`, a stream-ordered allocation or free. Returns earlier work that it does not follow.
    pub(crate) fn renew(&self, task: &Task) -> Option<(AccessRecord, u64)> {
        let former = self.renewed_by.lock().replace(task.id).filter(|&former| !task.follows(former));
        let former = former.map(|former| (whole_write(former), self.range.start));
        self.use_beside(task).or(former)
    }

    /// Forgets all accesses, for a graph's memory that is allocated again.
    pub(crate) fn reset(&self) {
        self.pages().for_each(|page| *page.lock() = self.blank());
    }

    fn signals(&self) -> MutexGuard<'_, Progress> {
        if self.writers == Writers::Anyone { &progress::HOST } else { &self.signalled }.lock()
    }

    /// Notes that a task sets a flag here. Between tasks, all the flags of an allocation count as one.
    pub(crate) fn signal(&self, task: &Task, includes_itself: bool) {
        let progress = task.progress(includes_itself);
        self.signals().join(&progress);
    }

    /// The tasks that may have set a value here, by any kind of write, and all that came before them.
    pub(crate) fn setters(&self) -> Progress {
        let mut setters = self.users.lock().clone();
        setters.join(&self.signals());
        setters
    }

    /// Notes that a task has read a flag here.
    pub(crate) fn observe(&self, task: &Task) {
        let progress = self.signals().clone();
        task.observe(&progress);
    }
}
