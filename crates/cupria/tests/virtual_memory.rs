//! Virtual memory, on a device.

mod common;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cupria::{
    Buffer, ChunkLayout, Device, ErrorKind, FillValue, HandleType, LegacyPinnedMemory, Location, Result,
    Stream, VirtualMemory, VirtualOptions,
};

fn memory() -> Result<VirtualMemory> {
    VirtualMemory::new(VirtualOptions::new(Device::new(0)?))
}

/// The first byte and the last.
fn ends(buffer: &Buffer, stream: &Stream) -> Result<[u8; 2]> {
    let host = Buffer::allocate(Arc::new(LegacyPinnedMemory), buffer.size(), None)?;
    host.copy_from(buffer, stream)?;
    stream.sync()?;
    // SAFETY: both bytes are in the pinned buffer, and the copy has finished.
    Ok([0, host.size() - 1].map(|offset| unsafe { (host.address() as *const u8).add(offset).read() }))
}

#[test]
fn a_mapping_holds_its_allocation_and_range() -> Result<()> {
    let memory = memory()?;
    let stream = common::stream()?;
    let small = memory.allocate_buffer(1, None)?;
    // The second growth finds the next addresses taken, if the first did not.
    let grown = [(); 2].map(|()| memory.grow(&small, small.size() + 1).unwrap());
    assert_ne!(grown[1].address(), grown[0].address());
    grown[0].fill(FillValue::U8(1), &stream)?;
    grown[1].fill(FillValue::U8(2), &stream)?;
    small.fill(FillValue::U8(3), &stream)?;
    drop((small, memory));
    assert_eq!([ends(&grown[0], &stream)?, ends(&grown[1], &stream)?], [[3, 1], [3, 2]]);
    Ok(())
}

#[test]
fn closing_waits_for_uses_on_any_stream() -> Result<()> {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    let stream = common::stream()?;
    let buffer = memory()?.allocate_buffer(1, None)?;
    stream.launch_host(|| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        HAS_RUN.store(true, Ordering::SeqCst);
    })?;
    buffer.fill(FillValue::U8(1), &stream)?;
    buffer.close();
    assert!(HAS_RUN.load(Ordering::SeqCst));
    stream.sync()
}

#[test]
fn an_import_outlives_its_exporter_and_descriptor() -> Result<()> {
    let exporter = memory()?;
    let importer = memory()?;
    let stream = common::stream()?;
    let small = exporter.allocate_buffer(1, None)?;
    let buffer = exporter.grow(&small, small.size() + 1)?;
    let mut descriptor = exporter.export(&buffer)?;
    assert_eq!(descriptor.layout.sizes(), [small.size(); 2]);
    let imported = importer.import(&descriptor, Some(&stream))?;
    buffer.fill(FillValue::U8(4), &stream)?;
    descriptor.layout = ChunkLayout::new(2, vec![small.size(), buffer.size()], None)?;
    assert!(
        importer.import(&descriptor, None).unwrap_err().to_string().contains("may not be the exporter's")
    );
    drop((small, buffer, descriptor, exporter));
    assert_eq!(ends(&imported, &stream)?, [4, 4]);
    assert_eq!(importer.export(&imported).unwrap_err().kind(), ErrorKind::InvalidState);
    Ok(())
}

#[test]
fn it_serves_as_any_resource_does() -> Result<()> {
    let memory = Arc::new(memory()?);
    let stream = common::stream()?;
    let buffer = Buffer::allocate(memory.clone(), 100, Some(&stream))?;
    buffer.fill(FillValue::U8(5), &stream)?;
    assert_eq!((buffer.size(), ends(&buffer, &stream)?), (100, [5, 5]));
    assert_eq!(memory.grow(&buffer, 200).unwrap_err().kind(), ErrorKind::WrongType);
    Ok(())
}

#[test]
fn mistakes_are_errors() -> Result<()> {
    let memory = memory()?;
    let mut host = VirtualOptions::new(Location::Host);
    let buffer = memory.allocate_buffer(1, None)?;
    let elsewhere = memory.with_options(host.clone()).map(drop);
    host.handle_type = Some(HandleType::PosixFd);
    for error in [
        elsewhere,
        VirtualMemory::new(host).map(drop),
        ChunkLayout::new(2, vec![1], None).map(drop),
        ChunkLayout::new(1, vec![1], Some(2)).map(drop),
        ChunkLayout::new(2, vec![usize::MAX, 1], None).map(drop),
    ] {
        assert_eq!(error.unwrap_err().kind(), ErrorKind::InvalidValue);
    }
    assert_eq!(memory.allocate_buffer(usize::MAX, None).unwrap_err().kind(), ErrorKind::OutOfRange);
    assert_eq!(memory.grow(&buffer, usize::MAX).unwrap_err().kind(), ErrorKind::OutOfRange);
    Ok(())
}
