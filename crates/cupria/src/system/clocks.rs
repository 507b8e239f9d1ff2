//! Clocks, performance states and load.

use cupria_sys::nvml::{self, nvmlPstates_t};

use super::choices::{ClockId, ClockType, ClocksEventReasons, Raw, members_in};
use super::device::{Device, is_on};
use crate::{Error, Result};

/// One clock domain of a device.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Device, ClockType);

/// How far a clock is shifted, and how far it may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct ClockOffsets {
    pub clock_offset_mhz: i32,
    pub min_offset_mhz: i32,
    pub max_offset_mhz: i32,
}

/// The percentage of the last sample period in which a part was busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Utilization {
    /// Running a kernel.
    pub gpu: u32,
    /// Reading or writing memory.
    pub memory: u32,
}

/// The load of one of the domains that decide the performance state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DomainUtilization {
    /// Whether the device has this domain.
    pub is_present: bool,
    /// How much of the last second it was busy.
    pub percentage: u32,
    /// The load above which the device speeds up.
    pub inc_threshold: u32,
    /// The load below which it slows down.
    pub dec_threshold: u32,
}

const STATES: u32 = nvml::NVML_MAX_GPU_PERF_PSTATES;

fn state(number: i64) -> Result<nvmlPstates_t> {
    let valid = u32::try_from(number).ok().filter(|&number| number < STATES);
    valid.map(nvmlPstates_t).ok_or_else(|| Error::invalid(format!("a pstate is from 0 to 15, not {number}")))
}

fn number(state: nvmlPstates_t) -> Option<u32> {
    (state.0 < STATES).then_some(state.0)
}

impl Clock {
    /// One of the clock's speeds.
    pub fn current_mhz(&self, id: ClockId) -> Result<u32> {
        get!(nvmlDeviceGetClock(self.0.0, self.1.raw(), id.raw()))
    }

    /// The lowest and highest speed in a performance state.
    pub fn min_max_of_pstate_mhz(&self, pstate: i64) -> Result<(u32, u32)> {
        let pstate = state(pstate)?;
        pair!(nvmlDeviceGetMinMaxClockOfPState(self.0.0, self.1.raw(), pstate))
    }

    /// The offsets in a performance state.
    pub fn offsets(&self, pstate: i64) -> Result<ClockOffsets> {
        let request = versioned!(nvmlClockOffset_v1_t, 1 { type_: self.1.raw(), pstate: state(pstate)? });
        get!(nvmlDeviceGetClockOffsets(self.0.0), request).map(|raw| ClockOffsets {
            clock_offset_mhz: raw.clockOffsetMHz,
            min_offset_mhz: raw.minClockOffsetMHz,
            max_offset_mhz: raw.maxClockOffsetMHz,
        })
    }

    queries! { self:
        /// The highest speed.
        max_mhz -> u32 = get!(nvmlDeviceGetMaxClockInfo(self.0.0, self.1.raw()));
        /// The highest speed that the board's maker allows.
        max_customer_boost_mhz -> u32 = get!(nvmlDeviceGetMaxCustomerBoostClock(self.0.0, self.1.raw()));
    }
}

impl Device {
    /// One of the clocks.
    pub fn clock(&self, domain: ClockType) -> Clock {
        Clock(*self, domain)
    }

    /// The performance states that the device has.
    pub fn supported_pstates(&self) -> Result<Vec<u32>> {
        // NVML takes this array's size in bytes. The array has room even if that were read as a count.
        const BYTES: usize = STATES as usize * size_of::<nvmlPstates_t>();
        let mut states = [nvmlPstates_t::NVML_PSTATE_UNKNOWN; BYTES];
        call!(nvmlDeviceGetSupportedPerformanceStates(self.0, states.as_mut_ptr(), BYTES as u32))?;
        Ok(states.into_iter().take(STATES as usize).filter_map(number).collect())
    }

    queries! { self:
        /// From 0, the fastest, to 15; `None` if unknown.
        performance_state -> Option<u32> = get!(nvmlDeviceGetPerformanceState(self.0)).map(number);
        /// Whether clocks rise by themselves: now, and by default.
        is_auto_boosted_clocks_enabled -> (bool, bool) =
            pair!(nvmlDeviceGetAutoBoostedClocksEnabled(self.0)).map(|(now, default)| (is_on(now), is_on(default)));
        /// What holds the clocks down now.
        current_clock_event_reasons -> Vec<ClocksEventReasons> =
            get!(nvmlDeviceGetCurrentClocksEventReasons(self.0)).map(members_in);
        /// What can hold the clocks down.
        supported_clock_event_reasons -> Vec<ClocksEventReasons> =
            get!(nvmlDeviceGetSupportedClocksEventReasons(self.0)).map(members_in);
        /// How busy the device is.
        utilization -> Utilization = get!(nvmlDeviceGetUtilizationRates(self.0))
            .map(|nvml::nvmlUtilization_t { gpu, memory }| Utilization { gpu, memory });
        /// The load of each domain.
        dynamic_pstates_info -> Vec<DomainUtilization> = {
            let info: nvml::nvmlGpuDynamicPstatesInfo_t = get!(nvmlDeviceGetDynamicPstatesInfo(self.0))?;
            Ok(Vec::from(info.utilization.map(|raw| DomainUtilization {
                is_present: raw.bIsPresent != 0,
                percentage: raw.percentage,
                inc_threshold: raw.incThreshold,
                dec_threshold: raw.decThreshold,
            })))
        };
    }
}
