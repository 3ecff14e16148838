//! Whether a device's kernels give the results of their portable twins.

use super::{Check, Status};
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
    [Check::new("device", status, summary)].into_iter().chain(listed).collect()
}
