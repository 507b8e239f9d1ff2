//! Finding a GPU, and what it is.

use std::ffi::CString;

use cupria_sys::nvml::{self, nvmlDevice_t, nvmlEnableState_t};

use super::call::initialise;
use super::choices::{AddressingMode, Raw};
use crate::{Error, Result};

/// A GPU, or a MIG instance of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device(pub(super) nvmlDevice_t);

/// The engines and memory of a MIG device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Attributes {
    pub multiprocessor_count: u32,
    pub shared_copy_engine_count: u32,
    pub shared_decoder_count: u32,
    pub shared_encoder_count: u32,
    pub shared_jpeg_count: u32,
    pub shared_ofa_count: u32,
    pub gpu_instance_slice_count: u32,
    pub compute_instance_slice_count: u32,
    pub memory_size_mb: u64,
}

/// By the value of `nvmlBrandType_t`.
const BRANDS: &[&str] = &[
    "Unknown",
    "Quadro",
    "Tesla",
    "NVS",
    "GRID",
    "GeForce",
    "Titan",
    "NVIDIA vApps",
    "NVIDIA VPC",
    "NVIDIA VCS",
    "NVIDIA VWS",
    "NVIDIA vGaming",
    "Quadro RTX",
    "NVIDIA RTX",
    "NVIDIA",
    "GeForce RTX",
    "Titan RTX",
    "NVIDIA DLA",
    "NVIDIA vGameDev",
    "NVIDIA NPU",
];

pub(super) fn is_on(state: nvmlEnableState_t) -> bool {
    state == nvmlEnableState_t::NVML_FEATURE_ENABLED
}

fn terminated(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid(format!("the {what} {text:?} contains a NUL")))
}

impl Device {
    /// The GPU at `index` in NVML's order, which need not be CUDA's.
    pub fn by_index(index: u32) -> Result<Self> {
        initialise()?;
        get!(nvmlDeviceGetHandleByIndex(index)).map(Self)
    }

    /// The GPU or MIG device with this UUID.
    pub fn by_uuid(uuid: &str) -> Result<Self> {
        let uuid = terminated("UUID", uuid)?;
        initialise()?;
        get!(nvmlDeviceGetHandleByUUID(uuid.as_ptr())).map(Self)
    }

    /// The GPU at this PCI address.
    pub fn by_pci_bus_id(bus_id: &str) -> Result<Self> {
        let bus_id = terminated("PCI bus ID", bus_id)?;
        initialise()?;
        get!(nvmlDeviceGetHandleByPciBusId(bus_id.as_ptr())).map(Self)
    }

    /// Every GPU: none if the machine has no driver.
    pub fn all() -> Result<Vec<Self>> {
        (0..super::device_count()?).map(Self::by_index).collect()
    }

    /// The GPU behind a CUDA device.
    pub fn of(device: crate::Device) -> Result<Self> {
        Self::by_uuid(device.uuid()?)
    }

    /// The CUDA device with the same UUID.
    pub fn to_cuda_device(&self) -> Result<crate::Device> {
        let uuid = self.uuid_without_prefix()?;
        for device in crate::Device::all()? {
            if device.uuid()? == uuid {
                return Ok(device);
            }
        }
        Err(Error::state(format!(
            "no CUDA device has the UUID {uuid}: it is hidden from CUDA, or split by MIG"
        )))
    }

    /// Switches persistence mode. This needs root.
    pub fn set_persistence_mode(&self, enabled: bool) -> Result<()> {
        call!(nvmlDeviceSetPersistenceMode(self.0, nvmlEnableState_t(enabled.into())))
    }

    queries! { self:
        /// The position in NVML's order.
        index -> u32 = get!(nvmlDeviceGetIndex(self.0));
        /// The UUID as NVML writes it, usually after `GPU-` or `MIG-`.
        uuid -> String = text!(nvmlDeviceGetUUID(self.0));
        /// The UUID as CUDA writes it.
        uuid_without_prefix -> String = self.uuid().map(|uuid| {
            ["GPU-", "MIG-", "DLA-"].iter().find_map(|prefix| uuid.strip_prefix(prefix)).unwrap_or(&uuid).to_owned()
        });
        /// The product name.
        name -> String = text!(nvmlDeviceGetName(self.0));
        /// The product line, such as "GeForce", or "Unknown".
        brand -> &'static str = get!(nvmlDeviceGetBrand(self.0))
            .map(|brand: nvml::nvmlBrandType_t| *BRANDS.get(brand.0 as usize).unwrap_or(&"Unknown"));
        /// The architecture: one of the `NVML_DEVICE_ARCH_` constants.
        arch -> u32 = get!(nvmlDeviceGetArchitecture(self.0));
        /// The board's serial number.
        serial -> String = text!(nvmlDeviceGetSerial(self.0));
        /// The module's place on its baseboard.
        module_id -> u32 = get!(nvmlDeviceGetModuleId(self.0));
        /// The N of `/dev/nvidiaN`.
        minor_number -> u32 = get!(nvmlDeviceGetMinorNumber(self.0));
        /// The NUMA node, where the GPU is one itself.
        numa_node_id -> u32 = get!(nvmlDeviceGetNumaNodeId(self.0));
        /// The compute capability, as major and minor.
        cuda_compute_capability -> (i32, i32) = pair!(nvmlDeviceGetCudaComputeCapability(self.0));
        /// Whether the chip-to-chip link to the CPU is on.
        is_c2c_enabled -> bool = get!(nvmlDeviceGetC2cModeInfoV(self.0))
            .map(|info: nvml::nvmlC2cModeInfo_v1_t| info.isC2cEnabled != 0);
        /// Whether the driver stays loaded when no program uses it.
        is_persistence_mode_enabled -> bool = get!(nvmlDeviceGetPersistenceMode(self.0)).map(is_on);
        /// Whether a monitor is plugged in.
        is_display_connected -> bool = get!(nvmlDeviceGetDisplayMode(self.0)).map(is_on);
        /// Whether a display is set up, with or without a monitor.
        is_display_active -> bool = get!(nvmlDeviceGetDisplayActive(self.0)).map(is_on);
        /// How the device reaches the memory of `malloc`, if it does.
        addressing_mode -> Option<AddressingMode> =
            get!(nvmlDeviceGetAddressingMode(self.0), versioned!(nvmlDeviceAddressingMode_v1_t, 1 {}))
                .map(|mode| AddressingMode::find(&nvml::nvmlDeviceAddressingModeType_t(mode.value)));
        /// The engines and memory of a MIG device.
        attributes -> Attributes = get!(nvmlDeviceGetAttributes(self.0)).map(|raw: nvml::nvmlDeviceAttributes_t| {
            Attributes {
                multiprocessor_count: raw.multiprocessorCount,
                shared_copy_engine_count: raw.sharedCopyEngineCount,
                shared_decoder_count: raw.sharedDecoderCount,
                shared_encoder_count: raw.sharedEncoderCount,
                shared_jpeg_count: raw.sharedJpegCount,
                shared_ofa_count: raw.sharedOfaCount,
                gpu_instance_slice_count: raw.gpuInstanceSliceCount,
                compute_instance_slice_count: raw.computeInstanceSliceCount,
                memory_size_mb: raw.memorySizeMB,
            }
        });
    }
}
