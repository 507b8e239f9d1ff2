//! Times the interpreter on saxpy, on one core, against a compiled loop that makes the same checks.
//!
//! `cargo bench -p cupria-cpu --bench saxpy`

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use cupria_cpu::interpreter::{Instance, Launch, Program, run};
use cupria_cpu::memory::{GlobalMemory, Region};

const BLOCK: u32 = 256;
const ROUNDS: usize = 41;
const A: f32 = 0.3;

struct Arrays([Region; 2]);

// SAFETY: `measure` keeps both arrays alive for as long as it launches.
unsafe impl GlobalMemory for Arrays {
    fn find(&self, address: u64) -> Option<Region> {
        self.0.iter().find(|region| (region.start..region.end).contains(&address)).cloned()
    }

    fn describe(&self, address: u64) -> String {
        format!("{address:#x}")
    }
}

fn region(array: &mut [f32]) -> Region {
    let range = array.as_mut_ptr_range();
    Region { start: range.start as u64, end: range.end as u64, is_writable: true, shadow: None }
}

/// The float at `address`, if it is aligned and inside the allocation.
#[inline(always)]
fn checked(address: u64, allocation: &Region) -> Option<*mut f32> {
    let is_valid = address >= allocation.start && address + 4 <= allocation.end && address.is_multiple_of(4);
    is_valid.then_some(address as *mut f32)
}

/// The kernel as a loop. It is told each pointer's allocation, which the interpreter has to find.
///
/// # Safety
///
/// The allocations are mapped, and the host has the instructions that this is compiled for.
#[inline(never)]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn compiled(a: f32, x: u64, y: u64, count: u64, [x_array, y_array]: &[Region; 2]) -> Option<()> {
    for index in 0..count {
        let x = checked(x + 4 * index, x_array)?;
        let y = checked(y + 4 * index, y_array)?;
        if !y_array.is_writable {
            return None;
        }
        // SAFETY: both are aligned and inside mapped allocations.
        unsafe { *y = a.mul_add(*x, *y) };
    }
    Some(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Nanoseconds for each element, interpreted and compiled, from alternating runs.
fn measure(instance: &Instance, count: usize) -> Result<[f64; 2], Box<dyn Error>> {
    let mut x: Vec<f32> = (0..count).map(|index| (index % 1000) as f32).collect();
    let mut y = vec![1.0; count];
    let mut expected = vec![1.0; count];
    let arrays = Arrays([region(&mut x), region(&mut y)]);
    let reference = region(&mut expected);
    let reference = [arrays.0[0].clone(), reference];
    let params =
        [A.to_bits().into(), arrays.0[0].start, arrays.0[1].start, count as u64].map(u64::to_le_bytes);
    let launch = Launch {
        instance,
        kernel: 0,
        grid: [(count as u32).div_ceil(BLOCK), 1, 1],
        block: [BLOCK, 1, 1],
        dynamic_shared: 0,
        params: params.as_flattened(),
        cooperative: false,
        multiprocessors: cupria_cpu::interpreter::ALL_MULTIPROCESSORS,
        memory: &arrays,
        cancel: &AtomicBool::new(false),
        reporter: None,
        cluster: None,
        threads: 1,
    };
    let mut interpreted = Vec::new();
    let mut native = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        run(&launch).map_err(|fault| fault.message)?;
        interpreted.push(start.elapsed().as_secs_f64());

        let (a, x, y, allocations) = black_box((A, reference[0].start, reference[1].start, &reference));
        let start = Instant::now();
        // SAFETY: the arrays are alive, and `main` checked the host's instructions.
        unsafe { compiled(a, x, y, count as u64, allocations) }.ok_or("the compiled loop left its arrays")?;
        native.push(start.elapsed().as_secs_f64());
    }
    if y != expected {
        return Err("the interpreter and the compiled loop disagree".into());
    }
    Ok([interpreted, native].map(|seconds| median(seconds) * 1e9 / count as f64))
}

fn main() -> Result<(), Box<dyn Error>> {
    #[cfg(target_arch = "x86_64")]
    if !is_x86_feature_detected!("avx2") || !is_x86_feature_detected!("fma") {
        return Err("this benchmark needs AVX2 and FMA".into());
    }
    let program = Program::new(cupria_ptx::parse(include_str!("saxpy.ptx"))?)?;
    // SAFETY: the module has no variables.
    let instance = unsafe { Instance::new(Arc::new(program), Vec::new(), |_| false) };
    println!("ns for each element, medians of {ROUNDS} alternating runs");
    println!("{:>10} {:>12} {:>9} {:>6}", "elements", "interpreter", "compiled", "ratio");
    for count in [1 << 14, 1 << 20, 3 << 20, 10 << 20] {
        let [interpreted, native] = measure(&instance, count)?;
        println!("{count:>10} {interpreted:>12.2} {native:>9.2} {:>6.2}", interpreted / native);
    }
    Ok(())
}
