//! Resources of a device, and green contexts.

use std::sync::Arc;

use cupria_sys::driver::{
    CU_DEV_SM_RESOURCE_GROUP_PARAMS, CUcontext, CUdevResource, CUdevResourceDesc, CUdevResourceType,
    CUdevice, CUevent, CUgreenCtx, CUstream,
};

use super::context::{release_primary, retain_primary};
use super::stream::{NON_BLOCKING, create_stream};
use crate::driver::call::{self, In, Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::device::share::{GROUP_STEP, LEAST_GROUP, Multiprocessors, Share};
use crate::driver::handles::{self, Handle, Object};
use crate::driver::memory::location::ordinal;

/// A green context has a handle of its own, which calls that take a `CUcontext` refuse.
struct Green(Arc<Context>);

impl Object for Green {
    const NAME: &'static str = "green context";
    const COUNTED_AS: Option<&'static str> = Some("green_contexts");
}

fn find(green: CUgreenCtx) -> Result<Arc<Context>> {
    let found = handles::get::<Green>(green.0);
    Ok(found.map_err(|failure| fail!(CUDA_ERROR_INVALID_CONTEXT, "{}", failure.detail))?.0.clone())
}

fn create(description: CUdevResourceDesc, device: CUdevice, flags: u32) -> Result<CUgreenCtx> {
    ensure!(flags <= 1, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not a green context's flags");
    let share = handles::get::<Share>(description.0)
        .map_err(|failure| fail!(CUDA_ERROR_INVALID_VALUE, "{}", failure.detail))?;
    ensure!(share.device == ordinal(device)?, CUDA_ERROR_INVALID_VALUE, "the resources are another device's");
    let primary = retain_primary(device)?;
    let handle = handles::fresh();
    let parent = primary.handle;
    let context = Context::create_green(handle, primary, *share);
    Ok(CUgreenCtx(handles::insert_at(handle, Arc::new(Green(context)), parent)))
}

/// The size of one group of an explicit split, when `left` multiprocessors are in no group yet.
fn group_size(wish: &CU_DEV_SM_RESOURCE_GROUP_PARAMS, left: u32) -> Result<u32> {
    ensure!(wish.flags <= 1, CUDA_ERROR_NOT_SUPPORTED, "the CPU device has no locality domains");
    ensure!(
        wish.smCount.is_multiple_of(GROUP_STEP) && matches!(wish.coscheduledSmCount, 0 | GROUP_STEP),
        CUDA_ERROR_INVALID_VALUE,
        "multiprocessors are split and co-scheduled in steps of {GROUP_STEP}"
    );
    ensure!(
        wish.smCount <= left,
        CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION,
        "only {left} multiprocessors are left"
    );
    Ok(if wish.smCount == 0 { left } else { wish.smCount })
}

/// # Safety
/// `results` must be null, or have room for all the groups.
unsafe fn deliver(groups: &[Multiprocessors], results: *mut CUdevResource) {
    for (index, group) in groups.iter().enumerate().filter(|_| !results.is_null()) {
        // SAFETY: the contract gives room for every group.
        unsafe { results.add(index).write_unaligned(group.to_raw()) };
    }
}

entry_points! {
    Work fn cuDeviceGetDevResource(device: CUdevice, resource: Out<CUdevResource>, kind: CUdevResourceType) {
        resource.set(Share::whole(ordinal(device)?).resource(kind)?)
    }

    Work fn cuCtxGetDevResource(context: CUcontext, resource: Out<CUdevResource>, kind: CUdevResourceType) {
        resource.set(Context::find(context.0)?.share.resource(kind)?)
    }

    Work fn cuGreenCtxGetDevResource(green: CUgreenCtx, resource: Out<CUdevResource>, kind: CUdevResourceType) {
        resource.set(find(green)?.share.resource(kind)?)
    }

    Work fn cuStreamGetDevResource(stream: CUstream, resource: Out<CUdevResource>, kind: CUdevResourceType) {
        ensure!(kind == CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE, "a stream has only multiprocessors");
        resource.set(Stream::find(stream)?.context.share.resource(kind)?)
    }

    Work fn cuDevSmResourceSplitByCount(
        results: *mut CUdevResource, count: *mut u32, input: In<CUdevResource>, remainder: Out<CUdevResource>, flags: u32, least: u32,
    ) {
        const IGNORE_COSCHEDULING: u32 = 1;
        let whole = Multiprocessors::read(input.get()?)?;
        // SAFETY: it is null or valid.
        let room = unsafe { call::read(count) }?;
        ensure!(flags <= IGNORE_COSCHEDULING, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not flags of a split on this device");
        ensure!(least <= whole.count(), CUDA_ERROR_INVALID_VALUE, "there are only {} multiprocessors", whole.count());
        ensure!(
            !whole.is_from_a_split(),
            CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION,
            "a result of a split is split again only through a green context"
        );
        let size = least.max(if flags == 0 { LEAST_GROUP } else { GROUP_STEP }).next_multiple_of(GROUP_STEP);
        let made = (whole.count() / size).min(if results.is_null() { u32::MAX } else { room });
        let mut rest = whole.to_split();
        let groups: Vec<_> = (0..made).map(|_| rest.take(size)).collect();
        // SAFETY: the caller gives that much room, and `count` was just read.
        unsafe {
            deliver(&groups, results);
            count.write(made);
        }
        remainder.set_if_wanted(rest.to_raw());
        Ok(())
    }

    Work fn cuDevSmResourceSplit(
        results: *mut CUdevResource, count: u32, input: In<CUdevResource>, remainder: Out<CUdevResource>, flags: u32,
        wishes: *mut CU_DEV_SM_RESOURCE_GROUP_PARAMS,
    ) {
        ensure!(flags == 0 && count > 0, CUDA_ERROR_INVALID_VALUE, "a split takes a group or more, and no flags");
        let mut rest = Multiprocessors::read(input.get()?)?.to_split();
        // SAFETY: the caller gives the array.
        let sized = unsafe { call::array(wishes, count as usize) }?.iter().map(|wish| group_size(wish, rest.count()).map(|size| rest.take(size)));
        let groups = sized.collect::<Result<Vec<_>>>()?;
        ensure!(
            results.is_null() || groups.iter().all(|group| group.count() > 0),
            CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION,
            "no multiprocessor is left for a group"
        );
        // SAFETY: each array has an element for each group.
        unsafe {
            deliver(&groups, results);
            groups.iter().enumerate().for_each(|(index, group)| (*wishes.add(index)).smCount = group.count());
        }
        remainder.set_if_wanted(rest.to_raw());
        Ok(())
    }

    // A description lasts as long as the process, as NVIDIA's does.
    Work fn cuDevResourceGenerateDesc(description: Out<CUdevResourceDesc>, resources: *mut CUdevResource, count: u32) {
        // SAFETY: the caller gives the array.
        let share = Share::of(unsafe { call::array(resources, count as usize) }?)?;
        description.make(|| Ok(CUdevResourceDesc(handles::insert(Arc::new(share), 0))))
    }

    Work fn cuGreenCtxCreate(green: Out<CUgreenCtx>, description: CUdevResourceDesc, device: CUdevice, flags: u32) {
        green.make(|| create(description, device, flags))
    }

    Undo fn cuGreenCtxDestroy(green: CUgreenCtx) {
        let context = find(green)?;
        context.detach_streams();
        handles::remove_with_members::<Green>(green.0)?;
        release_primary(context.device as CUdevice)
    }

    Work fn cuCtxFromGreenCtx(context: Out<CUcontext>, green: CUgreenCtx) {
        context.set(CUcontext(find(green)?.handle as Handle))
    }

    Work fn cuGreenCtxGetId(green: CUgreenCtx, id: Out<u64>) {
        id.set(find(if green.is_null() { Context::current()?.green_handle() } else { green })?.id)
    }

    Work fn cuGreenCtxStreamCreate(stream: Out<CUstream>, green: CUgreenCtx, flags: u32, priority: i32) {
        ensure!(flags == NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "the stream must be non-blocking");
        stream.make(|| create_stream(find(green)?, flags, priority, true))
    }

    Work fn cuStreamGetGreenCtx(stream: CUstream, green: Out<CUgreenCtx>) {
        green.set(Stream::find(stream)?.context.green_handle())
    }

    Work fn cuGreenCtxRecordEvent(green: CUgreenCtx, event: CUevent) {
        find(green)?.record(&*handles::get(event.0)?)
    }

    Work fn cuGreenCtxWaitEvent(green: CUgreenCtx, event: CUevent) {
        find(green)?.wait_for(&*handles::get(event.0)?)
    }
}
