//! The calls that are timed, and the loop that times them.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use cupria::sys::driver::CUstream;

pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Runs a call [`BURST`] times, and returns the nanoseconds for one.
pub type Burst<'a> = Box<dyn FnMut() -> Result<f64> + 'a>;

pub const BURST: u32 = 200;
/// The elements of each buffer, which make 1 KiB.
pub const LENGTH: usize = 256;
/// Too many elements for cupria to keep the block for reuse.
pub const LARGE_LENGTH: usize = 1 << 20;
/// The threads of a launch's one block.
pub const THREADS: u32 = 32;

#[derive(Clone, Copy)]
pub enum Call {
    ComputeCapability,
    SetCurrent,
    CreateStream,
    CreateEvent,
    Record,
    Sync,
    Launch0,
    Launch4,
    Launch16,
    Allocate,
    AllocateLarge,
    Copy,
    GetKernel,
}

impl Call {
    pub const ALL: &[(Self, &str)] = &[
        (Self::ComputeCapability, "compute capability"),
        (Self::SetCurrent, "make the context current"),
        (Self::CreateStream, "create and drop a stream"),
        (Self::CreateEvent, "create and drop an event"),
        (Self::Record, "record an event"),
        (Self::Sync, "sync an idle stream"),
        (Self::Launch0, "launch, 0 arguments"),
        (Self::Launch4, "launch, 4 arguments that change"),
        (Self::Launch16, "launch, 16 arguments that change"),
        (Self::Allocate, "allocate and free 1024 bytes"),
        (Self::AllocateLarge, "allocate and free 4 MiB"),
        (Self::Copy, "copy 1024 bytes on the device"),
        (Self::GetKernel, "get a kernel"),
    ];

    pub fn is_launch(self) -> bool {
        matches!(self, Self::Launch0 | Self::Launch4 | Self::Launch16)
    }
}

pub trait Contender {
    fn stream(&self) -> CUstream;

    fn burst(&mut self, call: Call) -> Burst<'_>;
}

/// A [`burst`] whose every call gets another number.
pub fn counting_burst<'a, T, E>(mut call: impl FnMut(usize) -> std::result::Result<T, E> + 'a) -> Burst<'a>
where
    E: Into<Box<dyn Error>>,
{
    let mut count = 0;
    burst(move || {
        count += 1;
        call(count)
    })
}

/// Each call gets a loop of its own, so none pays for an indirect jump. Results are dropped inside it.
pub fn burst<'a, T, E>(mut call: impl FnMut() -> std::result::Result<T, E> + 'a) -> Burst<'a>
where
    E: Into<Box<dyn Error>>,
{
    Box::new(move || {
        let start = Instant::now();
        for _ in 0..BURST {
            black_box(call().map_err(Into::into)?);
        }
        Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(BURST))
    })
}
