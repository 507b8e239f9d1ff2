//! Pools, slices, and sharing with a child process, on whichever device there is.

use std::io::Write;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use cupria::{
    Buffer, BufferDescriptor, Device, ErrorKind, EventDescriptor, EventOptions, FillValue, MemoryPool,
    Placement, PoolAttribute, PoolHandle, PoolKind, PoolOptions, Result, Stream,
};

fn small() -> PoolOptions {
    PoolOptions::default().with_max_size(32 << 20)
}

fn read(buffer: &Buffer, stream: &Stream) -> Result<Vec<u8>> {
    let mut bytes = vec![0; buffer.size()];
    buffer.copy_to_host(&mut bytes, stream).map(|()| bytes)
}

#[test]
fn a_slice_holds_its_allocation_and_that_its_pool() -> Result<()> {
    let device = Device::new(0)?;
    let stream = device.create_stream()?;
    for kind in [PoolKind::Device(device), PoolKind::Pinned(None)] {
        let pool = MemoryPool::create(kind, small())?;
        let whole = pool.alloc(4, &stream)?;
        whole.copy_from_host(&[1, 2, 3, 4], &stream)?;
        assert_eq!(whole.slice(2..5).unwrap_err().kind(), ErrorKind::InvalidValue);
        let part = whole.slice(1..3)?;
        let watched = std::sync::Arc::downgrade(&pool);
        assert_eq!(pool.attribute(PoolAttribute::Used)?, 4);
        drop((whole, pool));
        assert_eq!(read(&part, &stream)?, [2, 3]);
        assert_eq!(Placement::of(part.address())?, kind.placement());
        drop(part);
        assert_eq!(watched.strong_count(), 0);
    }
    Ok(())
}

#[test]
fn a_managed_pool_takes_no_limit() {
    let error = MemoryPool::create(PoolKind::Managed(None), small()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidValue);
}

const NAME: &str = "a_child_process_writes_to_a_shared_buffer";
const DESCRIPTORS: &str = "DESCRIPTORS_OF_THE_PARENT";

/// The test runs itself as the child, with the pool's file as its standard input.
#[test]
fn a_child_process_writes_to_a_shared_buffer() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::new(0)?;
    let stream = device.create_stream()?;
    if let Some(path) = std::env::var_os(DESCRIPTORS) {
        let bytes = std::fs::read(path)?;
        let (buffer, event) = bytes[1..].split_at(bytes[0].into());
        let buffer = BufferDescriptor::from_bytes(buffer)?;
        let event = EventDescriptor::from_bytes(event)?;
        let pool = MemoryPool::import(
            device,
            PoolHandle { file: std::io::stdin().as_fd(), id: Some(buffer.pool_id()) },
        )?;
        stream.wait_event(&device.primary_context()?.import_event(&event)?)?;
        let buffer = pool.import_buffer(&buffer, Some(&stream))?;
        assert_eq!((read(&buffer, &stream)?, buffer.is_imported()), (vec![1, 1], true));
        return Ok(buffer.copy_from_host(&[2, 3], &stream)?);
    }

    let pool = MemoryPool::create(device, small().with_interprocess(true))?;
    let buffer = pool.alloc(4, &stream)?;
    buffer.fill(FillValue::U8(1), &stream)?;
    let filled = stream.record_new(EventOptions::default().with_interprocess(true))?;
    let descriptor = buffer.slice(2..)?.export()?.to_bytes();
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&[vec![descriptor.len().try_into()?], descriptor, filled.export()?.to_bytes()].concat())?;
    let child = Command::new(std::env::current_exe()?)
        .args(["--exact", NAME])
        .env(DESCRIPTORS, file.path())
        .stdin(Stdio::from(pool.handle()?.file.try_clone_to_owned()?))
        .output()?;
    assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stdout));
    assert_eq!(read(&buffer, &stream)?, [1, 1, 2, 3]);
    Ok(())
}

#[test]
fn a_pinned_pool_admits_the_current_device_and_reports_its_usage() -> Result<()> {
    let device = Device::new(0)?;
    let _scope = device.primary_context()?.enter()?;
    let pool = MemoryPool::create(PoolKind::Pinned(None), small())?;
    assert!(pool.peers()?.contains(&device));
    let _buffer = pool.alloc(1 << 20, &device.create_stream()?)?;
    let usage = pool.usage()?.unwrap();
    assert_eq!((usage.address_space, usage.used), (64 << 20, 1 << 20));
    assert!(usage.reserved >= usage.used);
    Ok(())
}
