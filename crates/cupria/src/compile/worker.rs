//! Threads on which the compilers and linkers run, so that the user can interrupt the wait for them.
//!
//! A library cannot be stopped from outside. After an interruption its job runs on, and nobody waits for it until
//! the interrupted thread ends. That includes `exit`, which would destroy the library's statics under the job.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{mem, process};

use cupria_sys::driver::CUresult;
use parking_lot::Mutex;

use crate::hooks::hooks;
use crate::platform::keep_signal_handlers;
use crate::{Error, Result};

/// Compilers recurse deeply. NVRTC takes 220 bytes for each term of a sum, and can only grow a main thread's stack.
const COMPILER_STACK: usize = 256 << 20;
/// Less, since each open linker keeps its thread.
const LINKER_STACK: usize = 32 << 20;

const INTERRUPT_PERIOD: Duration = Duration::from_millis(50);
/// About how long a compiler's own signal handlers may stay in place.
const HANDLER_PERIOD: Duration = Duration::from_millis(2);

/// See [`Worker::keep_thread_for_all`].
static SHARED: OnceLock<Arc<Thread>> = OnceLock::new();

thread_local! {
    /// `exit` drops a thread's locals before any static.
    static ABANDONED: RefCell<Vec<Abandoned>> = const { RefCell::new(Vec::new()) };
}

type Job = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
struct Thread {
    /// `None` only while dropping.
    running: Option<(Sender<Job>, JoinHandle<()>)>,
    unfinished_jobs: Arc<AtomicUsize>,
    process: u32,
}

impl Thread {
    fn spawn(stack_size: usize) -> Result<Arc<Self>> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let builder = thread::Builder::new().name("cupria-compiler".into()).stack_size(stack_size);
        let thread = builder
            .spawn(move || jobs.into_iter().for_each(|job| job()))
            .map_err(|error| Error::state(format!("could not start a thread for the compiler: {error}")))?;
        let running = Some((sender, thread));
        Ok(Arc::new(Self { running, unfinished_jobs: Arc::default(), process: process::id() }))
    }

    fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    fn submit<R: Send + 'static>(&self, job: impl FnOnce() -> R + Send + 'static) -> Result<Receiver<R>> {
        let Some((sender, _)) = self.running.as_ref().filter(|_| !self.is_inherited()) else {
            return Err(Error::state("a linker does not survive a fork: make a new one in the child"));
        };
        let (reply, answer) = mpsc::channel();
        let unfinished = self.unfinished_jobs.clone();
        unfinished.fetch_add(1, Ordering::Relaxed);
        let _ = sender.send(Box::new(move || {
            drop(reply.send(job()));
            unfinished.fetch_sub(1, Ordering::Relaxed);
        }));
        Ok(answer)
    }

    /// Runs `job` and waits for it, unless the user interrupts.
    fn run<R: Send + 'static>(self: &Arc<Self>, job: impl FnOnce() -> R + Send + 'static) -> Result<R> {
        let is_busy = |thread: &Abandoned| thread.0.unfinished_jobs.load(Ordering::Relaxed) > 0;
        let _ = ABANDONED.try_with(|threads| threads.borrow_mut().retain(is_busy));
        keep_signal_handlers();
        let answer = self.submit(job)?;
        let start = Instant::now();
        let mut asked = start;
        loop {
            match answer.recv_timeout(HANDLER_PERIOD) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::state("the compiler's thread has died"));
                }
                Err(RecvTimeoutError::Timeout) => keep_signal_handlers(),
            }
            if asked.elapsed() >= INTERRUPT_PERIOD {
                if hooks().is_interrupted(start) {
                    break;
                }
                asked = Instant::now();
            }
        }
        let _ = ABANDONED.try_with(|threads| threads.borrow_mut().push(Abandoned(self.clone())));
        Err(Error::driver(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT, "the wait for the compiler was interrupted"))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        match self.running.take() {
            Some((sender, thread)) if !self.is_inherited() => {
                drop(sender);
                let _ = thread.join();
            }
            inherited => mem::forget(inherited),
        }
    }
}

/// A thread with a job that its caller has stopped waiting for. Dropping this waits after all.
struct Abandoned(Arc<Thread>);

impl Drop for Abandoned {
    fn drop(&mut self) {
        let _ = self.0.submit(|| ()).map(|answer| answer.recv());
    }
}

/// Runs `job` on a new thread, and waits for it. The only errors are an interruption and the lack of a thread.
pub(super) fn interruptibly<R: Send + 'static>(job: impl FnOnce() -> R + Send + 'static) -> Result<R> {
    Thread::spawn(COMPILER_STACK)?.run(job)
}

/// The same for a job that works on `value`. After an error the job keeps that, and the default is left in its place.
pub(super) fn interruptibly_with<T: Default + Send + 'static, R: Send + 'static>(
    value: &mut T,
    job: impl FnOnce(&mut T) -> R + Send + 'static,
) -> Result<R> {
    let mut lent = mem::take(value);
    let outcome;
    (outcome, *value) = interruptibly(move || (job(&mut lent), lent))?;
    Ok(outcome)
}

/// A value that is only ever used on one thread, which is not the caller's.
#[derive(Debug)]
pub(super) struct Worker<T> {
    thread: Arc<Thread>,
    value: Arc<Mutex<T>>,
    was_interrupted: AtomicBool,
}

impl<T: Default + Send + 'static> Worker<T> {
    pub fn new() -> Result<Self> {
        let shared = SHARED.get().filter(|shared| !shared.is_inherited());
        let thread = shared.cloned().map_or_else(|| Thread::spawn(LINKER_STACK), Ok)?;
        Ok(Self { thread, value: Arc::default(), was_interrupted: false.into() })
    }

    /// Runs `job` on the thread, and waits for it unless the user interrupts.
    pub fn run<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut T) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let value = self.value.clone();
        let outcome = self.thread.run(move || job(&mut value.lock()));
        self.was_interrupted.store(outcome.is_err() && !self.is_inherited(), Ordering::Relaxed);
        outcome?
    }

    /// Has the thread run `job` after those that it has, and does not wait.
    pub fn post(&self, job: impl FnOnce(&mut T) + Send + 'static) {
        let value = self.value.clone();
        drop(self.thread.submit(move || job(&mut value.lock())));
    }

    /// Whether the latest wait was interrupted, so that the next may be long whatever its job.
    pub fn was_interrupted(&self) -> bool {
        self.was_interrupted.load(Ordering::Relaxed)
    }

    /// Has every later worker use this one's thread.
    pub fn keep_thread_for_all(&self) {
        let _ = SHARED.set(self.thread.clone());
    }

    /// Whether this is a forked child, which lacks the thread.
    pub fn is_inherited(&self) -> bool {
        self.thread.is_inherited()
    }
}
