//! Replays a workload through candle-transformers' quantised Llama, as a peer of `restitch bench`.
//!
//! That model cannot batch branches or share a cache, so its best is to read each prompt once and
//! decode the branches one by one, each from a clone.
//!
//! Usage: `candle_replay MODEL.gguf WORKLOAD.jsonl`. Prints `{"seconds": ...}`.

use std::time::Instant;

use candle_core::quantized::gguf_file::Content;
use candle_core::{Device, Tensor};
use candle_transformers::models::quantized_llama::ModelWeights;
use restitch::internals::bench::Workload;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let paths: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [gguf, workload] = &paths[..] else {
        return Err("usage: candle_replay MODEL.gguf WORKLOAD.jsonl".into());
    };
    let mut file = std::fs::File::open(gguf)?;
    let model = ModelWeights::from_gguf(Content::read(&mut file)?, &mut file, &Device::Cpu)?;
    let batch = |ids: &[u32]| Tensor::from_slice(ids, (1, ids.len()), &Device::Cpu);
    // candle repacks weights on first use, which is loading and not to be timed.
    for ids in [&[1][..], &[1; 16]] {
        model.clone().forward(&batch(ids)?, 0)?;
    }

    let workload = Workload::read(workload.as_ref())?;
    let start = Instant::now();
    for task in workload.0 {
        let mut trunk = model.clone();
        trunk.forward(&batch(&task.prompt)?, 0)?;
        for ids in task.branches {
            let mut branch = trunk.clone();
            for (at, id) in ids[..ids.len() - 1].iter().enumerate() {
                branch.forward(&batch(&[*id])?, task.prompt.len() + at)?;
            }
        }
    }
    println!("{}", serde_json::json!({ "seconds": start.elapsed().as_secs_f64() }));
    Ok(())
}
