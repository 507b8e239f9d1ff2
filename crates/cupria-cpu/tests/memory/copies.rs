use cu::CUmemcpySrcAccessOrder as Order;

use crate::peer::Peer;
use crate::support::*;

fn ordered(order: Order) -> cu::CUmemcpyAttributes {
    cu::CUmemcpyAttributes { srcAccessOrder: order, ..Default::default() }
}

#[test]
fn a_batch_copies_everything_or_nothing() {
    let session = Session::start();
    let target = ok!(cuMemAlloc(out, 8));
    let source = ok!(cuMemAlloc(out, 4));
    let pageable = 2u32;
    session.fill(source, 1, 1);
    let (mut to, mut from) = ([target, target + 4], [source, &raw const pageable as u64]);
    let to = to.as_mut_ptr();
    let from = from.as_mut_ptr();
    let mut failed = 0;
    let mut attributes = ordered(Order::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
    let attributes = &raw mut attributes;
    refused!(
        CUDA_ERROR_INVALID_VALUE,
        cuMemcpyBatchAsync_v1(
            to,
            from,
            [4, 5].as_mut_ptr(),
            2,
            attributes,
            &mut 0,
            1,
            &raw mut failed,
            session.stream
        )
    );
    refused!(
        CUDA_ERROR_INVALID_VALUE,
        cuMemcpyBatchAsync(to, from, [4, 0].as_mut_ptr(), 2, attributes, &mut 0, 1, session.stream)
    );
    refused!(
        CUDA_ERROR_INVALID_VALUE,
        cuMemcpyBatchAsync(to, from, [4, 4].as_mut_ptr(), 2, attributes, &mut 0, 1, cu::CU_STREAM_LEGACY)
    );
    assert_eq!((failed, session.read(target)), (1, [0, 0]));
    ok!(cuMemcpyBatchAsync(to, from, [4, 4].as_mut_ptr(), 2, attributes, &mut 0, 1, session.stream));
    assert_eq!(session.read(target), [1, 2]);
}

#[test]
fn a_source_may_be_read_during_the_call() {
    let copy = |session: &Session, _: &mut Peer| {
        let target = ok!(cuMemAlloc(out, 4));
        let mut word = 3u32;
        let hold = session.hold();
        let attributes = &mut ordered(Order::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL);
        ok!(cuMemcpyWithAttributesAsync(target, &raw const word as u64, 4, attributes, session.stream));
        *std::hint::black_box(&mut word) = 4;
        drop(hold);
        assert_eq!(session.read(target), [3]);
    };
    if !Peer::is_child_doing(copy) {
        let _session = Session::start();
        Peer::spawn(&[("CUPRIA_CPU_DRIVER", "13.2")]).join();
    }
}
