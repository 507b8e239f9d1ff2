//! Strided views, and their way through DLPack.

mod common;

use std::sync::Arc;

use cupria::dlpack::DeviceId;
use cupria::prelude::*;
use cupria::{AxisSlice, DataType, ErrorKind, Result, StridedLayout, StridedView};

#[test]
fn a_strided_view_is_launched_and_copied() -> Result<()> {
    let stream = common::stream()?;
    let source =
        r#"extern "C" __global__ void k(int *data, int step) { data[step * (int)threadIdx.x] = 9; }"#;
    let layout = StridedLayout::row_major(&[4], 4)?;
    let vector = |values: [i32; 4]| {
        StridedView::from_buffer(stream.upload(&values)?.into_bytes(), layout.clone(), Some(DataType::I32))
    };
    let view = vector([1, 2, 3, 4])?;
    let copy = vector([0; 4])?;
    let odd =
        view.view(layout.sliced(&[AxisSlice::Range { start: 3, count: 2, step: -2 }])?, view.data_type())?;
    // SAFETY: the kernel writes the two elements of the view.
    unsafe { stream.launch(&common::kernel(source, "k")?, LaunchConfig::new(1, 2), (&odd, -2)) }?;
    copy.copy_from(&view, &stream)?;
    let copied = DeviceBuffer::<i32>::from_bytes(copy.buffer().cloned().unwrap())?;
    assert_eq!(stream.download(&copied)?, [1, 9, 3, 9]);
    assert_eq!(odd.copy_from(&odd, &stream).unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(view.view(StridedLayout::row_major(&[5], 4)?, None).is_err());
    Ok(())
}

#[test]
fn an_export_keeps_its_owner_until_the_last_import_goes() -> Result<()> {
    let owner = Arc::new(());
    let view = StridedView::allocate(&[2, 3], DataType::BF16, DeviceId::HOST)?;
    let view = view.with_owner(Box::new(owner.clone())).read_only_if(true);
    let imports = [view.to_dlpack()?, view.to_unversioned_dlpack()?].map(StridedView::from_dlpack);
    let address = view.address();
    drop(view);
    for (imported, is_read_only) in imports.into_iter().zip([true, false]) {
        let imported = imported?;
        assert_eq!((imported.address(), imported.data_type()), (address, Some(DataType::BF16)));
        assert_eq!((imported.layout().strides(), imported.is_read_only()), (&[3, 1][..], is_read_only));
        assert_eq!(Arc::strong_count(&owner), 2);
    }
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

#[test]
fn a_layout_tells_its_strides_in_bytes_and_whether_it_is_dense() -> Result<()> {
    let layout = StridedLayout::new(&[2, 3], Some(&[1, 2]), 4)?;
    assert_eq!(layout.explicit_byte_strides().map(Vec::from_iter), Some(vec![4, 8]));
    let column = layout.sliced(&[AxisSlice::Range { start: 0, count: 2, step: 1 }, AxisSlice::Index(1)])?;
    assert_eq!((layout.is_dense(), column.is_contiguous(), column.is_dense()), (true, true, false));
    Ok(())
}
