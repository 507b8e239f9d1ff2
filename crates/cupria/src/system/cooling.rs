//! Temperatures, fans and coolers.

use cupria_sys::nvml::{self, nvmlReturn_t, nvmlTemperatureSensors_t};

use super::Device;
use super::call::is;
use super::choices::{
    Choice, CoolerControl, CoolerTarget, FanControlPolicy, Raw, TemperatureThresholds, ThermalController,
    ThermalTarget,
};
use crate::{Error, Result};

/// One fan of a device. Speeds are percentages of the most that is tolerably loud.
#[derive(Clone, Copy, Debug)]
pub struct Fan(Device, u32);

/// The temperatures of a device, in degrees Celsius.
#[derive(Clone, Copy, Debug)]
pub struct Temperature(Device);

/// How a device is cooled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cooler {
    /// How the cooler is driven, if at all.
    pub signal_type: Option<CoolerControl>,
    /// What it cools.
    pub target: Vec<CoolerTarget>,
}

/// A sensor's reading and range, in degrees Celsius.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct ThermalSensor {
    pub controller: ThermalController,
    pub default_min_temp: i32,
    pub default_max_temp: i32,
    pub current_temp: i32,
    pub target: ThermalTarget,
}

impl Fan {
    /// Fixes the speed, which ends the automatic control. This needs root.
    pub fn set_speed(&self, percent: u32) -> Result<()> {
        call!(nvmlDeviceSetFanSpeed_v2(self.0.0, self.1, percent))
    }

    queries! { self:
        /// Returns the fan to automatic control. This needs root.
        set_default_speed -> () = call!(nvmlDeviceSetDefaultFanSpeed_v2(self.0.0, self.1));
        /// The speed that the fan is driven at.
        speed -> u32 = get!(nvmlDeviceGetFanSpeed_v2(self.0.0, self.1));
        /// The same, in revolutions a minute.
        speed_rpm -> u32 = get!(nvmlDeviceGetFanSpeedRPM(self.0.0), versioned!(nvmlFanSpeedInfo_v1_t, 1 { fan: self.1 }))
            .map(|info| info.speed);
        /// The speed that the fan is heading for.
        target_speed -> u32 = get!(nvmlDeviceGetTargetFanSpeed(self.0.0, self.1));
        /// The range of speeds that can be set.
        min_max_speed -> (u32, u32) = pair!(nvmlDeviceGetMinMaxFanSpeed(self.0.0));
        /// What sets the speed.
        control_policy -> FanControlPolicy =
            get!(nvmlDeviceGetFanControlPolicy_v2(self.0.0, self.1)).and_then(FanControlPolicy::known);
    }
}

impl Temperature {
    /// The temperature of the die.
    pub fn sensor(&self) -> Result<i32> {
        let sensor = nvmlTemperatureSensors_t::NVML_TEMPERATURE_GPU;
        match get!(
            nvmlDeviceGetTemperatureV(self.0.0),
            versioned!(nvmlTemperature_v1_t, 1 { sensorType: sensor })
        ) {
            Err(error) if is(&error, nvmlReturn_t::NVML_ERROR_FUNCTION_NOT_FOUND) => {
                get!(nvmlDeviceGetTemperature(self.0.0, sensor)).map(u32::cast_signed)
            }
            outcome => outcome.map(|reading| reading.temperature),
        }
    }

    /// One of the temperatures at which the device acts.
    pub fn threshold(&self, threshold: TemperatureThresholds) -> Result<u32> {
        get!(nvmlDeviceGetTemperatureThreshold(self.0.0, threshold.raw()))
    }

    /// How far the device is from slowing down.
    pub fn margin(&self) -> Result<i32> {
        get!(nvmlDeviceGetMarginTemperature(self.0.0), versioned!(nvmlMarginTemperature_v1_t, 1 {}))
            .map(|margin| margin.marginTemperature)
    }

    /// The sensor with this index, or all of them. Each says what it measures.
    pub fn thermal_settings(&self, index: Option<u32>) -> Result<Vec<ThermalSensor>> {
        let index = index.unwrap_or(ThermalTarget::All.raw().0.cast_unsigned());
        let settings: nvml::nvmlGpuThermalSettings_t = get!(nvmlDeviceGetThermalSettings(self.0.0, index))?;
        let sensors = settings.sensor.iter().take(settings.count as usize).map(|raw| ThermalSensor {
            controller: ThermalController::find(&raw.controller).unwrap_or(ThermalController::Unknown),
            default_min_temp: raw.defaultMinTemp,
            default_max_temp: raw.defaultMaxTemp,
            current_temp: raw.currentTemp,
            target: ThermalTarget::find(&raw.target).unwrap_or(ThermalTarget::None),
        });
        Ok(sensors.collect())
    }

    /// The sensors that measure `target`, which may be none. [`ThermalTarget::None`] gives the first sensor.
    pub fn thermal_settings_of(&self, target: ThermalTarget) -> Result<Vec<ThermalSensor>> {
        if target == ThermalTarget::None {
            return self.thermal_settings(Some(0));
        }
        let mut sensors = self.thermal_settings(None)?;
        sensors.retain(|sensor| target == ThermalTarget::All || sensor.target == target);
        Ok(sensors)
    }
}

impl Device {
    /// The device's temperatures.
    pub fn temperature(&self) -> Result<Temperature> {
        Ok(Temperature(*self))
    }

    /// One of the fans.
    pub fn fan(&self, index: i64) -> Result<Fan> {
        let count = self.num_fans()?;
        let fan = u32::try_from(index).ok().filter(|&index| index < count).map(|index| Fan(*self, index));
        fan.ok_or_else(|| Error::invalid(format!("there is no fan {index}: the device has {count}")))
    }

    queries! { self:
        /// How many fans the device has.
        num_fans -> u32 = get!(nvmlDeviceGetNumFans(self.0));
        /// How the device is cooled.
        cooler -> Cooler = get!(nvmlDeviceGetCoolerInfo(self.0), versioned!(nvmlCoolerInfo_v1_t, 1 {})).map(|raw| Cooler {
            signal_type: CoolerControl::find(&raw.signalType),
            target: CoolerTarget::ALL.iter().copied().filter(|part| part.raw().0 & raw.target.0 != 0).collect(),
        });
    }
}
