//! Counts the bytes of a text. Two threads each take half, on a stream of their own.

use std::thread;

use cupria::prelude::*;

const SOURCE: &str = r#"
extern "C" __global__ void histogram(const unsigned char *bytes, int n, unsigned *counts) {
    __shared__ unsigned ours[256];
    ours[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) atomicAdd(&ours[bytes[i]], 1);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], ours[threadIdx.x]);
}"#;

fn count(kernel: &Kernel, bytes: &impl Readable<u8>) -> cupria::Result<Vec<u32>> {
    let stream = Device::new(0)?.create_stream()?;
    let mut counts = stream.alloc_zeros::<u32>(256)?;
    // SAFETY: the kernel reads `bytes.len()` bytes, and its 256 threads each add to one of the 256 counts.
    unsafe {
        stream.launch(kernel, LaunchConfig::new(8, 256), (&bytes.slice(..)?, bytes.len(), &mut counts))
    }?;
    stream.download(&counts)
}

fn main() -> cupria::Result<()> {
    let kernel =
        Program::new(SOURCE, ProgramOptions::new())?.compile(CodeKind::Cubin)?.kernel("histogram")?;
    let text = SOURCE.repeat(100);
    // An upload has finished when it returns, so any stream may read it.
    let bytes = Device::new(0)?.create_stream()?.upload(text.as_bytes())?;
    let front = bytes.slice(..text.len() / 2)?;
    let back = bytes.slice(text.len() / 2..)?;

    let (front, back) = thread::scope(|scope| {
        let other = scope.spawn(|| count(&kernel, &back));
        (count(&kernel, &front), other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let counts: Vec<u32> = front?.iter().zip(back?).map(|(front, back)| front + back).collect();

    let mut expected = [0; 256];
    text.bytes().for_each(|byte| expected[usize::from(byte)] += 1);
    assert_eq!(counts, expected);
    println!("the histogram of {} bytes is right", text.len());
    Ok(())
}

#[test]
fn its_result_is_right() -> cupria::Result<()> {
    main()
}
