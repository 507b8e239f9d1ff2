//! Typed buffers, on a device.

mod common;

use cupria::prelude::*;
use cupria::sys::driver::CUresult;
use cupria::{ErrorKind, Result};

#[test]
fn slices_are_copied_and_filled_in_place() -> Result<()> {
    let stream = common::stream()?;
    let mut numbers = stream.upload(&[1u64, 2, 3, 4, 5, 6])?;
    let (front, mut back) = numbers.split_at_mut(3)?;
    stream.copy(&front.slice(..2)?, &mut back.slice_mut(1..)?)?;
    stream.fill(&mut numbers.slice_mut(..=1)?, u64::MAX)?;
    stream.upload_into(&[9], &mut numbers.slice_mut(2..3)?)?;
    let mut host = [0; 6];
    stream.download_into(&numbers, &mut host)?;
    assert_eq!(host, [u64::MAX, u64::MAX, 9, 4, 1, 2]);
    Ok(())
}

#[test]
fn pinned_memory_waits_for_its_copies() -> Result<()> {
    let stream = common::stream()?;
    let source = PinnedBuffer::from_slice(&[1.5f32, 2.5])?;
    let mut destination = PinnedBuffer::zeros(2)?;
    let mut between = stream.alloc(2)?;
    stream.launch_host(|| std::thread::sleep(std::time::Duration::from_millis(50)))?;
    stream.copy(&source, &mut between)?;
    stream.copy(&between, &mut destination)?;
    assert_eq!(destination.as_slice()?, [1.5, 2.5]);
    Ok(())
}

#[test]
fn empty_buffers_work() -> Result<()> {
    let stream = common::stream()?;
    assert_eq!(stream.download(&stream.upload::<f32>(&[])?)?, []);
    assert_eq!(PinnedBuffer::<u64>::zeros(0)?.as_slice()?, []);
    Ok(())
}

#[test]
fn mistakes_are_errors() -> Result<()> {
    let stream = common::stream()?;
    let mut numbers = stream.alloc_zeros::<f64>(4)?;
    for error in [
        numbers.slice(..5).map(drop),
        numbers.slice(..=usize::MAX).map(drop),
        stream.upload_into(&[0.0; 3], &mut numbers),
        stream.download_into(&numbers, &mut [0.0; 5]),
        stream.fill(&mut numbers, 1.0),
        stream.alloc::<f64>(usize::MAX / 4).map(drop),
    ] {
        assert_eq!(error.unwrap_err().kind(), ErrorKind::InvalidValue);
    }
    assert_eq!(stream.alloc::<u8>(1 << 50).unwrap_err().status(), Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY));
    assert_eq!(stream.download(&numbers)?, [0.0; 4]);
    Ok(())
}
