//! Reading what a node does, from the driver where this crate did not add the node itself.

use cupria_sys::driver::{self, CUgraphNodeType, CUlaunchAttributeID, CUmemorytype, CUresult};

use super::hierarchy::{NodeResources, State};
use super::{Action, Allocation, Fill, KernelCall, Node};
use crate::error::fetch;
use crate::{Buffer, Dim3, Error, ErrorKind, FillValue, Kernel, LaunchConfig, Location, PoolKind, Result};

fn unknown(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the node has {what}, which cannot be described"))
}

impl Node {
    /// What the node does. A copy or a fill that was captured or embedded is an error of kind
    /// [`ErrorKind::Unsupported`], since only [its addresses](Self::action_by_address) are known.
    pub fn action(&self) -> Result<Action> {
        use CUgraphNodeType as Type;
        if matches!(self.node_type(), Type::CU_GRAPH_NODE_TYPE_MEMCPY | Type::CU_GRAPH_NODE_TYPE_MEMSET) {
            let action = self.own_action(&*self.lock()?).cloned();
            return action.ok_or_else(|| unknown("memory that only action_by_address gives"));
        }
        // SAFETY: no other kind of node gives a buffer by its address.
        unsafe { self.action_by_address() }
    }

    /// Like [`action`](Self::action), but memory that a captured or embedded node uses is given by its address
    /// alone, as a buffer with no end that keeps nothing alive.
    ///
    /// # Safety
    /// Work on such a buffer must stay within the node's memory, which must be as [`Buffer::from_raw`] asks.
    pub unsafe fn action_by_address(&self) -> Result<Action> {
        if self.node_type() == CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH {
            return self.branches()?.pop().map(Action::Child).ok_or_else(|| unknown("no graph"));
        }
        let state = self.lock()?;
        // SAFETY: the node is alive and locked, and the contract covers the buffers in the result.
        unsafe {
            match self.own_action(&state).cloned() {
                Some(own) if state.may_be_edited => self.refreshed(own, &state),
                Some(own) => Ok(own),
                None => self.read_action(&state),
            }
        }
    }

    /// What the driver has for a node of this crate's, with the objects of `own` where it still uses those.
    ///
    /// # Safety
    /// As for `read_action`.
    unsafe fn refreshed(&self, own: Action, state: &State) -> Result<Action> {
        let pick = |own: Buffer, read: Buffer| if own.address() == read.address() { own } else { read };
        // SAFETY: the caller's contract is that of these calls, and the driver's arguments live as long as the node.
        unsafe {
            Ok(match own {
                Action::Kernel(call) => match self.read_kernel()? {
                    (raw, config) if raw.func == call.function() => {
                        Action::Kernel(call.refreshed(config, raw.kernelParams))
                    }
                    _ => self.read_action(state)?,
                },
                Action::Fill(_) | Action::Copy { .. } => match (own, self.read_action(state)?) {
                    (Action::Fill(own), Action::Fill(read)) => {
                        Action::Fill(Fill { destination: pick(own.destination, read.destination), ..read })
                    }
                    (
                        Action::Copy { destination: own_to, source: own_from, .. },
                        Action::Copy { destination, source, size },
                    ) => Action::Copy {
                        destination: pick(own_to, destination),
                        source: pick(own_from, source),
                        size,
                    },
                    (_, read) => read,
                },
                // An update replaces any other kind whole.
                own => own,
            })
        }
    }

    /// The configuration of a kernel node, whoever added it.
    pub fn kernel_config(&self) -> Result<LaunchConfig> {
        let state = self.lock()?;
        // SAFETY: the node is alive, and is locked.
        let read = || unsafe { self.read_kernel() }.map(|(_, config)| config);
        match self.own_action(&state) {
            Some(Action::Kernel(call)) if state.may_be_edited => Ok(call.config().with_shape_of(read()?)),
            Some(Action::Kernel(call)) => Ok(call.config()),
            _ => read(),
        }
    }

    /// # Safety
    /// The node must be alive, and its hierarchy locked.
    unsafe fn read_kernel(&self) -> Result<(driver::CUDA_KERNEL_NODE_PARAMS, LaunchConfig)> {
        use CUlaunchAttributeID as Id;
        // SAFETY: the contract gives a live node, and each field that is read is that of its attribute.
        unsafe {
            let raw = fetch(|raw| driver::cuGraphKernelNodeGetParams(self.raw(), raw))?;
            let attribute =
                |id| match fetch(|value| driver::cuGraphKernelNodeGetAttribute(self.raw(), id, value)) {
                    // A driver or a device may not know the attribute.
                    Err(error)
                        if matches!(
                            error.status(),
                            Some(CUresult::CUDA_ERROR_INVALID_VALUE | CUresult::CUDA_ERROR_NOT_SUPPORTED)
                        ) =>
                    {
                        Ok(Default::default())
                    }
                    value => value,
                };
            let (grid, block) =
                ([raw.gridDimX, raw.gridDimY, raw.gridDimZ], [raw.blockDimX, raw.blockDimY, raw.blockDimZ]);
            let mut config = LaunchConfig::new(Dim3(grid), Dim3(block))
                .with_shared_memory(raw.sharedMemBytes)
                .with_cooperative(attribute(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE)?.cooperative != 0);
            let cluster = attribute(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)?.clusterDim;
            let cluster = [cluster.x, cluster.y, cluster.z];
            if !cluster.contains(&0) {
                (config.grid, config.cluster) =
                    (Dim3([0, 1, 2].map(|axis| grid[axis] / cluster[axis])), Some(Dim3(cluster)));
            }
            Ok((raw, config))
        }
    }

    /// # Safety
    /// The node must be alive, and `state` its hierarchy's. Buffers in the result are as for `action_by_address`.
    unsafe fn read_action(&self, state: &State) -> Result<Action> {
        use CUgraphNodeType as Type;
        let node = self.raw();
        let known = |is_it: &dyn Fn(&Action) -> bool| {
            state.search(|kept| {
                if let NodeResources::Action(action) = kept {
                    is_it(action).then(|| action.clone())
                } else {
                    None
                }
            })
        };
        // SAFETY: the contract gives a live node, and covers the buffers in the result. `fetch` passes valid
        // pointers, and the driver's arrays live as long as the node.
        unsafe {
            let endless = |address: u64| {
                Buffer::from_raw(address, (i64::MAX as u64).saturating_sub(address) as usize, None)
            };
            Ok(match self.node_type() {
                Type::CU_GRAPH_NODE_TYPE_EMPTY => Action::Empty,
                Type::CU_GRAPH_NODE_TYPE_KERNEL => {
                    let (raw, config) = self.read_kernel()?;
                    let kernel = state.search(|kept| match kept {
                        NodeResources::Capture(capture) => capture.kernel(raw.func),
                        NodeResources::Action(Action::Kernel(call)) if call.function() == raw.func => {
                            Some(call.kernel().clone())
                        }
                        _ => None,
                    });
                    let kernel = match kernel {
                        None if raw.kern.is_null() => return Err(unknown("another library's kernel")),
                        kernel => kernel.map_or_else(|| Kernel::from_raw(raw.kern, None), Ok)?,
                    };
                    Action::Kernel(KernelCall::from_driver(&kernel, config, raw.kernelParams)?)
                }
                Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                    let raw = fetch(|raw| driver::cuGraphMemsetNodeGetParams(node, raw))?;
                    let value = FillValue::try_from(
                        raw.value.to_le_bytes().get(..raw.elementSize as usize).unwrap_or_default(),
                    )?;
                    Action::Fill(Fill {
                        destination: endless(raw.dst),
                        value,
                        width: raw.width,
                        height: raw.height,
                        pitch: raw.pitch,
                    })
                }
                Type::CU_GRAPH_NODE_TYPE_MEMCPY => {
                    let raw = fetch(|raw| driver::cuGraphMemcpyNodeGetParams(node, raw))?;
                    let side = |kind, host: u64, device, offset: usize| match kind {
                        CUmemorytype::CU_MEMORYTYPE_ARRAY => Err(unknown("a copy with an array")),
                        CUmemorytype::CU_MEMORYTYPE_HOST => Ok(endless(host + offset as u64)),
                        _ => Ok(endless(device + offset as u64)),
                    };
                    if raw.Height > 1 || raw.Depth > 1 || raw.srcY + raw.srcZ + raw.dstY + raw.dstZ > 0 {
                        return Err(unknown("a copy of several rows"));
                    }
                    Action::Copy {
                        destination: side(
                            raw.dstMemoryType,
                            raw.dstHost as u64,
                            raw.dstDevice,
                            raw.dstXInBytes,
                        )?,
                        source: side(raw.srcMemoryType, raw.srcHost as u64, raw.srcDevice, raw.srcXInBytes)?,
                        size: raw.WidthInBytes,
                    }
                }
                Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD => {
                    let raw = fetch(|raw| driver::cuGraphEventRecordNodeGetEvent(node, raw))?;
                    known(&|action| matches!(action, Action::Record(event) if event.raw() == raw))
                        .ok_or_else(|| unknown("another library's event"))?
                }
                Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT => {
                    let raw = fetch(|raw| driver::cuGraphEventWaitNodeGetEvent(node, raw))?;
                    known(&|action| matches!(action, Action::Wait(event) if event.raw() == raw))
                        .ok_or_else(|| unknown("another library's event"))?
                }
                Type::CU_GRAPH_NODE_TYPE_HOST => {
                    let raw = fetch(|raw| driver::cuGraphHostNodeGetParams(node, raw))?.userData;
                    known(&|action| matches!(action, Action::Callback(own) if own.user_data() == raw))
                        .ok_or_else(|| unknown("another library's function"))?
                }
                Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                    let raw = fetch(|raw| driver::cuGraphMemAllocNodeGetParams(node, raw))?;
                    let device = |place: driver::CUmemLocation| {
                        Location::from_raw(place.type_, place.anon.id).ok()??.device()
                    };
                    let home = device(raw.poolProps.location);
                    let peers = (0..raw.accessDescCount)
                        .filter_map(|index| device(raw.accessDescs.add(index).read().location));
                    let kind = home.map_or(PoolKind::Pinned(None), PoolKind::Device);
                    let peers = peers.filter(|&peer| Some(peer) != home).collect();
                    Action::Allocate(Allocation { kind, size: raw.bytesize, peers, address: raw.dptr })
                }
                Type::CU_GRAPH_NODE_TYPE_MEM_FREE => {
                    Action::Free(fetch(|address| driver::cuGraphMemFreeNodeGetParams(node, address))?)
                }
                other => return Err(unknown(&format!("the type {other:?}"))),
            })
        }
    }
}
