//! How near a device comes to its floor, on random weights of a real model's shape.

use super::{Check, Status};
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
struct Course {
    shapes: &'static [&'static str],
    prefix: usize,
    suffix: usize,
    rows: &'static [usize],
}

/// `shape` names a model to time in place of the usual one. Each finding is told as it is made.
pub fn time(
    device: Device,
    shape: Option<&str>,
    watcher: &Watcher,
    tell: &mut dyn FnMut(Check) -> Result<()>,
) -> Result<()> {
    let room = MemoryBudget::on(device)?;
    let course = match room.is_gpu {
        true => {
            Course { shapes: &ON_A_GPU, prefix: 1024, suffix: 64, rows: &[1, 8, 32, 64, 96, 128] }
        }
        false => Course { shapes: &ON_A_CPU, prefix: 256, suffix: 16, rows: &[1, 4, 16] },
    };
    let mut entries = course.shapes.iter().filter_map(|name| catalogue::entry(name));
    // Half as much again leaves a KV cache for the branches.
    let usual =
        entries.find(|entry| MemoryBudget { bytes: room.bytes * 2 / 3, ..room }.holds(entry));
    let Some(shape) = shape.or(usual.map(|entry| entry.name.as_str())) else {
        return tell(Check::new(
            "speed",
            Status::Warn,
            "too little memory is free to time a model",
        ));
    };
    let options = ModelOptions { device, ..ModelOptions::new(shape) };
    let ceilings = measure_ceilings(&options)?;
    tell(Check::new("ceilings", Status::Ok, ceilings.to_string()))?;
    let fits_bf16 = catalogue::entry(shape).is_none_or(|it| it.weight_bytes < room.bytes * 2 / 3);
    let precise = (room.is_gpu && fits_bf16).then_some(Quant::None);
    precise.into_iter().chain([Quant::Q4K]).try_for_each(|quant| {
        course.run(&ModelOptions { quant, ..options.clone() }, ceilings, watcher, tell)
    })
}

impl Course {
    fn run(
        &self,
        options: &ModelOptions,
        ceilings: Ceilings,
        watcher: &Watcher,
        tell: &mut dyn FnMut(Check) -> Result<()>,
    ) -> Result<()> {
        let (model, cancel) = (random_model(options, watcher)?, &watcher.cancel);
        let mut bench = RowsBench::new(model, ceilings, self.prefix, self.suffix, cancel)?;
        let name =
            if options.quant == Quant::None { "bf16".into() } else { options.quant.to_string() };
        tell(Check::new(&name, Status::Ok, format!("{}: {}", options.model, bench.prompt)))?;
        for &rows in self.rows {
            match bench.time(rows, cancel) {
                Ok(timing) => tell(Check::new(&name, Status::Ok, timing.to_string()))?,
                Err(Error::Input(_)) => {
                    let why = format!("{rows} rows and more do not fit the KV cache that is left");
                    return tell(Check::new(&name, Status::Warn, why));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
