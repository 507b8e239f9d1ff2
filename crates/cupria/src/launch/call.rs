//! A launch that is checked and packed now, to run in a graph.

use std::ffi::c_void;

use cupria_sys::driver::{self, CUDA_KERNEL_NODE_PARAMS_v3, CUfunction, CUgraphNode, CUlaunchAttributeValue};

use super::config::Attributes;
use super::packer::Packed;
use super::store::Store;
use super::submit::make_ready;
use super::{Arguments, LaunchConfig, Packer, diagnose};
use crate::context::ContextLifetime;
use crate::track::Operand;
use crate::{Error, Kernel, Parameter, Result, Stream};

/// A kernel with its configuration and arguments, all of which it keeps alive.
#[derive(Clone)]
pub struct KernelCall {
    packed: Packed,
    function: CUfunction,
    /// The default stream of the context that it runs in.
    stream: Stream,
}

/// # Safety
/// `pointers` must lead to a value for each parameter, for as long as the result is in use.
unsafe fn values(parameters: &[Parameter], pointers: *mut *mut c_void) -> impl Iterator<Item = &[u8]> {
    parameters.iter().enumerate().map(move |(index, parameter)| {
        // SAFETY: that is the caller's contract.
        unsafe { std::slice::from_raw_parts(pointers.add(index).read().cast(), parameter.size) }
    })
}

impl KernelCall {
    /// Checks the arguments as [`Stream::launch`] does. The kernel will run in the current context.
    pub fn new(kernel: &Kernel, config: LaunchConfig, arguments: impl Arguments) -> Result<Self> {
        let stream = Stream::of_current_or_first_context()?;
        let mut packer = Packer::new(&stream, kernel);
        arguments.pack(&mut packer)?;
        Self::assemble(packer.pack(config, &stream, true)?, stream.clone())
    }

    /// Takes the arguments in `packer`. The kernel will run in the current context.
    #[doc(hidden)]
    pub fn from_packed(config: LaunchConfig, packer: &mut Packer<'_>) -> Result<Self> {
        let stream = Stream::of_current_or_first_context()?;
        Self::assemble(packer.pack(config, &stream, true)?, stream)
    }

    #[inline(always)]
    fn assemble(packed: Packed, stream: Stream) -> Result<Self> {
        if packed.config.programmatic_stream_serialization {
            return Err(Error::invalid(
                "programmatic_stream_serialization has a meaning only in a stream or a capture",
            ));
        }
        Ok(Self { function: make_ready(stream.state()?, &packed.kernel, &packed.config)?, packed, stream })
    }

    /// The call of a node that was captured or cloned, whose arguments its graph keeps alive.
    ///
    /// # Safety
    /// `pointers` must lead to a value for each of the kernel's parameters.
    pub(crate) unsafe fn from_driver(
        kernel: &Kernel,
        config: LaunchConfig,
        pointers: *mut *mut c_void,
    ) -> Result<Self> {
        let parameters =
            kernel.parameters().filter(|parameters| parameters.is_empty() || !pointers.is_null());
        let mut packer = Packer::new(Stream::default_stream(), kernel);
        let parameters = parameters.ok_or_else(|| Error::state("the node's arguments cannot be read"))?;
        // SAFETY: the contract gives a pointer to a value for each parameter.
        unsafe { values(parameters, pointers) }.for_each(|value| packer.push_bytes(value));
        Self::from_packed(config, &mut packer)
    }

    /// The same call with the shape and the arguments that the driver has, which other code may have changed.
    ///
    /// # Safety
    /// As for `from_driver`.
    pub(crate) unsafe fn refreshed(mut self, config: LaunchConfig, pointers: *mut *mut c_void) -> Self {
        let Packed { kernel, config: own, arguments, .. } = &mut self.packed;
        *own = own.with_shape_of(config);
        if let Some(parameters) = kernel.parameters().filter(|_| !pointers.is_null()) {
            let mut store = Store::new(kernel.compact_signature());
            // SAFETY: the contract gives a pointer to a value for each parameter.
            unsafe { values(parameters, pointers) }.for_each(|value| store.push(kernel, value));
            *arguments = store.of(kernel).to_store();
        }
        self
    }

    /// The same call with another configuration.
    pub fn with_config(self, config: LaunchConfig) -> Result<Self> {
        self.lifetime().check("the kernel's call")?;
        Self::assemble(Packed { config, ..self.packed }, self.stream)
    }

    /// The kernel.
    pub fn kernel(&self) -> &Kernel {
        &self.packed.kernel
    }

    /// The configuration.
    pub fn config(&self) -> LaunchConfig {
        self.packed.config
    }

    pub(crate) fn function(&self) -> CUfunction {
        self.function
    }

    pub(crate) fn operands(&self) -> &[Operand] {
        &self.packed.operands
    }

    pub(crate) fn lifetime(&self) -> ContextLifetime {
        self.stream.lifetime()
    }

    /// Gives the driver's form to `give`, which passes it to the driver.
    pub(crate) fn with_raw<T>(
        &self,
        give: impl FnOnce(CUDA_KERNEL_NODE_PARAMS_v3) -> Result<T>,
    ) -> Result<T> {
        let Packed { kernel, config, host_arrays, arguments, .. } = &self.packed;
        let grid = config.blocks()?.0;
        let block = config.block.0;
        let mut pointers = arguments.of(kernel).pointers();
        let parameters = CUDA_KERNEL_NODE_PARAMS_v3 {
            func: self.function,
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: config.shared_memory,
            kernelParams: pointers.as_mut_ptr(),
            ..Default::default()
        };
        self.lifetime().check("the kernel's call")?;
        let given = self.stream.enter(|_| {
            if !host_arrays.is_empty() {
                // SAFETY: the graph keeps the operands, which hold the arrays.
                unsafe { crate::cpu_device::lend_to_next_launch(host_arrays) };
            }
            give(parameters)
        });
        given.map_err(|error| diagnose::explain(error, &self.stream, kernel, config))
    }

    /// What of the configuration is not among a node's parameters.
    pub(crate) fn attributes(config: LaunchConfig) -> LaunchConfig {
        LaunchConfig { grid: 1.into(), block: 1.into(), shared_memory: 0, ..config }
    }

    /// Gives a node that part of `config`, or takes it away again.
    ///
    /// # Safety
    /// The node must be alive, and its hierarchy locked.
    pub(crate) unsafe fn set_attributes(
        node: CUgraphNode,
        config: LaunchConfig,
        is_wanted: bool,
    ) -> Result<()> {
        let mut attributes = Attributes::new();
        config.as_raw(Default::default(), &mut attributes)?;
        attributes.iter().try_for_each(|attribute| {
            // SAFETY: the contract gives a live node, and the value is of the attribute's type.
            unsafe {
                let value = if is_wanted { attribute.value } else { CUlaunchAttributeValue::default() };
                Ok(driver::cuGraphKernelNodeSetAttribute(node, attribute.id, &value)?)
            }
        })
    }
}
