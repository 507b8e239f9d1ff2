//! Calls into the real nvFatbin.

use cupria_sys::nvfatbin::*;

#[test]
fn packs_ptx() {
    if let Err(error) = entry::nvFatbinVersion.get() {
        assert_eq!(error.kind(), ErrorKind::NoLibrary);
        return eprintln!("skipped: nvFatbin is not installed");
    }
    let ptx = c".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry empty() { ret; }\n";
    let mut handle = nvFatbinHandle::default();
    let mut size = 0;
    // SAFETY: the strings end in NUL, and the buffer has the size that nvFatbin reports.
    let image = unsafe {
        nvFatbinCreate(&mut handle, [c"-compress=false".as_ptr()].as_mut_ptr(), 1).unwrap();
        nvFatbinAddPTX(handle, ptx.as_ptr(), ptx.count_bytes(), c"80".as_ptr(), c"a".as_ptr(), c"".as_ptr())
            .unwrap();
        nvFatbinSize(handle, &mut size).unwrap();
        let mut image = vec![0_u8; size];
        nvFatbinGet(handle, image.as_mut_ptr().cast()).unwrap();
        nvFatbinDestroy(&mut handle).unwrap();
        image
    };
    assert!(String::from_utf8_lossy(&image).contains(".entry empty"));
}
