//! Loaded code: libraries and their kernels for all contexts, modules and their functions for one.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::sync::{Arc, OnceLock, Weak};

use cupria_ptx::cubin::Resources;
use cupria_sys::driver::CUfunction_attribute as Attribute;
use parking_lot::Mutex;

use super::image::Code;
use crate::driver::call::{Failure, Result, ensure, fail};
use crate::driver::device::attributes::{self, PORTABLE_CLUSTER_BLOCKS, SHARED_PER_BLOCK, THREADS_PER_BLOCK};
use crate::driver::device::context::Context;
use crate::driver::handles::{self, Handle, Key, Object};
use crate::driver::memory::address_space;
use crate::driver::memory::allocation::Kind;
use crate::interpreter::{Instance, KernelInfo, MAX_CLUSTER_BLOCKS, Program, Variable};

pub struct Library {
    program: Arc<Program>,
    resources: Vec<Resources>,
    tunings: Vec<Tuning>,
    kernel_indices: HashMap<String, usize>,
    /// The variables of the first module that still lives. Later modules share those that are managed.
    first_variables: Mutex<Weak<Variables>>,
}

/// A library with nothing that this device runs. As on a GPU it loads, and then refuses every use.
pub struct ForeignLibrary(pub Failure);

const DYNAMIC_SHARED: Attribute = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
const CLUSTER_EXTENTS: [Attribute; 3] = [
    Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
];

/// What can be set for one kernel.
#[derive(Default)]
struct Tuning {
    /// By attribute and device.
    chosen: Mutex<BTreeMap<(u32, usize), i32>>,
    c_name: OnceLock<CString>,
}

#[derive(Clone)]
pub struct Kernel {
    library: Arc<Library>,
    pub library_handle: usize,
    pub index: usize,
}

pub struct Module {
    pub library: Arc<Library>,
    pub context: Arc<Context>,
    pub instance: Instance,
    variables: Arc<Variables>,
}

/// The addresses of a module's variables, which go when the module and its last launch have.
struct Variables {
    addresses: Vec<u64>,
    /// The owner of the managed ones, if that is another module.
    shared: Option<Arc<Variables>>,
}

#[derive(Clone)]
pub struct Function {
    pub kernel: Kernel,
    pub module: Arc<Module>,
    pub module_handle: usize,
}

impl Object for Library {
    const NAME: &'static str = "library";
    const COUNTED_AS: Option<&'static str> = Some("libraries");
}

impl Object for ForeignLibrary {
    const NAME: &'static str = Library::NAME;
    const COUNTED_AS: Option<&'static str> = Library::COUNTED_AS;
}

impl Object for Kernel {
    const NAME: &'static str = "kernel";
}

impl Object for Module {
    const NAME: &'static str = "module";
    const COUNTED_AS: Option<&'static str> = Some("modules");
}

impl Object for Function {
    const NAME: &'static str = "function";
}

impl Library {
    pub fn new(Code { program, resources }: Code) -> Arc<Self> {
        // With no machine code to go by, no more registers are claimed than would limit anything.
        let guess = |kernel: &KernelInfo| Resources {
            registers: kernel.registers.clamp(1, 32) as u32,
            local: kernel.local as u32,
        };
        let resources_of =
            |kernel: &KernelInfo| resources.get(&kernel.name).copied().unwrap_or_else(|| guess(kernel));
        let names = program.kernels().iter().map(|kernel| kernel.name.clone());
        Arc::new(Self {
            resources: program.kernels().iter().map(resources_of).collect(),
            kernel_indices: names.zip(0..).collect(),
            tunings: program.kernels().iter().map(|_| Tuning::default()).collect(),
            program: Arc::new(program),
            first_variables: Mutex::default(),
        })
    }

    pub fn get(handle: Handle) -> Result<Arc<Self>> {
        handles::get(handle).map_err(|unknown| {
            handles::get::<ForeignLibrary>(handle).map_or(unknown, |library| library.0.clone())
        })
    }

    pub fn kernel_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.program.kernels().iter().map(|kernel| kernel.name.as_str())
    }

    pub fn has_managed(&self, name: &str) -> bool {
        self.program.variables().iter().any(|variable| variable.is_managed && variable.name == name)
    }

    fn index_of(&self, name: &str) -> Result<usize> {
        let index = self.kernel_indices.get(name).copied();
        index.ok_or_else(|| fail!(CUDA_ERROR_NOT_FOUND, "named symbol not found"))
    }

    pub fn kernel(handle: Handle, name: &str) -> Result<Handle> {
        let library = Self::get(handle)?;
        let library_handle = handle.addr();
        let index = library.index_of(name)?;
        handles::member([library_handle, 0], Key::Kernel(index), || {
            Ok(Kernel { library, library_handle, index })
        })
    }

    /// The library's module in `context`.
    pub fn module(handle: Handle, context: Arc<Context>) -> Result<Handle> {
        let library = Self::get(handle)?;
        let context = context.into_primary_or_self();
        handles::member([handle.addr(), context.handle], Key::Context(context.id), || {
            Module::new(library, context)
        })
    }
}

impl Drop for Variables {
    fn drop(&mut self) {
        let shared = self.shared.as_ref().map_or(&[][..], |shared| &shared.addresses);
        let own =
            self.addresses.iter().enumerate().filter(|&(index, address)| shared.get(index) != Some(address));
        own.for_each(|(_, &address)| address_space::free(address));
    }
}

impl Module {
    pub fn new(library: Arc<Library>, context: Arc<Context>) -> Result<Self> {
        let context = context.into_primary_or_self();
        let declared = library.program.variables();
        let has_managed = declared.iter().any(|variable| variable.is_managed);
        let mut first = library.first_variables.lock();
        // A reset frees the variables of a context, whoever shares them.
        let is_live =
            |first: &Arc<Variables>| first.addresses.iter().all(|&at| address_space::find(at).is_some());
        let mut variables = Variables { addresses: Vec::new(), shared: first.upgrade().filter(is_live) };
        for (index, variable) in declared.iter().enumerate() {
            let kind = Kind::Variable { is_managed: variable.is_managed };
            let address = match variables.shared.as_ref().filter(|_| variable.is_managed) {
                Some(shared) => shared.addresses[index],
                None => address_space::allocate(variable.size.max(1), kind, &context)?,
            };
            variables.addresses.push(address);
        }
        let is_shared = |variable: &Variable| variable.is_managed && variables.shared.is_some();
        // SAFETY: each address is that of an allocation of its variable's size, which is zeroed unless it is shared.
        let instance =
            unsafe { Instance::new(library.program.clone(), variables.addresses.clone(), is_shared) }
                .with_heap(context.heap.clone());
        let variables = Arc::new(variables);
        if has_managed && variables.shared.is_none() {
            *first = Arc::downgrade(&variables);
        }
        drop(first);
        Ok(Self { library, context, instance, variables })
    }

    /// A variable's address and size.
    pub fn variable(&self, name: &str) -> Result<(u64, usize)> {
        let found = self
            .library
            .program
            .variables()
            .iter()
            .zip(&self.variables.addresses)
            .find(|(variable, _)| variable.name == name);
        found
            .map(|(variable, &address)| (address, variable.size))
            .ok_or_else(|| fail!(CUDA_ERROR_NOT_FOUND, "no variable is named {name}"))
    }

    pub fn function(handle: Handle, name: &str) -> Result<Handle> {
        let module = handles::get::<Self>(handle)?;
        let index = module.library.index_of(name)?;
        let kernel = Kernel { library: module.library.clone(), library_handle: 0, index };
        handles::member([handle.addr(), 0], Key::Kernel(index), || {
            Ok(Function { kernel, module, module_handle: handle.addr() })
        })
    }
}

impl Function {
    pub fn device(&self) -> usize {
        self.module.context.device
    }

    /// How many blocks of this shape one multiprocessor holds.
    pub fn resident_blocks(&self, threads: u32, dynamic_shared: usize) -> u32 {
        let is_allowed = threads <= self.kernel.max_threads()
            && dynamic_shared <= self.kernel.max_dynamic_shared(self.device());
        if is_allowed {
            attributes::resident_blocks(
                threads,
                self.kernel.resources().registers,
                self.kernel.info().static_shared + dynamic_shared,
            )
        } else {
            0
        }
    }

    /// Calls that take a function take a kernel too, and mean its function in `context`.
    pub fn find(handle: Handle, context: Arc<Context>) -> Result<Arc<Self>> {
        match handles::get::<Kernel>(handle) {
            Ok(kernel) => handles::get(kernel.function(context)?),
            Err(_) => handles::get(handle),
        }
    }
}

impl Kernel {
    pub fn info(&self) -> &KernelInfo {
        &self.library.program.kernels()[self.index]
    }

    fn tuning(&self) -> &Tuning {
        &self.library.tunings[self.index]
    }

    pub fn c_name(&self) -> &CString {
        self.tuning().c_name.get_or_init(|| CString::new(self.info().name.as_str()).unwrap_or_default())
    }

    pub fn function(&self, context: Arc<Context>) -> Result<Handle> {
        Module::function(Library::module(self.library_handle as Handle, context)?, &self.info().name)
    }

    pub fn parameter(&self, index: usize) -> Result<(usize, usize)> {
        self.info()
            .params
            .get(index)
            .copied()
            .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the kernel has no parameter {index}"))
    }

    pub fn resources(&self) -> Resources {
        self.library.resources[self.index]
    }

    pub fn max_threads(&self) -> u32 {
        self.declared_max_threads().min(attributes::threads_with(self.resources().registers))
    }

    /// The limit that holds whatever registers it takes.
    pub fn declared_max_threads(&self) -> u32 {
        let required = self.info().required_block.map(|block| block.into_iter().fold(1, u32::saturating_mul));
        required.or(self.info().max_threads).unwrap_or(THREADS_PER_BLOCK).min(THREADS_PER_BLOCK)
    }

    fn chosen(&self, attribute: Attribute, device: usize) -> Option<i32> {
        self.tuning().chosen.lock().get(&(attribute.0, device)).copied()
    }

    pub fn max_dynamic_shared(&self, device: usize) -> usize {
        let default = SHARED_PER_BLOCK.saturating_sub(self.info().static_shared);
        self.chosen(DYNAMIC_SHARED, device).map_or(default, |bytes| bytes as usize)
    }

    /// The cluster that the code or the kernel's attributes demand.
    pub fn required_cluster(&self, device: usize) -> Option<[u32; 3]> {
        let chosen = CLUSTER_EXTENTS.map(|extent| self.chosen(extent, device).unwrap_or(0) as u32);
        self.info().required_cluster.or((chosen != [0; 3]).then_some(chosen))
    }

    pub fn max_cluster_blocks(&self, device: usize) -> u32 {
        let is_portable =
            self.chosen(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, device) != Some(1);
        if is_portable { PORTABLE_CLUSTER_BLOCKS } else { MAX_CLUSTER_BLOCKS }
    }

    pub fn attribute(&self, attribute: Attribute, device: usize) -> Result<i32> {
        if let Some(value) = self.chosen(attribute, device) {
            return Ok(value);
        }
        let info = self.info();
        let value = match attribute {
            Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => self.max_threads() as usize,
            Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => info.static_shared,
            Attribute::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => info.constant,
            Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => self.resources().local as usize,
            Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS => self.resources().registers as usize,
            Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET => info.needs_clusters.into(),
            _ if CLUSTER_EXTENTS.contains(&attribute) => info
                .required_cluster
                .map_or(0, |cluster| cluster[(attribute.0 - CLUSTER_EXTENTS[0].0) as usize] as usize),
            Attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION | Attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION => {
                info.target as usize
            }
            DYNAMIC_SHARED => self.max_dynamic_shared(device),
            Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => return Ok(-1),
            _ if attribute.0 < Attribute::CU_FUNC_ATTRIBUTE_MAX.0 => 0,
            _ => {
                return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} is not an attribute of a kernel"));
            }
        };
        Ok(value.try_into().unwrap_or(i32::MAX))
    }

    pub fn set_attribute(&self, attribute: Attribute, value: i32, device: usize) -> Result {
        let room = attributes::shared_per_block_opt_in().saturating_sub(self.info().static_shared) as i32;
        let allowed = match attribute {
            DYNAMIC_SHARED => 0..=room,
            Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => -1..=100,
            Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => 0..=1,
            Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => 0..=2,
            _ if CLUSTER_EXTENTS.contains(&attribute) => {
                ensure!(
                    self.info().required_cluster.is_none(),
                    CUDA_ERROR_INVALID_VALUE,
                    "the kernel's code fixes its cluster"
                );
                0..=i32::MAX
            }
            _ => {
                return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} cannot be set on the CPU device"));
            }
        };
        ensure!(
            allowed.contains(&value),
            CUDA_ERROR_INVALID_VALUE,
            "{attribute:?} must be within {allowed:?}, not {value}"
        );
        self.tuning().chosen.lock().insert((attribute.0, device), value);
        Ok(())
    }
}
