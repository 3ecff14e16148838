//! Whether a device's kernels give the results of their portable twins, and what it has room for.

use super::{Check, Status};
use crate::hub::catalogue::{CATALOGUE, CatalogueEntry};
use crate::hub::on_disk;
use crate::model::choice::MemoryBudget;
use crate::model::{Device, check_device};

pub fn checks(device: Device) -> Vec<Check> {
    let (name, kernels) = match check_device(device) {
        Ok(found) => found,
        Err(error) => return vec![Check::new("device", Status::Fail, error.to_string())],
    };
    let (count, passed) = (kernels.len(), kernels.iter().filter(|check| check.passed()).count());
    let status = if passed == count { Status::Ok } else { Status::Fail };
    let summary = format!("{name}; {passed} of {count} kernel checks pass");
    // A CPU's kernels are listed only where they fail.
    let on_gpu = device.gpu().is_ok_and(|gpu| gpu.is_some());
    let listed = kernels.iter().filter(|kernel| on_gpu || !kernel.passed()).map(|kernel| {
        let status = if kernel.passed() { Status::Ok } else { Status::Fail };
        let (error, allowed) = (kernel.error, kernel.tolerance);
        Check::new(
            "kernel",
            status,
            format!("{}: off by {error:.1e} of {allowed:.1e} allowed", kernel.name),
        )
    });
    [Check::new("device", status, summary)]
        .into_iter()
        .chain(listed)
        .chain(memory(device))
        .collect()
}

/// How much there is, which models fit it, and which are here.
fn memory(device: Device) -> Vec<Check> {
    let room = match MemoryBudget::on(device) {
        Ok(room) => room,
        Err(error) => return vec![Check::new("memory", Status::Fail, error.to_string())],
    };
    let names = |keep: &dyn Fn(&CatalogueEntry) -> bool| {
        Vec::from_iter(
            CATALOGUE.iter().filter(|entry| keep(entry)).map(|entry| entry.name.as_str()),
        )
        .join(", ")
    };
    let (fitting, here) = (
        names(&|entry| room.holds(entry)),
        names(&|entry| room.holds(entry) && on_disk(&entry.name).is_some()),
    );
    let listing = |name, found: String, otherwise| {
        if found.is_empty() {
            Check::new(name, Status::Warn, otherwise)
        } else {
            Check::new(name, Status::Ok, found)
        }
    };
    vec![
        Check::new(
            "memory",
            Status::Ok,
            format!(
                "{} {}",
                bytesize::ByteSize(room.bytes),
                if room.is_gpu { "free on the card" } else { "of main memory" }
            ),
        ),
        listing("models fit", fitting, "none of the catalogue"),
        listing(
            "on disk",
            here,
            "none of those; see `restitch model pull` and `restitch model unpack`",
        ),
    ]
}
