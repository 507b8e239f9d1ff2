use cupria_cpu::testing;

use crate::peer::Peer;
use crate::support::*;

const INTERPROCESS: u32 =
    cu::CUevent_flags::CU_EVENT_INTERPROCESS.0 | cu::CUevent_flags::CU_EVENT_DISABLE_TIMING.0;

fn send(peer: &mut Peer, event: cu::CUevent) {
    let handle: cu::CUipcEventHandle = ok!(cuIpcGetEventHandle(out, event));
    peer.send(&handle.reserved.map(|byte| byte as u8));
}

fn receive(peer: &mut Peer) -> cu::CUipcEventHandle {
    cu::CUipcEventHandle { reserved: peer.receive().map(|byte| byte as _) }
}

/// Sees that the other side's record is pending and holds a stream back, and then lets it finish.
fn await_record(session: &Session, peer: &mut Peer, event: cu::CUevent) {
    refused!(CUDA_ERROR_NOT_READY, cuEventQuery(event));
    ok!(cuStreamWaitEvent(session.stream, event, 0));
    refused!(CUDA_ERROR_NOT_READY, cuStreamQuery(session.stream));
    peer.signal();
    ok!(cuEventSynchronize(event));
    ok!(cuEventQuery(event));
    session.sync();
}

#[test]
fn either_side_records_and_the_other_waits() {
    let child = |session: &Session, parent: &mut Peer| {
        let event = ok!(cuIpcOpenEventHandle(out, receive(parent)));
        await_record(session, parent, event);
        let _hold = session.hold();
        ok!(cuEventRecord(event, session.stream));
        refused!(CUDA_ERROR_INVALID_HANDLE, cuIpcGetEventHandle(out, event));
        parent.signal();
        parent.wait();
    };
    if Peer::is_child_doing(child) {
        return;
    }
    let session = Session::start();
    let mut child = Peer::spawn(&[]);
    let event = ok!(cuEventCreate(out, INTERPROCESS));
    let hold = session.hold();
    // Recorded before it is exported.
    ok!(cuEventRecord(event, session.stream));
    send(&mut child, event);
    child.wait();
    drop(hold);
    child.wait();
    await_record(&session, &mut child, event);
    child.join();
}

#[test]
fn a_wait_fails_when_the_recorder_dies() {
    let child = |session: &Session, parent: &mut Peer| {
        let event = ok!(cuEventCreate(out, INTERPROCESS));
        let _hold = session.hold();
        ok!(cuEventRecord(event, session.stream));
        send(parent, event);
        parent.wait();
    };
    if Peer::is_child_doing(child) {
        return;
    }
    let session = Session::start();
    let mut child = Peer::spawn(&[]);
    let handle = receive(&mut child);
    let event = ok!(cuIpcOpenEventHandle(out, handle));
    ok!(cuStreamWaitEvent(session.stream, event, 0));
    child.kill();
    refused!(CUDA_ERROR_LAUNCH_FAILED, cuStreamSynchronize(session.stream));
    testing::clear_fault();
    refused!(CUDA_ERROR_LAUNCH_FAILED, cuEventSynchronize(event));
    ok!(cuEventRecord(event, session.stream));
    ok!(cuEventSynchronize(event));
    ok!(cuEventDestroy(event));
    drop(child);
    refused!(CUDA_ERROR_MAP_FAILED, cuIpcOpenEventHandle(out, handle));
}

#[test]
fn plain_events_damaged_handles_and_own_handles_are_refused() {
    let _session = Session::start();
    refused!(CUDA_ERROR_INVALID_HANDLE, cuIpcGetEventHandle(out, ok!(cuEventCreate(out, 2))));
    let handle: cu::CUipcEventHandle = ok!(cuIpcGetEventHandle(out, ok!(cuEventCreate(out, INTERPROCESS))));
    refused!(CUDA_ERROR_INVALID_CONTEXT, cuIpcOpenEventHandle(out, handle));
    for index in 0..64 {
        let mut damaged = handle;
        damaged.reserved[index] ^= 1;
        refused!(CUDA_ERROR_MAP_FAILED, cuIpcOpenEventHandle(out, damaged));
    }
}
