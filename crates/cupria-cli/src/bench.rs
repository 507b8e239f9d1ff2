//! `cupria bench`: calls through cupria and straight to the driver, in turns.

use std::ffi::c_void;
use std::hint::black_box;
use std::ptr::{from_ref, null_mut};
use std::time::Instant;

use cupria::prelude::*;
use cupria::{Backend, EventOptions};
use cupria_sys::driver::{self, CUevent_flags, CUmemPool_attribute, entry};
use indicatif::ProgressBar;
use serde_json::json;

use crate::{Result, output};

const SOURCE: &str = r#"extern "C" __global__ void idle(float a, const char *x, char *y, int n) {}"#;
const BURST: u32 = 200;
const COPY_SIZE: usize = 32 << 20;
const ALLOCATIONS: [(&str, usize); 2] =
    [("allocate and free 1 KiB", 1 << 10), ("allocate and free 4 MiB", 4 << 20)];
const ROWS: usize = 7;

#[derive(clap::Args)]
pub struct Bench {
    /// The device to use
    #[arg(long, default_value_t = 0, value_name = "ORDINAL")]
    device: usize,
    /// How many times to measure each call
    #[arg(long, default_value_t = 51, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Row {
    name: &'static str,
    /// The size of a copy, which is shown as a rate.
    bytes: Option<usize>,
    driver_ns: f64,
    cupria_ns: f64,
}

struct Timer {
    stream: Stream,
    rounds: u16,
    progress: ProgressBar,
    rows: Vec<Row>,
}

impl Timer {
    /// Nanoseconds for one call: the host's time, or for a copy the time until it has finished.
    fn once<T>(&self, is_copy: bool, mut call: impl FnMut() -> cupria::Result<T>) -> Result<f64> {
        let count = if is_copy { 1 } else { BURST };
        let start = Instant::now();
        for _ in 0..count {
            black_box(call()?);
        }
        let enqueued = start.elapsed();
        self.stream.sync()?;
        Ok(if is_copy { start.elapsed() } else { enqueued }.as_secs_f64() * 1e9 / f64::from(count))
    }

    fn compare<T>(
        &mut self,
        name: &'static str,
        bytes: Option<usize>,
        mut bare: impl FnMut() -> std::result::Result<(), driver::Error>,
        mut ours: impl FnMut() -> cupria::Result<T>,
    ) -> Result {
        self.progress.set_message(name);
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..=usize::from(self.rounds) {
            for side in [round % 2, 1 - round % 2] {
                times[side].push(match side {
                    0 => self.once(bytes.is_some(), || Ok(bare()?)),
                    _ => self.once(bytes.is_some(), &mut ours),
                }?);
            }
            self.progress.inc(1);
        }
        let [driver_ns, cupria_ns] = times.map(|mut times| {
            times.remove(0); // It warmed up.
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        self.rows.push(Row { name, bytes, driver_ns, cupria_ns });
        Ok(())
    }

    fn launch(&mut self) -> Result {
        let stream = self.stream.clone();
        let code = Program::new(SOURCE, ProgramOptions::new())?.compile(CodeKind::Cubin)?;
        let kernel = code.kernel("idle")?;
        let mut function = Default::default();
        // SAFETY: the module lives as long as `code`, and the result has a valid place.
        unsafe { driver::cuModuleGetFunction(&mut function, code.raw_module()?, c"idle".as_ptr()) }?;
        let x = stream.alloc::<u8>(32)?;
        let mut y = stream.alloc::<u8>(32)?;
        let a = 2_f32;
        let addresses = [x.address(), y.address()];
        let n = 32_i32;
        let launch = entry::cuLaunchKernel.get()?;
        let raw = stream.raw_for_call();
        let config = LaunchConfig::new(1, 32);
        fn place<T>(value: &T) -> *mut c_void {
            from_ref(value).cast_mut().cast()
        }
        let bare = || {
            let mut arguments = [place(&a), place(&addresses[0]), place(&addresses[1]), place(&n)];
            // SAFETY: the kernel is empty, and gets the arguments that it declares.
            let status =
                unsafe { launch(function, 1, 1, 1, 32, 1, 1, 0, raw, arguments.as_mut_ptr(), null_mut()) };
            entry::cuLaunchKernel.check(status)
        };
        // SAFETY: the kernel is empty.
        let ours = || unsafe { stream.launch(&kernel, config, (a, &x, &mut y, n)) };
        self.compare("launch with 4 arguments", None, bare, ours)
    }

    fn event(&mut self, device: Device) -> Result {
        let create = entry::cuEventCreate.get()?;
        let destroy = entry::cuEventDestroy.get()?;
        let bare = || {
            let mut event = Default::default();
            // SAFETY: the result has a valid place, and is destroyed only if it was made.
            unsafe {
                entry::cuEventCreate.check(create(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING.0))?;
                entry::cuEventDestroy.check(destroy(event))
            }
        };
        self.compare("create and destroy an event", None, bare, || {
            device.create_event(EventOptions::default())
        })
    }

    fn allocations(&mut self, device: Device) -> Result {
        let mut pool = Default::default();
        let mut keep_all = u64::MAX;
        // Else the waits between bursts would hand this process's pool back to the system, at the bare calls' cost.
        // SAFETY: the result has a valid place, and the threshold is a 64-bit integer.
        unsafe {
            driver::cuDeviceGetMemPool(&mut pool, device.raw())?;
            let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            driver::cuMemPoolSetAttribute(pool, threshold, (&raw mut keep_all).cast())?;
        }
        let allocate = entry::cuMemAllocAsync.get()?;
        let free = entry::cuMemFreeAsync.get()?;
        let stream = self.stream.clone();
        let raw = self.stream.raw_for_call();
        for (name, size) in ALLOCATIONS {
            let bare = || {
                let mut address = 0;
                // SAFETY: the result has a valid place, and is freed only if it was allocated.
                unsafe {
                    entry::cuMemAllocAsync.check(allocate(&mut address, size, raw))?;
                    entry::cuMemFreeAsync.check(free(address, raw))
                }
            };
            self.compare(name, None, bare, || stream.alloc::<u8>(size))?;
        }
        Ok(())
    }

    fn copy(&mut self, name: &'static str, from: &impl Readable<u8>, to: &mut impl Writable<u8>) -> Result {
        let stream = self.stream.clone();
        let copy = entry::cuMemcpyAsync.get()?;
        let source = from.address();
        let destination = to.address();
        let size = from.len();
        let raw = stream.raw_for_call();
        // SAFETY: the buffers have one size and stay borrowed, and each copy is waited for.
        let bare = || entry::cuMemcpyAsync.check(unsafe { copy(destination, source, size, raw) });
        self.compare(name, Some(size), bare, || stream.copy(from, to))
    }

    fn copies(&mut self) -> Result {
        let mut host = PinnedBuffer::zeros(COPY_SIZE)?;
        let mut first = self.stream.alloc(COPY_SIZE)?;
        let mut second = self.stream.alloc(COPY_SIZE)?;
        self.copy("copy 32 MiB to the device", &host, &mut first)?;
        self.copy("copy 32 MiB on the device", &first, &mut second)?;
        self.copy("copy 32 MiB to the host", &second, &mut host)
    }
}

impl Bench {
    pub fn run(self) -> Result {
        let progress = output::progress("setting up", Some(ROWS * (usize::from(self.rounds) + 1)));
        progress.tick();
        let device = Device::new(self.device)?;
        device.set_current()?;
        let mut timer =
            Timer { stream: device.create_stream()?, rounds: self.rounds, progress, rows: Vec::new() };
        timer.launch()?;
        timer.event(device)?;
        if device.attribute(driver::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0 {
            timer.allocations(device)?;
        }
        timer.copies()?;
        timer.progress.finish_and_clear();

        let is_simulated = cupria::backend()? == Backend::Cpu;
        if self.json {
            let results = timer.rows.iter().map(|&Row { name, bytes, driver_ns, cupria_ns }| {
                let ratio = cupria_ns / driver_ns;
                json!({"name": name, "bytes": bytes, "driver_ns": driver_ns, "cupria_ns": cupria_ns, "ratio": ratio})
            });
            return output::print_json(json!({
                "device": device.name()?,
                "backend": if is_simulated { "cpu" } else { "gpu" },
                "debug_build": cfg!(debug_assertions),
                "rounds": self.rounds,
                "results": results.collect::<Vec<_>>(),
            }));
        }
        let mut rows = vec![[device.name()?, "driver", "cupria", "time ratio"].map(String::from)];
        rows.extend(timer.rows.iter().map(|row| {
            let [driver, cupria] = [row.driver_ns, row.cupria_ns].map(|time| match row.bytes {
                Some(bytes) => format!("{:.1} GB/s", bytes as f64 / time),
                None => format!("{time:.0} ns"),
            });
            [row.name.to_owned(), driver, cupria, format!("{:.2}", row.cupria_ns / row.driver_ns)]
        }));
        let mut text = output::table(&rows, &[1, 2, 3]);
        text +=
            &format!("\nMedians of {} rounds, taken in turns, with cupria called from Rust.\n", self.rounds);
        if is_simulated {
            text += "This is the CPU device, so the figures say nothing about a GPU.\n";
        }
        if cfg!(debug_assertions) {
            text += "This is a debug build, in which cupria is far slower.\n";
        }
        output::print(text)
    }
}
