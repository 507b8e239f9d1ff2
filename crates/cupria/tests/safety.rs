//! Safe calls that compile, and so must be refused, or be made harmless, when they run.

use std::sync::Arc;
use std::time::Duration;

use cupria::graph::{Action, GraphDefinition};
use cupria::prelude::*;
use cupria::{
    Buffer, DataType, ErrorKind, LegacyPinnedMemory, Location, Result, StridedLayout, StridedView,
    VirtualAccess, VirtualMemory, VirtualOptions,
};

mod common;

#[test]
fn a_captured_node_gives_no_second_handle_to_its_memory() -> Result<()> {
    let stream = common::stream()?;
    let numbers = stream.upload(&[1, 2])?;
    let mut pinned = PinnedBuffer::zeros(2)?;
    let graph = stream.capture(|_| stream.copy(&numbers, &mut pinned).and(stream.fill(&mut pinned, 0)))?;
    let kinds: Vec<_> = graph.nodes()?.iter().map(|node| node.action().err().map(|e| e.kind())).collect();
    assert_eq!(kinds, [Some(ErrorKind::Unsupported); 2]);

    let source = numbers.into_bytes();
    let destination = stream.alloc::<u8>(8)?.into_bytes();
    let by_hand = GraphDefinition::new()?.add(Action::Copy { destination, source, size: 8 }, &[])?;
    assert!(matches!(by_hand.action()?, Action::Copy { source, .. } if source.size() == 8));
    Ok(())
}

#[test]
fn a_node_is_not_destroyed_under_its_capture() -> Result<()> {
    let graph = common::stream()?.capture(|builder| {
        assert_eq!(builder.add(Action::Empty)?.destroy().unwrap_err().kind(), ErrorKind::InvalidState);
        Ok(())
    })?;
    graph.nodes()?[0].destroy()?;
    assert!(graph.nodes()?.is_empty());
    Ok(())
}

#[test]
fn the_host_waits_for_a_write_whatever_became_of_its_borrow() -> Result<()> {
    let stream = common::stream()?;
    let writes: [fn(&Stream, &mut PinnedBuffer<i32>); 2] = [
        |stream, pinned| cupria::as_host_function(|| stream.fill(pinned, 7).unwrap()),
        |stream, pinned| {
            let mut slice = std::mem::ManuallyDrop::new(pinned.slice_mut(..).unwrap());
            stream.fill(&mut *slice, 7).unwrap();
        },
    ];
    for write in writes {
        let mut pinned = PinnedBuffer::zeros(1)?;
        stream.launch_host(|| std::thread::sleep(Duration::from_millis(100)))?;
        write(&stream, &mut pinned);
        assert_eq!(pinned.as_slice()?, [7]);
    }
    Ok(())
}

#[test]
fn a_graph_keeps_the_buffers_of_a_copy_captured_as_a_host_function() -> Result<()> {
    let stream = common::stream()?;
    let memory = Arc::new(LegacyPinnedMemory);
    let destination = stream.alloc::<u8>(4)?.into_bytes();
    let source = Buffer::allocate(memory.clone(), 4, None)?;
    let graph = stream.capture(|_| {
        cupria::as_host_function(|| destination.copy_from(&source, &stream).unwrap());
        Ok(())
    })?;
    drop(source);
    stream.sync()?;
    assert_eq!(Arc::strong_count(&memory), 2, "a live buffer holds its resource");
    drop(graph);
    Ok(())
}

#[test]
fn the_host_does_not_touch_virtual_memory_that_it_may_not() -> Result<()> {
    let stream = common::stream()?;
    let packed = stream.upload(&[1, 2])?.into_bytes();
    for (access, is_readable) in [(VirtualAccess::Read, true), (VirtualAccess::None, false)] {
        let mut options = VirtualOptions::new(Location::HostNuma(0));
        options.own_access = access;
        let buffer = VirtualMemory::new(options)?.allocate_buffer(16, None)?;
        let view =
            StridedView::from_buffer(buffer, StridedLayout::new(&[2], Some(&[2]), 4)?, Some(DataType::I32))?;
        assert_eq!(packed.copy_to_view(&view, &stream).unwrap_err().kind(), ErrorKind::InvalidValue);
        assert_eq!(packed.copy_from_view(&view, &stream).is_ok(), is_readable);
    }
    Ok(())
}
