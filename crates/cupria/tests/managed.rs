//! Managed memory and batches, on a device.

mod common;

use std::sync::Arc;

use cupria::{
    Advice, Buffer, CopyOptions, Device, ErrorKind, FillValue, Location, ManagedMemory, Placement, Result,
    SourceOrder, Stream, Transfer,
};

const SIZE: usize = 2 << 20;

fn managed(value: u8, stream: &Stream) -> Result<Buffer> {
    let buffer = Buffer::allocate(Arc::new(ManagedMemory(stream.device()?)), SIZE, Some(stream))?;
    buffer.fill(FillValue::U8(value), stream).map(|()| buffer)
}

fn last_byte(buffer: &Buffer, stream: &Stream) -> Result<u8> {
    stream.sync()?;
    // SAFETY: the host can read managed memory, and the work on it has finished.
    Ok(unsafe { (buffer.address() as *const u8).add(buffer.size() - 1).read() })
}

#[test]
fn advice_is_read_back_and_withdrawn() -> Result<()> {
    let device = Location::from(Device::new(0)?);
    let stream = common::stream()?;
    let buffer = managed(0, &stream)?;
    assert!(matches!(Placement::of(buffer.address())?, Placement::Managed(_)));
    let advice =
        || Result::<_>::Ok((buffer.is_read_mostly()?, buffer.preferred_location()?, buffer.accessed_by()?));
    assert_eq!(advice()?, (false, None, vec![]));
    for advice in
        [Advice::ReadMostly(true), Advice::PreferredLocation(Some(device)), Advice::AccessedBy(device)]
    {
        buffer.advise(advice)?;
    }
    assert_eq!(advice()?, (true, Some(device), vec![device]));
    buffer.advise(Advice::ReadMostly(false))?;
    buffer.advise(Advice::PreferredLocation(None))?;
    buffer.set_accessed_by(&[Location::Host])?;
    let refused = buffer.set_accessed_by(&[device, Location::HostNuma(0)]);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidValue);
    assert_eq!(advice()?, (false, None, vec![Location::Host]));
    Ok(())
}

#[test]
fn prefetches_keep_the_bytes_and_a_refused_batch_moves_nothing() -> Result<()> {
    let device = Device::new(0)?;
    let stream = common::stream()?;
    let first = managed(1, &stream)?;
    let second = managed(2, &stream)?;
    let plain = Buffer::allocate(device.memory_resource()?.clone(), 8, Some(&stream))?;
    let refused = stream.prefetch_batch(&[(&first, Location::Host), (&plain, Location::Host)]).unwrap_err();
    assert!(refused.to_string().contains("index 1 requires a managed-memory"), "{refused}");
    stream.sync()?;
    assert_eq!(first.last_prefetch_location()?, None);
    stream.prefetch_batch(&[(&first, device.into()), (&second, Location::Host)])?;
    assert_eq!((last_byte(&first, &stream)?, last_byte(&second, &stream)?), (1, 2));
    assert_eq!(first.last_prefetch_location()?, Some(device.into()));
    assert_eq!(second.last_prefetch_location()?, Some(Location::Host));
    Ok(())
}

#[test]
fn discarded_memory_can_be_written_again() -> Result<()> {
    let stream = common::stream()?;
    let buffer = managed(1, &stream)?;
    if cupria::driver_version()? < 13000 {
        assert_eq!(buffer.discard(&stream).unwrap_err().kind(), ErrorKind::Unsupported);
        return Ok(());
    }
    buffer.discard(&stream)?;
    buffer.discard_prefetch(stream.device()?.into(), &stream)?;
    buffer.fill(FillValue::U8(5), &stream)?;
    assert_eq!(last_byte(&buffer, &stream)?, 5);
    Ok(())
}

#[test]
fn a_batch_copies_all_or_nothing() -> Result<()> {
    let stream = common::stream()?;
    let [a, b, c, d] = [1, 2, 3, 4].map(|value| managed(value, &stream).unwrap());
    let chained = stream.copy_batch(&[Transfer::new(&a, &b), Transfer::new(&b, &c)]);
    assert_eq!(chained.unwrap_err().kind(), ErrorKind::InvalidValue);
    assert_eq!(last_byte(&b, &stream)?, 2);
    // SAFETY: the stream has just been waited for.
    let options = unsafe { CopyOptions::default().with_source_order(SourceOrder::Any) };
    let options = options.with_hints(None, Some(Location::Host));
    stream.copy_batch(&[Transfer::new(&a, &c), Transfer { source: &b, destination: &d, options }])?;
    assert_eq!((last_byte(&c, &stream)?, last_byte(&d, &stream)?), (1, 2));
    a.copy_from_with(&d, CopyOptions::default().with_overlap(true), &stream)?;
    assert_eq!(last_byte(&a, &stream)?, 2);
    Ok(())
}

/// The driver's version is settled once for each process, so this runs the tests above in others.
#[cfg(feature = "cpu")]
#[test]
fn cuda_12_drivers_give_the_same_results() {
    for version in ["12.0", "12.2", "12.8"] {
        let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
        let output = tests
            .args(["--skip", "cuda_12"])
            .envs([("CUPRIA_DEVICE", "cpu"), ("CUPRIA_CPU_DRIVER", version)])
            .output()
            .unwrap();
        assert!(output.status.success(), "{version}: {}", String::from_utf8_lossy(&output.stdout));
    }
}
