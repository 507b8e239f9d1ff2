//! Launches, on a device.

mod common;

use cupria::half::f16;
use cupria::prelude::*;
use cupria::{Argument, ErrorKind, Result};

const SOURCE: &str = r#"
#include <cuda_fp16.h>
struct Pair { int first; float second; };
extern "C" __global__ void mix(double *out, float a, int b, Pair c, __half d, const int *e) {
    out[0] = a; out[1] = b; out[2] = c.first; out[3] = c.second; out[4] = __half2float(d); out[5] = e ? *e : -1;
}
extern "C" __global__ void store(int *out, int value) { *out = value; }
"#;

#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct Pair(i32, f32);

#[test]
fn arguments_arrive_by_value() -> Result<()> {
    let stream = common::stream()?;
    let kernel = common::kernel(SOURCE, "mix")?;
    let mut out = stream.alloc::<f64>(6)?;
    let numbers = stream.upload(&[8, 9])?;
    for (last, expected) in [(Some(numbers.slice(1..)?), 9.0), (None, -1.0)] {
        let arguments = (&mut out, 2, 3usize, ByValue(Pair(-4, 0.5)), f16::from_f32(1.5), last);
        // SAFETY: the kernel writes 6 elements, and reads one if the pointer is not null.
        unsafe { stream.launch(&kernel, LaunchConfig::new(1, 1), arguments) }?;
        assert_eq!(stream.download(&out)?, [2.0, 3.0, -4.0, 0.5, 1.5, expected]);
    }
    Ok(())
}

#[test]
fn a_refused_launch_names_its_cause_and_runs_nothing() -> Result<()> {
    let stream = common::stream()?;
    let kernel = common::kernel(SOURCE, "store")?;
    let out = stream.upload(&[7])?;
    let out = out.into_bytes();
    let refusal = |block: u32, arguments: &[&dyn Argument]| {
        // SAFETY: the kernel writes one element.
        let error = unsafe { stream.launch(&kernel, LaunchConfig::new(1, block), arguments) }.unwrap_err();
        (error.kind(), error.to_string())
    };
    assert_eq!(
        refusal(1, &[&out]),
        (
            ErrorKind::WrongType,
            "kernel store takes 2 arguments, but got 1\nThe kernel is store(int*, int).".into()
        )
    );
    assert_eq!(refusal(1, &[&out, &1.0]).0, ErrorKind::WrongType);
    let (kind, message) = refusal(1, &[&out, &(1u64 << 32)]);
    assert!(kind == ErrorKind::OutOfRange && message.starts_with("argument 2 of kernel store"), "{message}");
    assert!(refusal(2048, &[&out, &1]).1.contains("limit of 1024"));
    assert_eq!(stream.download(&cupria::DeviceBuffer::<i32>::from_bytes(out)?)?, [7]);
    Ok(())
}

#[test]
fn a_typed_buffer_must_suit_its_pointer() -> Result<()> {
    let stream = common::stream()?;
    let one = LaunchConfig::new(1, 1);
    let kernel = common::kernel(SOURCE, "store")?;
    let mut doubles = stream.upload(&[0f64])?;
    let mut unsigned = stream.upload(&[0u32])?;
    assert_eq!(kernel.parameter_types().unwrap(), ["int*", "int"]);
    // SAFETY: the kernel writes one element.
    let refusals = unsafe {
        stream.launch(&kernel, one, (&mut unsigned, 7))?;
        [
            (stream.launch(&kernel, one, (&mut doubles, 1)), "int32 for int*, got an array of float64"),
            (stream.launch(&kernel, one, (&unsigned, 1)), "&mut"),
            (stream.launch(&kernel, one, (Some(&unsigned), 1)), "&mut"),
            (stream.launch(&kernel, one, (unsigned.slice(..)?, 1)), "&mut"),
        ]
    };
    for (outcome, words) in refusals {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::WrongType && error.to_string().contains(words), "{error}");
    }
    assert_eq!(stream.download(&unsigned)?, [7]);
    Ok(())
}

#[test]
fn threads_launch_with_no_context_of_their_own() -> Result<()> {
    let stream = common::stream()?;
    let kernel = common::kernel(SOURCE, "store")?;
    let mut out = stream.alloc_zeros::<i32>(2)?;
    let (front, back) = out.split_at_mut(1)?;
    std::thread::scope(|scope| {
        for (half, value) in [(front, 5), (back, 6)] {
            let (stream, kernel) = (&stream, &kernel);
            scope.spawn(move || {
                // SAFETY: the kernel writes the one element of `half`.
                unsafe { stream.launch(kernel, LaunchConfig::new(1, 1), (half, value)) }.unwrap();
                assert_eq!(cupria::Context::current(), Ok(None));
            });
        }
    });
    assert_eq!(stream.download(&out)?, [5, 6]);
    Ok(())
}

#[test]
fn a_host_function_may_own_a_buffer() -> Result<()> {
    let stream = common::stream()?;
    let buffer = stream.alloc::<u8>(64)?;
    let (sender, receiver) = std::sync::mpsc::channel();
    stream.launch_host(move || sender.send(buffer.len()).unwrap())?;
    stream.sync()?;
    assert_eq!(receiver.try_recv(), Ok(64));
    Ok(())
}
