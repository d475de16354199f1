//! The device that a model runs on, and the memory that it may use there.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use ldede_core::interrupt::Stop;
use ldede_core::{Error, Result};
use sysinfo::{MemoryRefreshKind, Pid, Process, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::cache::Cache;
use crate::resident::Limit;

/// Why the CUDA build could not be loaded, if this one runs in its place.
pub static CUDA_FAILURE: OnceLock<String> = OnceLock::new();

/// Where the model runs. It parses from `auto`, `cpu`, `cuda`, `cuda:N` or `metal`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The first GPU that this build can use, or else the CPU.
    #[default]
    Auto,
    /// All of the processor's cores.
    Cpu,
    /// An NVIDIA GPU, by its number. It needs the `cuda` feature.
    Cuda(usize),
    /// Apple silicon. It needs the `metal` feature.
    Metal,
}

/// What analysis may use. Start from the default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Hardware {
    /// Where the model runs.
    pub device: Device,
    /// In bytes, besides mapped files. The default is three quarters of the machine's, or nine tenths of what
    /// is free on an NVIDIA GPU.
    pub memory: Option<u64>,
}

/// A [`Hardware`] request resolved to an open device and a memory budget.
#[derive(Clone)]
pub struct Machine {
    pub device: candle_core::Device,
    pub memory: u64,
    /// The CPU's memory budget, when the device has memory of its own.
    pub host_memory: Option<u64>,
    /// The weights that are packed for the CPU, of all the models on this machine.
    pub cache: Cache,
    /// Why [`Device::Auto`] did not take the GPU that this build is for.
    pub passed_over: Option<String>,
    /// Cancellation flag, which the model checks at every layer.
    pub stop: Stop,
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            "metal" => Some(Self::Metal),
            other => other.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map(Self::Cuda),
        }
        .ok_or_else(|| Error::input("a device is auto, cpu, cuda, cuda:N or metal"))
    }
}

impl Device {
    fn open(self) -> Result<candle_core::Device> {
        let (feature, built, opened) = match self {
            Self::Auto if cfg!(feature = "cuda") || CUDA_FAILURE.get().is_some() => {
                return Self::Cuda(0).open();
            }
            Self::Auto if cfg!(feature = "metal") => return Self::Metal.open(),
            Self::Auto | Self::Cpu => return Ok(candle_core::Device::Cpu),
            Self::Cuda(number) => match CUDA_FAILURE.get() {
                Some(cause) => ("cuda", true, Err(candle_core::Error::Msg(cause.clone()))),
                None => ("cuda", cfg!(feature = "cuda"), candle_core::Device::new_cuda(number)),
            },
            // candle panics on a Mac that has no Metal device.
            Self::Metal => {
                let absent = |_| Err(candle_core::Error::Msg("there is none".into()));
                let opened = std::panic::catch_unwind(|| candle_core::Device::new_metal(0));
                ("metal", cfg!(feature = "metal"), opened.unwrap_or_else(absent))
            }
        };
        opened.map_err(|cause| {
            let error = if built {
                Error::input(format!("cannot use the {feature} device: {cause}"))
            } else {
                Error::input(format!("this build cannot use a {feature} device"))
                    .hint(format!("build one that can: cargo install --locked --path . --features {feature}"))
            };
            error.hint("or pass --device cpu")
        })
    }
}

impl Hardware {
    #[doc(hidden)]
    pub fn on(device: Device, memory: Option<u64>) -> Self {
        Self { device, memory }
    }

    #[doc(hidden)]
    pub fn find(self) -> Result<Machine> {
        let (device, passed_over) = match self.device.open() {
            Err(cause) if self.device == Device::Auto => (candle_core::Device::Cpu, Some(cause.to_string())),
            opened => (opened?, None),
        };
        // Budget from installed RAM, not free RAM: otherwise batch sizes, and so the edits' last bits, would vary
        // between runs.
        let (host_memory, gpu_memory) = (installed() / 4 * 3, free_on(&device)?);
        let memory = self.memory.unwrap_or(gpu_memory.map_or(host_memory, |free| free / 10 * 9));
        Ok(Machine {
            device,
            memory,
            host_memory: gpu_memory.and(Some(host_memory)),
            cache: Cache::new(cache_size(memory, 0)).within(Limit::of(memory)),
            passed_over,
            stop: Stop::default(),
        })
    }
}

/// Packed weights only save time, so they get what other `work` leaves.
fn cache_size(memory: u64, work: u64) -> u64 {
    (memory / 2).min(memory.saturating_sub(work))
}

impl Machine {
    /// Shrinks or grows the cache, so that this many `bytes` of the memory are free for other work.
    pub fn reserve(&self, bytes: u64) {
        self.cache.resize(cache_size(self.memory, bytes));
    }

    pub fn heeding(self, stop: &Stop) -> Self {
        Self { stop: stop.clone(), ..self }
    }

    pub fn shared_by(self, models: u64) -> Self {
        Self { memory: self.memory / models, ..self }
    }
}

/// The machine's memory, or the least limit of this process's control group and those above it.
fn installed() -> u64 {
    let mut system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let own = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let limits = system.process(own).and_then(Process::cgroup_limits).or_else(|| system.cgroup_limits());
    limits.map_or(system.total_memory(), |limits| limits.total_memory)
}

/// Free memory on a CUDA device, rounded down to half a GiB so that it seldom differs between runs.
fn free_on(device: &candle_core::Device) -> Result<Option<u64>> {
    match device {
        #[cfg(feature = "cuda")]
        candle_core::Device::Cuda(gpu) => {
            let unknown = |cause| Error::input(format!("cannot read the GPU's memory: {cause}"));
            let (free, _) = gpu.cuda_stream().context().mem_get_info().map_err(unknown)?;
            Ok(Some((free as u64) >> 29 << 29))
        }
        _ => Ok(None),
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device.location() {
            candle_core::DeviceLocation::Cpu => f.write_str("cpu"),
            candle_core::DeviceLocation::Cuda { gpu_id } => write!(f, "cuda:{gpu_id}"),
            candle_core::DeviceLocation::Metal { .. } => f.write_str("metal"),
        }
    }
}

/// Parses a memory size. G and GiB are powers of 1024, as in Slurm, and GB is a power of 1000.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale =
        (1..).zip(["k", "m", "g", "t"]).find_map(|(power, letter)| match unit.strip_prefix(letter)? {
            "" | "ib" => Some(1024_f64.powi(power)),
            "b" => Some(1000_f64.powi(power)),
            _ => None,
        });
    let bytes = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    bytes
        .filter(|&bytes| bytes >= 1.0)
        .map(|bytes| bytes as u64)
        .ok_or("a size is a number and a unit, as in 8G or 512M")
}

/// The CPU, and each GPU that this build can use.
#[cfg(test)]
pub(super) fn present() -> Vec<Machine> {
    let find = |device| Hardware { device, memory: None }.find().ok();
    [Device::Cpu, Device::Cuda(0), Device::Metal].into_iter().filter_map(find).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_have_units() {
        let sizes =
            ["8G", "1.5 GiB", "2GB", "512m", "8", "G", "0G", "-1G", "8X"].map(|text| super::size(text).ok());
        assert_eq!(sizes[..4], [8 << 30, 3 << 29, 2_000_000_000, 512 << 20].map(Some));
        assert_eq!(sizes[4..], [None; 5]);
    }
}
