//! The timings of `doctor --bench`. They use random weights in the shape of a real model, and
//! compare each time with the least that the device's bandwidth and arithmetic allow.

use super::{Diagnostic, Status};
use crate::bench::RowsBench;
use crate::error::{Error, Result};
use crate::hub::{Watcher, catalogue};
use crate::model::choice::MemoryBudget;
use crate::model::{Device, ModelOptions, Quant, measure_ceilings, random_model};
use crate::ops::Ceilings;

/// The first of these that fits the device is timed.
const ON_A_GPU: [&str; 3] = ["codellama-13b-instruct", "qwen2.5-coder-7b-instruct", "smollm3-3b"];
const ON_A_CPU: [&str; 2] = ["smollm2-1.7b", "smollm2-360m"];

/// What is timed on one kind of device.
struct SpeedTest {
    shapes: &'static [&'static str],
    prefix: usize,
    suffix: usize,
    rows: &'static [usize],
}

/// Times the device, and calls `report` with each result as soon as it is known. `shape` names a
/// model to time instead of the default.
pub fn time(
    device: Device,
    shape: Option<&str>,
    watcher: &Watcher,
    report: &mut dyn FnMut(Diagnostic) -> Result<()>,
) -> Result<()> {
    let budget = MemoryBudget::on(device)?;
    let test = match budget.is_gpu {
        true => SpeedTest {
            shapes: &ON_A_GPU,
            prefix: 1024,
            suffix: 64,
            rows: &[1, 8, 32, 64, 96, 128],
        },
        false => SpeedTest { shapes: &ON_A_CPU, prefix: 256, suffix: 16, rows: &[1, 4, 16] },
    };
    let mut entries = test.shapes.iter().filter_map(|name| catalogue::entry(name));
    // Let the model take two thirds of the memory at most, so that the rest can hold the KV cache.
    let usual =
        entries.find(|entry| MemoryBudget { bytes: budget.bytes * 2 / 3, ..budget }.holds(entry));
    let Some(shape) = shape.or(usual.map(|entry| entry.name.as_str())) else {
        return report(Diagnostic::new(
            "speed",
            Status::Warn,
            "too little memory is free to time a model",
        ));
    };
    let options = ModelOptions { device, ..ModelOptions::new(shape) };
    let ceilings = measure_ceilings(&options)?;
    report(Diagnostic::new("ceilings", Status::Ok, ceilings.to_string()))?;
    let fits_bf16 = catalogue::entry(shape).is_none_or(|it| it.weight_bytes < budget.bytes * 2 / 3);
    let precise = (budget.is_gpu && fits_bf16).then_some(Quant::None);
    precise.into_iter().chain([Quant::Q4K]).try_for_each(|quant| {
        test.run(&ModelOptions { quant, ..options.clone() }, ceilings, watcher, report)
    })
}

impl SpeedTest {
    fn run(
        &self,
        options: &ModelOptions,
        ceilings: Ceilings,
        watcher: &Watcher,
        report: &mut dyn FnMut(Diagnostic) -> Result<()>,
    ) -> Result<()> {
        let model = random_model(options, watcher)?;
        let cancel = &watcher.cancel;
        let mut bench = RowsBench::new(model, ceilings, self.prefix, self.suffix, cancel)?;
        let name =
            if options.quant == Quant::None { "bf16".into() } else { options.quant.to_string() };
        report(Diagnostic::new(&name, Status::Ok, format!("{}: {}", options.model, bench.prompt)))?;
        for &rows in self.rows {
            match bench.time(rows, cancel) {
                Ok(timing) => report(Diagnostic::new(&name, Status::Ok, timing.to_string()))?,
                Err(Error::Input(_)) => {
                    let why = format!("{rows} rows and more do not fit the KV cache that is left");
                    return report(Diagnostic::new(&name, Status::Warn, why));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
