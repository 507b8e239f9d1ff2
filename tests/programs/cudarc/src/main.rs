//! Counts values into bins with cudarc. The argument `race` leaves out the atomic.

use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg};

const SOURCE: &str = r#"
extern "C" __global__ void count(const int *values, int *bins, int n, bool is_atomic) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    if (is_atomic) atomicAdd(bins + values[i] % 3, 1); else bins[values[i] % 3]++;
}"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let is_atomic = std::env::args().nth(1).is_none_or(|argument| argument != "race");
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let kernel = context.load_module(cudarc::nvrtc::compile_ptx(SOURCE)?)?.load_function("count")?;

    let values = stream.clone_htod(&(0..100).collect::<Vec<i32>>())?;
    let mut bins = stream.alloc_zeros::<i32>(3)?;
    let mut launch = stream.launch_builder(&kernel);
    launch.arg(&values).arg(&mut bins).arg(&100).arg(&is_atomic);
    // SAFETY: the arguments are the kernel's, which stays within both arrays.
    unsafe { launch.launch(LaunchConfig::for_num_elems(100)) }?;
    println!("{:?}", stream.clone_dtoh(&bins)?);

    // cupria, in the same process, must have the same device.
    let (address, _in_use) = bins.device_ptr(&stream);
    let own = cupria::Device::new(0)?.create_stream()?;
    // SAFETY: `bins` has that size, and outlives the buffer.
    let buffer = unsafe { cupria::Buffer::from_raw(address, 12, None) };
    let mut bytes = [0u8; 12];
    buffer.copy_to_host(&mut bytes, &own)?;
    println!("{:?}", cupria::bytemuck::cast::<_, [i32; 3]>(bytes));
    Ok(())
}
