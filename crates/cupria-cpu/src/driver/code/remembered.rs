//! The PTX of cubins that this process has compiled, through which those cubins run.

use std::collections::VecDeque;
use std::sync::Arc;

use cupria_ptx::cubin;
use parking_lot::Mutex;

/// Past this many bytes, the oldest are forgotten. A program mostly loads a cubin right after it has made it.
const MOST_BYTES: usize = 256 << 20;

type CubinAndPtx = (Box<[u8]>, Arc<[u8]>);

struct Store {
    cubins_and_ptx: VecDeque<CubinAndPtx>,
    bytes: usize,
}

static STORE: Mutex<Store> = Mutex::new(Store { cubins_and_ptx: VecDeque::new(), bytes: 0 });

/// A cubin is loaded with no size, so only the part that its header describes can tell it apart.
fn described(cubin: &[u8]) -> &[u8] {
    cubin::size(cubin).and_then(|size| cubin.get(..size)).unwrap_or(cubin)
}

pub fn add(cubin: &[u8], ptx: &[u8]) {
    if cubin.is_empty() || ptx_of(cubin).is_some() {
        return;
    }
    let cubin = described(cubin);
    let store = &mut *STORE.lock();
    while store.bytes > MOST_BYTES
        && let Some((cubin, ptx)) = store.cubins_and_ptx.pop_front()
    {
        store.bytes -= cubin.len() + ptx.len();
    }
    store.bytes += cubin.len() + ptx.len();
    store.cubins_and_ptx.push_back((cubin.into(), ptx.into()));
}

pub fn ptx_of(cubin: &[u8]) -> Option<Arc<[u8]>> {
    let cubin = described(cubin);
    STORE.lock().cubins_and_ptx.iter().rev().find(|(known, _)| **known == *cubin).map(|(_, ptx)| ptx.clone())
}
