//! A value that is only ever used on one thread, which is not the caller's.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::{mem, process};

use crate::track::lock;
use crate::{Error, Result};

/// Compilers recurse deeply, so this is more than a main thread has by default.
const STACK_SIZE: usize = 32 << 20;

/// See [`Worker::keep_thread_for_all`].
static SHARED: OnceLock<Arc<Thread>> = OnceLock::new();

type Job = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
struct Thread {
    /// `None` only while dropping.
    running: Option<(Sender<Job>, JoinHandle<()>)>,
    process: u32,
}

impl Thread {
    fn spawn() -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let builder = thread::Builder::new().name("cupria-linker".into()).stack_size(STACK_SIZE);
        match builder.spawn(move || jobs.into_iter().for_each(|job| job())) {
            Ok(thread) => Ok(Self { running: Some((sender, thread)), process: process::id() }),
            Err(error) => Err(Error::state(format!("could not start the linker's thread: {error}"))),
        }
    }

    fn is_inherited(&self) -> bool {
        self.process != process::id()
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

#[derive(Debug)]
pub(super) struct Worker<T> {
    thread: Arc<Thread>,
    value: Arc<Mutex<T>>,
}

impl<T: Default + Send + 'static> Worker<T> {
    pub fn new() -> Result<Self> {
        let thread = match SHARED.get().filter(|shared| !shared.is_inherited()) {
            Some(shared) => shared.clone(),
            None => Arc::new(Thread::spawn()?),
        };
        Ok(Self { thread, value: Arc::default() })
    }

    /// Runs `job` on the thread, and waits for it.
    pub fn run<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut T) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let Some((sender, _)) = self.thread.running.as_ref().filter(|_| !self.is_inherited()) else {
            return Err(Error::state("a linker does not survive a fork: make a new one in the child"));
        };
        let ((reply, answer), value) = (mpsc::channel(), self.value.clone());
        let _ = sender.send(Box::new(move || _ = reply.send(job(&mut lock(&value)))));
        answer.recv().map_err(|_| Error::state("the linker's thread has died"))?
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
