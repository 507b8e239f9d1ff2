//! The enums of this module, each member with its name in text and its value in C.

use cupria_sys::nvml::*;

use crate::{Error, Result};

/// An enum whose members have names.
pub trait Choice: Copy + 'static {
    /// The enum's own name.
    const NAME: &str;
    /// Every member.
    const ALL: &[Self];

    /// The member's name, such as `"power_supply"`.
    fn name(self) -> &'static str;

    /// The member with this name.
    fn named(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|member| member.name() == name).ok_or_else(|| {
            let valid: Vec<_> = Self::ALL.iter().map(|member| member.name()).collect();
            Error::invalid(format!("invalid {}: {name:?}; it takes {}", Self::NAME, valid.join(", ")))
        })
    }
}

pub(super) trait Raw: Choice {
    type C: PartialEq + std::fmt::Debug;

    fn raw(self) -> Self::C;

    fn find(raw: &Self::C) -> Option<Self> {
        Self::ALL.iter().copied().find(|member| member.raw() == *raw)
    }

    fn known(raw: Self::C) -> Result<Self> {
        Self::find(&raw)
            .ok_or_else(|| Error::invalid(format!("NVML reports an unknown {}: {raw:?}", Self::NAME)))
    }
}

/// The members whose bits are set. Bits that only a newer driver knows are passed over.
pub(super) fn members_in<T: Raw<C = u64>>(mask: u64) -> Vec<T> {
    T::ALL.iter().copied().filter(|member| member.raw() & mask != 0).collect()
}

macro_rules! choices {
    ($($(#[$doc:meta])* $enum:ident: $c:ty { $($member:ident $name:literal = $raw:expr,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $enum { $(#[doc = concat!("`", $name, "`")] $member,)* }

        impl Choice for $enum {
            const NAME: &str = stringify!($enum);
            const ALL: &[Self] = &[$(Self::$member),*];

            fn name(self) -> &'static str {
                match self { $(Self::$member => $name,)* }
            }
        }

        impl Raw for $enum {
            type C = $c;

            fn raw(self) -> $c {
                match self { $(Self::$member => $raw,)* }
            }
        }
    )*};
}

choices! {
    /// How a device reaches the memory of `malloc`.
    AddressingMode: nvmlDeviceAddressingModeType_t {
        Hmm "hmm" = nvmlDeviceAddressingModeType_t::NVML_DEVICE_ADDRESSING_MODE_HMM,
        Ats "ats" = nvmlDeviceAddressingModeType_t::NVML_DEVICE_ADDRESSING_MODE_ATS,
    }
    /// The unit that an affinity is given for.
    AffinityScope: u32 {
        Node "node" = NVML_AFFINITY_SCOPE_NODE,
        Socket "socket" = NVML_AFFINITY_SCOPE_SOCKET,
    }
    /// Which of a clock's speeds is meant.
    ClockId: nvmlClockId_t {
        Current "current" = nvmlClockId_t::NVML_CLOCK_ID_CURRENT,
        CustomerBoostMax "customer_boost_max" = nvmlClockId_t::NVML_CLOCK_ID_CUSTOMER_BOOST_MAX,
    }
    /// A clock domain.
    ClockType: nvmlClockType_t {
        Graphics "graphics" = nvmlClockType_t::NVML_CLOCK_GRAPHICS,
        Sm "sm" = nvmlClockType_t::NVML_CLOCK_SM,
        Memory "memory" = nvmlClockType_t::NVML_CLOCK_MEM,
        Video "video" = nvmlClockType_t::NVML_CLOCK_VIDEO,
    }
    /// Why the clocks run below their maximum.
    ClocksEventReasons: u64 {
        None "none" = nvmlClocksEventReasonNone,
        GpuIdle "gpu_idle" = nvmlClocksEventReasonGpuIdle,
        ApplicationsClocksSetting "applications_clocks_setting" = nvmlClocksEventReasonApplicationsClocksSetting,
        SwPowerCap "sw_power_cap" = nvmlClocksEventReasonSwPowerCap,
        HwSlowdown "hw_slowdown" = nvmlClocksThrottleReasonHwSlowdown,
        SyncBoost "sync_boost" = nvmlClocksEventReasonSyncBoost,
        SwThermalSlowdown "sw_thermal_slowdown" = nvmlClocksEventReasonSwThermalSlowdown,
        HwThermalSlowdown "hw_thermal_slowdown" = nvmlClocksThrottleReasonHwThermalSlowdown,
        HwPowerBrakeSlowdown "hw_power_brake_slowdown" = nvmlClocksThrottleReasonHwPowerBrakeSlowdown,
        DisplayClockSetting "display_clock_setting" = nvmlClocksEventReasonDisplayClockSetting,
        BoardLimit "board_limit" = nvmlClocksEventReasonBoardLimit,
        Reliability "reliability" = nvmlClocksEventReasonReliability,
    }
    /// Whether a cooler is only on or off, or has levels.
    CoolerControl: nvmlCoolerControl_t {
        Toggle "toggle" = nvmlCoolerControl_t::NVML_THERMAL_COOLER_SIGNAL_TOGGLE,
        Variable "variable" = nvmlCoolerControl_t::NVML_THERMAL_COOLER_SIGNAL_VARIABLE,
    }
    /// What a cooler cools.
    CoolerTarget: nvmlCoolerTarget_t {
        None "none" = nvmlCoolerTarget_t::NVML_THERMAL_COOLER_TARGET_NONE,
        Gpu "gpu" = nvmlCoolerTarget_t::NVML_THERMAL_COOLER_TARGET_GPU,
        Memory "memory" = nvmlCoolerTarget_t::NVML_THERMAL_COOLER_TARGET_MEMORY,
        PowerSupply "power_supply" = nvmlCoolerTarget_t::NVML_THERMAL_COOLER_TARGET_POWER_SUPPLY,
    }
    /// Something that can happen to a device.
    EventType: u64 {
        None "none" = nvmlEventTypeNone,
        SingleBitEccError "single_bit_ecc_error" = nvmlEventTypeSingleBitEccError,
        DoubleBitEccError "double_bit_ecc_error" = nvmlEventTypeDoubleBitEccError,
        Pstate "pstate" = nvmlEventTypePState,
        XidCriticalError "xid_critical_error" = nvmlEventTypeXidCriticalError,
        Clock "clock" = nvmlEventTypeClock,
        PowerSourceChange "power_source_change" = nvmlEventTypePowerSourceChange,
        MigConfigChange "mig_config_change" = nvmlEventMigConfigChange,
        SingleBitEccErrorStorm "single_bit_ecc_error_storm" = nvmlEventTypeSingleBitEccErrorStorm,
        DramRetirementEvent "dram_retirement_event" = nvmlEventTypeDramRetirementEvent,
        DramRetirementFailure "dram_retirement_failure" = nvmlEventTypeDramRetirementFailure,
        NonFatalPoisonError "non_fatal_poison_error" = nvmlEventTypeNonFatalPoisonError,
        FatalPoisonError "fatal_poison_error" = nvmlEventTypeFatalPoisonError,
        GpuUnavailableError "gpu_unavailable_error" = nvmlEventTypeGpuUnavailableError,
        GpuRecoveryAction "gpu_recovery_action" = nvmlEventTypeGpuRecoveryAction,
    }
    /// What sets a fan's speed.
    FanControlPolicy: u32 {
        TemperatureControlled "temperature_controlled" = NVML_FAN_POLICY_TEMPERATURE_CONTINOUS_SW,
        Manual "manual" = NVML_FAN_POLICY_MANUAL,
    }
    /// A kind of access between two GPUs.
    GpuP2PCapsIndex: nvmlGpuP2PCapsIndex_t {
        Read "read" = nvmlGpuP2PCapsIndex_t::NVML_P2P_CAPS_INDEX_READ,
        Write "write" = nvmlGpuP2PCapsIndex_t::NVML_P2P_CAPS_INDEX_WRITE,
        Nvlink "nvlink" = nvmlGpuP2PCapsIndex_t::NVML_P2P_CAPS_INDEX_NVLINK,
        Atomics "atomics" = nvmlGpuP2PCapsIndex_t::NVML_P2P_CAPS_INDEX_ATOMICS,
        Pci "pci" = nvmlGpuP2PCapsIndex_t::NVML_P2P_CAPS_INDEX_PCI,
        Prop "prop" = nvmlGpuP2PCapsIndex_t::NVML_P2P_CAPS_INDEX_PROP,
        Unknown "unknown" = nvmlGpuP2PCapsIndex_t::NVML_P2P_CAPS_INDEX_UNKNOWN,
    }
    /// Whether two GPUs can reach each other, or why not.
    GpuP2PStatus: nvmlGpuP2PStatus_t {
        Ok "ok" = nvmlGpuP2PStatus_t::NVML_P2P_STATUS_OK,
        ChipsetNotSupported "chipset not supported" = nvmlGpuP2PStatus_t::NVML_P2P_STATUS_CHIPSET_NOT_SUPPORTED,
        GpuNotSupported "GPU not supported" = nvmlGpuP2PStatus_t::NVML_P2P_STATUS_GPU_NOT_SUPPORTED,
        IohTopologyNotSupported "IOH topology not supported" = nvmlGpuP2PStatus_t::NVML_P2P_STATUS_IOH_TOPOLOGY_NOT_SUPPORTED,
        DisabledByRegkey "disabled by regkey" = nvmlGpuP2PStatus_t::NVML_P2P_STATUS_DISABLED_BY_REGKEY,
        NotSupported "not supported" = nvmlGpuP2PStatus_t::NVML_P2P_STATUS_NOT_SUPPORTED,
        Unknown "unknown" = nvmlGpuP2PStatus_t::NVML_P2P_STATUS_UNKNOWN,
    }
    /// How far apart two GPUs are, nearest first.
    GpuTopologyLevel: nvmlGpuTopologyLevel_t {
        Internal "internal" = nvmlGpuTopologyLevel_t::NVML_TOPOLOGY_INTERNAL,
        Single "single" = nvmlGpuTopologyLevel_t::NVML_TOPOLOGY_SINGLE,
        Multiple "multiple" = nvmlGpuTopologyLevel_t::NVML_TOPOLOGY_MULTIPLE,
        Hostbridge "hostbridge" = nvmlGpuTopologyLevel_t::NVML_TOPOLOGY_HOSTBRIDGE,
        Node "node" = nvmlGpuTopologyLevel_t::NVML_TOPOLOGY_NODE,
        System "system" = nvmlGpuTopologyLevel_t::NVML_TOPOLOGY_SYSTEM,
    }
    /// A part of the InfoROM.
    InforomObject: nvmlInforomObject_t {
        Oem "oem" = nvmlInforomObject_t::NVML_INFOROM_OEM,
        Ecc "ecc" = nvmlInforomObject_t::NVML_INFOROM_ECC,
        Power "power" = nvmlInforomObject_t::NVML_INFOROM_POWER,
        Den "den" = nvmlInforomObject_t::NVML_INFOROM_DEN,
    }
    /// A GPU leaves or joins the driver.
    SystemEventType: u64 {
        Unbind "unbind" = nvmlSystemEventTypeGpuDriverUnbind,
        Bind "bind" = nvmlSystemEventTypeGpuDriverBind,
    }
    /// A temperature at which a device acts.
    TemperatureThresholds: nvmlTemperatureThresholds_t {
        Shutdown "shutdown" = nvmlTemperatureThresholds_t::NVML_TEMPERATURE_THRESHOLD_SHUTDOWN,
        Slowdown "slowdown" = nvmlTemperatureThresholds_t::NVML_TEMPERATURE_THRESHOLD_SLOWDOWN,
        MemMax "mem_max" = nvmlTemperatureThresholds_t::NVML_TEMPERATURE_THRESHOLD_MEM_MAX,
        GpuMax "gpu_max" = nvmlTemperatureThresholds_t::NVML_TEMPERATURE_THRESHOLD_GPU_MAX,
        AcousticMin "acoustic_min" = nvmlTemperatureThresholds_t::NVML_TEMPERATURE_THRESHOLD_ACOUSTIC_MIN,
        AcousticCurr "acoustic_curr" = nvmlTemperatureThresholds_t::NVML_TEMPERATURE_THRESHOLD_ACOUSTIC_CURR,
        AcousticMax "acoustic_max" = nvmlTemperatureThresholds_t::NVML_TEMPERATURE_THRESHOLD_ACOUSTIC_MAX,
        GpsCurr "gps_curr" = nvmlTemperatureThresholds_t::NVML_TEMPERATURE_THRESHOLD_GPS_CURR,
    }
    /// The chip behind a sensor.
    ThermalController: nvmlThermalController_t {
        GpuInternal "gpu_internal" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_GPU_INTERNAL,
        Adm1032 "adm1032" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_ADM1032,
        Adt7461 "adt7461" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_ADT7461,
        Max6649 "max6649" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_MAX6649,
        Max1617 "max1617" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_MAX1617,
        Lm99 "lm99" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_LM99,
        Lm89 "lm89" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_LM89,
        Lm64 "lm64" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_LM64,
        G781 "g781" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_G781,
        Adt7473 "adt7473" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_ADT7473,
        Sbmax6649 "sbmax6649" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_SBMAX6649,
        Vbiosevt "vbiosevt" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_VBIOSEVT,
        Os "os" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_OS,
        NvsysconCanoas "nvsyscon_canoas" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_NVSYSCON_CANOAS,
        NvsysconE551 "nvsyscon_e551" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_NVSYSCON_E551,
        Max6649r "max6649r" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_MAX6649R,
        Adt7473s "adt7473s" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_ADT7473S,
        Unknown "unknown" = nvmlThermalController_t::NVML_THERMAL_CONTROLLER_UNKNOWN,
    }
    /// What a sensor measures.
    ThermalTarget: nvmlThermalTarget_t {
        None "none" = nvmlThermalTarget_t::NVML_THERMAL_TARGET_NONE,
        Gpu "gpu" = nvmlThermalTarget_t::NVML_THERMAL_TARGET_GPU,
        Memory "memory" = nvmlThermalTarget_t::NVML_THERMAL_TARGET_MEMORY,
        PowerSupply "power_supply" = nvmlThermalTarget_t::NVML_THERMAL_TARGET_POWER_SUPPLY,
        Board "board" = nvmlThermalTarget_t::NVML_THERMAL_TARGET_BOARD,
        VcdBoard "vcd_board" = nvmlThermalTarget_t::NVML_THERMAL_TARGET_VCD_BOARD,
        VcdInlet "vcd_inlet" = nvmlThermalTarget_t::NVML_THERMAL_TARGET_VCD_INLET,
        VcdOutlet "vcd_outlet" = nvmlThermalTarget_t::NVML_THERMAL_TARGET_VCD_OUTLET,
        All "all" = nvmlThermalTarget_t::NVML_THERMAL_TARGET_ALL,
    }
}
