//! Graphs, built by hand and by capture.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::sync::mpsc::{Sender, channel};

use cu::{CUgraphConditionalNodeType as Branching, CUgraphNodeParams as Parameters, CUgraphNodeType as Type};

use crate::support::*;

const RELAXED: cu::CUstreamCaptureMode = cu::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

/// Adds 1 to a word, and sets a condition to whether that is below 5.
const COUNT: &CStr = c"
.version 8.3
.target sm_70
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry count(.param .u64 word, .param .u64 condition) {
    .reg .u64 %word, %condition; .reg .u32 %value; .reg .pred %more;
    ld.param.u64 %word, [word]; ld.param.u64 %condition, [condition];
    ld.global.u32 %value, [%word]; add.u32 %value, %value, 1; st.global.u32 [%word], %value;
    setp.lt.u32 %more, %value, 5; selp.u32 %value, 1, 0, %more;
    {
        .param .b64 first; .param .b32 second;
        st.param.b64 [first], %condition; st.param.b32 [second], %value;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}";

fn add(graph: cu::CUgraph, before: &[cu::CUgraphNode], parameters: &mut Parameters) -> cu::CUgraphNode {
    ok!(cuGraphAddNode(out, graph, before.as_ptr(), null(), before.len(), &raw mut *parameters))
}

fn fill(dst: u64, value: u32, width: usize, height: usize) -> Parameters {
    let mut parameters = Parameters { type_: Type::CU_GRAPH_NODE_TYPE_MEMSET, ..Default::default() };
    parameters.anon.memset = cu::CUDA_MEMSET_NODE_PARAMS_v2 {
        dst,
        value,
        width,
        height,
        pitch: 8,
        elementSize: 4,
        ..Default::default()
    };
    parameters
}

fn instantiate(graph: cu::CUgraph) -> cu::CUgraphExec {
    ok!(cuGraphInstantiateWithParams(out, graph, &mut Default::default()))
}

#[test]
fn a_forked_capture_replays_with_memory_of_its_own() {
    let session = Session::start();
    let stream = session.stream;
    let fork = ok!(cuStreamCreate(out, 1));
    let event = ok!(cuEventCreate(out, 2));
    let result = ok!(cuMemAlloc(out, 8));
    session.fill(result, 0, 2);
    ok!(cuStreamBeginCapture(stream, RELAXED));
    let scratch = ok!(cuMemAllocAsync(out, 8, stream));
    ok!(cuEventRecord(event, stream));
    ok!(cuStreamWaitEvent(fork, event, 0));
    ok!(cuMemsetD32Async(scratch, 1, 1, stream));
    ok!(cuMemsetD32Async(scratch + 4, 2, 1, fork));
    ok!(cuEventRecord(event, fork));
    ok!(cuStreamWaitEvent(stream, event, 0));
    ok!(cuMemcpyAsync(result, scratch, 8, stream));
    ok!(cuMemFreeAsync(scratch, stream));
    let mut graph = Default::default();
    ok!(cuStreamEndCapture(stream, &raw mut graph));
    assert_eq!(session.read(result), [0, 0]);
    let executable = instantiate(graph);
    refused!(CUDA_ERROR_NOT_SUPPORTED, cuGraphClone(out, graph));
    ok!(cuGraphDestroy(graph));
    ok!(cuGraphLaunch(executable, stream));
    ok!(cuGraphLaunch(executable, stream));
    assert_eq!(session.read(result), [1, 2]);
    session.assert_faults(result, scratch, 1, "its graph has freed");
}

#[test]
fn a_broken_capture_leaves_no_graph_and_a_usable_stream() {
    let session = Session::start();
    let stream = session.stream;
    let fork = ok!(cuStreamCreate(out, 1));
    let event = ok!(cuEventCreate(out, 2));
    let word = ok!(cuMemAlloc(out, 4));
    ok!(cuStreamBeginCapture(stream, RELAXED));
    refused!(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(stream));
    refused!(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuMemsetD32Async(word, 1, 1, stream));
    refused!(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, null_mut()));
    ok!(cuStreamBeginCapture(stream, RELAXED));
    ok!(cuEventRecord(event, stream));
    ok!(cuStreamWaitEvent(fork, event, 0));
    ok!(cuMemsetD32Async(word, 1, 1, fork));
    refused!(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, cuStreamEndCapture(stream, null_mut()));
    session.fill(word, 7, 1);
    assert_eq!(session.read(word), [7]);
}

#[test]
fn a_loop_runs_until_a_kernel_clears_its_condition() {
    let session = Session::start();
    let kernel =
        ok!(cuModuleGetFunction(out, ok!(cuModuleLoadData(out, COUNT.as_ptr().cast())), c"count".as_ptr()));
    let graph = ok!(cuGraphCreate(out, 0));
    let mut word = ok!(cuMemAlloc(out, 4));
    let mut handle = ok!(cuGraphConditionalHandleCreate(out, graph, Default::default(), 1, 1));
    refused!(CUDA_ERROR_INVALID_VALUE, cuGraphInstantiateWithParams(out, graph, &mut Default::default()));
    let mut parameters = Parameters { type_: Type::CU_GRAPH_NODE_TYPE_CONDITIONAL, ..Default::default() };
    let type_ = Branching::CU_GRAPH_COND_TYPE_WHILE;
    parameters.anon.conditional =
        cu::CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size: 1, ..Default::default() };
    add(graph, &[add(graph, &[], &mut fill(word, 0, 1, 1))], &mut parameters);
    // SAFETY: the driver has filled in an array of one body.
    let body = unsafe { parameters.anon.conditional.phGraph_out.read() };
    ok!(cuStreamBeginCaptureToGraph(session.stream, body, null(), null(), 0, RELAXED));
    let mut arguments = [(&raw mut word).cast::<c_void>(), (&raw mut handle).cast()];
    ok!(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, session.stream, arguments.as_mut_ptr(), null_mut()));
    ok!(cuStreamEndCapture(session.stream, null_mut()));
    let executable = instantiate(graph);
    for _ in 0..2 {
        ok!(cuGraphLaunch(executable, session.stream));
        assert_eq!(session.read(word), [5]);
    }
    ok!(cuGraphDestroy(graph));
}

#[test]
fn edges_decide_the_order_and_updates_keep_the_shape() {
    let session = Session::start();
    let graph = ok!(cuGraphCreate(out, 0));
    let words = ok!(cuMemAlloc(out, 16));
    let rows = add(graph, &[], &mut fill(words, 1, 1, 2));
    let all = add(graph, &[], &mut fill(words, 2, 4, 1));
    ok!(cuGraphAddDependencies(graph, &raw const all, &raw const rows, null(), 1));
    let executable = instantiate(graph);
    let run = || {
        ok!(cuGraphLaunch(executable, session.stream));
        session.read(words)
    };
    assert_eq!(run(), [1, 2, 1, 2]);
    ok!(cuGraphExecNodeSetParams(executable, all, &mut fill(words, 3, 4, 1)));
    assert_eq!(run(), [1, 3, 1, 3]);
    ok!(cuGraphNodeSetEnabled(executable, rows, 0));
    let mut report = cu::CUgraphExecUpdateResultInfo::default();
    ok!(cuGraphExecUpdate(executable, graph, &raw mut report));
    assert_eq!(run(), [2; 4]);
    ok!(cuGraphAddDependencies(graph, &raw const rows, &raw const all, null(), 1));
    refused!(CUDA_ERROR_INVALID_VALUE, cuGraphInstantiateWithParams(out, graph, &mut Default::default()));
    ok!(cuGraphDestroyNode(rows));
    refused!(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate(executable, graph, &raw mut report));
    assert_eq!(report.result, cu::CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
    ok!(cuGraphDestroy(graph));
}

#[test]
fn a_user_object_lasts_until_the_last_launch_has_finished() {
    unsafe extern "C" fn tell(sender: *mut c_void) {
        // SAFETY: it is the box that was made for this one call.
        let _ = unsafe { Box::from_raw(sender.cast::<Sender<()>>()) }.send(());
    }
    let session = Session::start();
    let (sender, receiver) = channel::<()>();
    let (graph, destructor): (_, cu::CUhostFn) = (ok!(cuGraphCreate(out, 0)), Some(tell));
    add(graph, &[], &mut fill(ok!(cuMemAlloc(out, 4)), 0, 1, 1));
    let object = ok!(cuUserObjectCreate(out, Box::into_raw(Box::new(sender)).cast(), destructor, 1, 1));
    ok!(cuGraphRetainUserObject(graph, object, 1, 1));
    let executable = instantiate(graph);
    let hold = session.hold();
    ok!(cuGraphLaunch(executable, session.stream));
    ok!(cuGraphExecDestroy(executable));
    ok!(cuGraphDestroy(graph));
    assert_eq!(cupria_cpu::testing::live_handles()["user_objects"], 1);
    drop(hold);
    receiver.recv().unwrap();
}
