//! Runs a kernel over one array of words.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cupria_cpu::checks::{Reporter, Shadow, Writers};
use cupria_cpu::interpreter::{Fault, FaultKind, Instance, Launch, Program, run};
use cupria_cpu::memory::{GlobalMemory, Region};

struct Regions(Vec<Region>);

// SAFETY: `Kernel::run` keeps each region's memory until the launch ends.
unsafe impl GlobalMemory for Regions {
    fn find(&self, address: u64) -> Option<Region> {
        self.0.iter().find(|region| (region.start..region.end).contains(&address)).cloned()
    }

    fn describe(&self, address: u64) -> String {
        format!("offset {} of the array", address.wrapping_sub(self.0[0].start) as i64)
    }
}

/// A kernel's body starts with `%out` at the array, `%t` its thread's index in the block, `%g` that in
/// the grid, and `%mine` at word `%g`.
pub struct Kernel {
    pub ptx: String,
    pub blocks: u32,
    pub threads: u32,
    pub words: usize,
    pub host_threads: usize,
    pub cooperative: bool,
    pub checked: bool,
    /// Whether the array counts as never written.
    pub fresh: bool,
    pub cancel: AtomicBool,
}

impl Kernel {
    pub fn new(body: &str) -> Self {
        Self::with("", body)
    }

    pub fn with(declarations: &str, body: &str) -> Self {
        let ptx = format!(
            ".version 8.0\n.target sm_80\n.address_size 64\n{declarations}
            .visible .entry k(.param .u64 array) {{
                .reg .pred %p<8>; .reg .b32 %r<16>, %t, %g; .reg .b64 %d<8>, %out, %mine;
                ld.param.u64 %out, [array];
                mov.u32 %t, %tid.x; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x;
                mad.lo.u32 %g, %r0, %r1, %t; mul.wide.u32 %d0, %g, 4; add.u64 %mine, %out, %d0;
                {body}
                ret;
            }}"
        );
        let (cooperative, checked, fresh, cancel) = Default::default();
        Self { ptx, blocks: 1, threads: 32, words: 32, host_threads: 1, cooperative, checked, fresh, cancel }
    }

    /// With a word for each thread.
    pub fn shape(self, blocks: u32, threads: u32) -> Self {
        Self { blocks, threads, words: (blocks * threads) as usize, ..self }
    }

    pub fn checked(self) -> Self {
        Self { checked: true, ..self }
    }

    pub fn program(&self) -> Program {
        Program::new(cupria_ptx::parse(&self.ptx).unwrap()).unwrap()
    }

    /// The array, which starts as zeros.
    pub fn run(&self) -> Result<Vec<u32>, Fault> {
        let program = Arc::new(self.program());
        let sizes =
            [self.words * 4].into_iter().chain(program.variables().iter().map(|variable| variable.size));
        let mut memory: Vec<_> = sizes.map(|size| (vec![0u128; size / 16 + 1], size as u64)).collect();
        let mut regions = Regions(Vec::from_iter(memory.iter_mut().map(|(bytes, size)| {
            let start = bytes.as_mut_ptr() as u64;
            Region { start, end: start + *size, is_writable: true, shadow: None }
        })));
        let array = &mut regions.0[0];
        let mut reporter = Reporter::default();
        array.shadow = Some(Arc::new(Shadow::new(
            array.start..array.end,
            if self.fresh { Writers::Device } else { Writers::Loader },
        )));
        reporter.is_strict = true;
        // SAFETY: each variable has a zeroed allocation of its size.
        let instance = unsafe {
            Instance::new(program, regions.0[1..].iter().map(|region| region.start).collect(), |_| false)
        };
        run(&Launch {
            instance: &instance,
            kernel: 0,
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            dynamic_shared: 0,
            params: &regions.0[0].start.to_le_bytes(),
            cooperative: self.cooperative,
            multiprocessors: cupria_cpu::interpreter::ALL_MULTIPROCESSORS,
            memory: &regions,
            cancel: &self.cancel,
            reporter: self.checked.then_some(&reporter),
            cluster: None,
            threads: self.host_threads,
        })?;
        let words = memory[0].0.iter().flat_map(|line| [0, 32, 64, 96].map(|shift| (line >> shift) as u32));
        Ok(words.take(self.words).collect())
    }

    #[track_caller]
    pub fn gives(&self, expected: impl Fn(u32) -> u32) {
        assert_eq!(self.run().unwrap(), Vec::from_iter((0..self.words as u32).map(expected)));
    }

    #[track_caller]
    pub fn fails(&self, kind: FaultKind, parts: &[&str]) {
        let fault = self.run().unwrap_err();
        assert_eq!(fault.kind, kind, "{}", fault.message);
        for part in parts {
            assert!(fault.message.contains(part), "{part:?} is not in {:?}", fault.message);
        }
    }
}
