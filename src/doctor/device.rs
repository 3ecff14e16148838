//! Checks that a device's kernels agree with the portable CPU kernels, and reports which models fit
//! in its memory.

use super::{Diagnostic, Status};
use crate::hub::catalogue::{CATALOGUE, CatalogueEntry};
use crate::hub::on_disk;
use crate::model::choice::MemoryBudget;
use crate::model::{Device, check_device};

pub fn checks(device: Device) -> Vec<Diagnostic> {
    let (name, kernels) = match check_device(device) {
        Ok(found) => found,
        Err(error) => return vec![Diagnostic::new("device", Status::Fail, error.to_string())],
    };
    let count = kernels.len();
    let passed = kernels.iter().filter(|check| check.passed()).count();
    let status = if passed == count { Status::Ok } else { Status::Fail };
    let summary = format!("{name}; {passed} of {count} kernel checks pass");
    // On a CPU, only the kernels that fail are listed.
    let on_gpu = device.gpu().is_ok_and(|gpu| gpu.is_some());
    let listed = kernels.iter().filter(|kernel| on_gpu || !kernel.passed()).map(|kernel| {
        let status = if kernel.passed() { Status::Ok } else { Status::Fail };
        let error = kernel.error;
        let allowed = kernel.tolerance;
        Diagnostic::new(
            "kernel",
            status,
            format!("{}: off by {error:.1e} of {allowed:.1e} allowed", kernel.name),
        )
    });
    [Diagnostic::new("device", status, summary)]
        .into_iter()
        .chain(listed)
        .chain(memory(device))
        .collect()
}

/// Reports the device's memory, the catalogue models that fit in it, and which of those are on
/// disk.
fn memory(device: Device) -> Vec<Diagnostic> {
    let budget = match MemoryBudget::on(device) {
        Ok(budget) => budget,
        Err(error) => return vec![Diagnostic::new("memory", Status::Fail, error.to_string())],
    };
    let names = |keep: &dyn Fn(&CatalogueEntry) -> bool| {
        Vec::from_iter(
            CATALOGUE.iter().filter(|entry| keep(entry)).map(|entry| entry.name.as_str()),
        )
        .join(", ")
    };
    let fitting = names(&|entry| budget.holds(entry));
    let here = names(&|entry| budget.holds(entry) && on_disk(&entry.name).is_some());
    let listing = |name, found: String, otherwise| {
        if found.is_empty() {
            Diagnostic::new(name, Status::Warn, otherwise)
        } else {
            Diagnostic::new(name, Status::Ok, found)
        }
    };
    vec![
        Diagnostic::new(
            "memory",
            Status::Ok,
            format!(
                "{} {}",
                bytesize::ByteSize(budget.bytes),
                if budget.is_gpu { "free on the card" } else { "of main memory" }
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
