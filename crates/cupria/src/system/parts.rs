//! A device's InfoROM, MIG instances and pending repairs.

use cupria_sys::nvml::{self, nvmlReturn_t};

use super::Device;
use super::call::{is, refusal};
use super::choices::{InforomObject, Raw};
use crate::Result;

/// The flash memory in which a board keeps its records.
#[derive(Clone, Copy, Debug)]
pub struct Inforom(Device);

/// How a GPU is split into instances.
#[derive(Clone, Copy, Debug)]
pub struct Mig(Device);

/// The repairs that wait for a reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RepairStatus {
    /// Of a memory channel.
    pub channel_repair_pending: bool,
    /// Of a texture processing cluster.
    pub tpc_repair_pending: bool,
}

impl Inforom {
    /// The version of one part.
    pub fn version(&self, object: InforomObject) -> Result<String> {
        text!(nvmlDeviceGetInforomVersion(self.0.0, object.raw()))
    }

    queries! { self:
        /// The version of the whole.
        image_version -> String = text!(nvmlDeviceGetInforomImageVersion(self.0.0));
        /// A checksum that is equal for boards that are configured alike.
        configuration_checksum -> u32 = get!(nvmlDeviceGetInforomConfigurationChecksum(self.0.0));
        /// Reads the flash, and fails if it is corrupt.
        validate -> () = call!(nvmlDeviceValidateInforom(self.0.0));
        /// When the black box was last written, and how many microseconds that took.
        bbx_flush_time -> (u64, std::ffi::c_ulong) = pair!(nvmlDeviceGetLastBBXFlushTime(self.0.0));
        /// The board's part number.
        board_part_number -> String = text!(nvmlDeviceGetBoardPartNumber(self.0.0));
    }
}

impl Mig {
    /// The MIG device in one of the GPU's slots.
    pub fn device_by_index(&self, index: u32) -> Result<Device> {
        get!(nvmlDeviceGetMigDeviceHandleByIndex(self.0.0, index)).map(Device)
    }

    /// Switches MIG, and fails if the change could not take effect yet. This needs root.
    pub fn set_mode(&self, enabled: bool) -> Result<()> {
        self.request_mode(enabled)?
    }

    /// Like [`set_mode`](Self::set_mode). The inner result fails if the request was taken but stays pending.
    pub fn request_mode(&self, enabled: bool) -> Result<Result<()>> {
        Ok(match get!(nvmlDeviceSetMigMode(self.0.0, enabled.into()))? {
            nvmlReturn_t::NVML_SUCCESS => Ok(()),
            status => Err(refusal(status, "from activating the MIG mode, which stays pending")),
        })
    }

    fn modes(&self) -> Result<(u32, u32)> {
        pair!(nvmlDeviceGetMigMode(self.0.0))
    }

    queries! { self:
        /// Whether the device is an instance, not a whole GPU.
        is_mig_device -> bool = get!(nvmlDeviceIsMigDeviceHandle(self.0.0)).map(|flag: u32| flag != 0);
        /// Whether MIG is on.
        mode -> bool = self.modes().map(|modes| modes.0 == nvml::NVML_DEVICE_MIG_ENABLE);
        /// Whether MIG will be on after the next reset.
        pending_mode -> bool = self.modes().map(|modes| modes.1 == nvml::NVML_DEVICE_MIG_ENABLE);
        /// How many MIG devices the GPU has room for.
        device_count -> u32 = get!(nvmlDeviceGetMaxMigDeviceCount(self.0.0));
        /// The GPU that an instance is part of.
        parent -> Device = get!(nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self.0.0)).map(Device);
        /// The MIG devices that exist.
        devices -> Vec<Device> = (0..self.device_count()?)
            .map(|index| self.device_by_index(index))
            .filter(|slot| !slot.as_ref().is_err_and(|error| is(error, nvmlReturn_t::NVML_ERROR_NOT_FOUND)))
            .collect();
    }
}

impl Device {
    queries! { self:
        /// The board's records.
        inforom -> Inforom = Ok(Inforom(*self));
        /// How the GPU is split.
        mig -> Mig = Ok(Mig(*self));
        /// The repairs that wait for a reset.
        repair_status -> RepairStatus =
            get!(nvmlDeviceGetRepairStatus(self.0), versioned!(nvmlRepairStatus_v1_t, 1 {})).map(|raw| RepairStatus {
                channel_repair_pending: raw.bChannelRepairPending != 0,
                tpc_repair_pending: raw.bTpcRepairPending != 0,
            });
    }
}
