//! Resources as vectors.

use smallvec::SmallVec;
use tenon_model::{AttachLimits, CPU, MEMORY, PODS, Resources};

/// One amount for each of the snapshot's [`Dimensions`].
pub(crate) type Amounts = SmallVec<[i64; 4]>;

/// Stands for "no limit". Requests are cut off just above it, so that an absurd one fits nowhere and overflows nothing.
pub(crate) const PLENTY: i64 = 1 << 52;

/// What a node can run out of: the resources that pods ask for, the attachments of each limited CSI driver, and the
/// [devices](super::devices) of DRA drivers.
#[derive(Debug, Default)]
pub(crate) struct Dimensions<'a> {
    pub resources: Vec<&'a str>,
    pub drivers: Vec<&'a str>,
    pub devices: Vec<String>,
}

impl Dimensions<'_> {
    /// The first resources, which every type has.
    pub const USUAL: [&'static str; 3] = [CPU, MEMORY, PODS];

    pub fn zero(&self) -> Amounts {
        SmallVec::from_elem(0, self.resources.len() + self.drivers.len() + self.devices.len())
    }

    /// Each dimension of devices, with its driver.
    pub fn of_devices(&self) -> impl Iterator<Item = (usize, &str)> {
        (self.resources.len() + self.drivers.len()..).zip(self.devices.iter().map(String::as_str))
    }

    pub fn of_driver(&self, driver: &str) -> Option<usize> {
        self.drivers.iter().position(|known| *known == driver).map(|index| self.resources.len() + index)
    }

    pub fn requests(&self, requests: &Resources) -> Amounts {
        let resources = self.resources.iter().map(|name| requests.get(name).clamp(0, PLENTY + 1));
        resources.chain(std::iter::repeat_n(0, self.drivers.len() + self.devices.len())).collect()
    }

    /// Of `limits`, the first that names a driver decides.
    pub fn room(&self, allocatable: &Resources, limits: &[Option<&AttachLimits>]) -> Amounts {
        let limit = |driver: &str| limits.iter().flatten().find_map(|limits| limits.get(driver).copied());
        let resources = self.resources.iter().map(|name| allocatable.get(name).clamp(0, PLENTY));
        let attachments = self.drivers.iter().map(|driver| limit(driver).map_or(PLENTY, i64::from));
        resources.chain(attachments).chain(self.devices.iter().map(|_| 0)).collect()
    }
}

pub(crate) fn fits(need: &[i64], room: &[i64]) -> bool {
    need.iter().zip(room).all(|(need, room)| need <= room)
}

/// Adds `times` of `amounts`, which may be negative.
pub(crate) fn add(total: &mut [i64], amounts: &[i64], times: i64) {
    for (total, amount) in total.iter_mut().zip(amounts) {
        *total = total.saturating_add(amount.saturating_mul(times));
    }
}
