//! Tests of the CUDA backend and its kernels. They run on the emulator, or on a real GPU in a build
//! with the `cuda` feature.

#[cfg(feature = "cuda")]
mod commands;
mod emulator;

use std::sync::Arc;

use fastrand::Rng;
use restitch::internals::model::weights::{self, Random, Tensor, Weights};
use restitch::internals::model::{CacheOptions, Config, Decoder, Gpu, Model};
use restitch::internals::ops::check::Tree;
use restitch::internals::ops::cpu::{Cpu, Isa};
use restitch::internals::ops::cuda::Tuning;
use restitch::internals::ops::{Draw, Dtype, Plan, Replays, Stored};
use restitch::{Cancel, Error, Quant, Result};
use serde_json::json;

use self::emulator::Emulator;

const VOCABULARY: usize = 301;
const KV_MEMORY: CacheOptions = CacheOptions { bytes: Some(1 << 20), held_as: None };

fn emulated(memory: usize) -> Gpu {
    let tuning = Tuning { max_rows: 128, ..Tuning::default() };
    Gpu {
        driver: Emulator::with_memory(memory),
        name: String::new(),
        fingerprint: String::new(),
        tuning,
    }
}

fn gpu() -> Gpu {
    if cfg!(feature = "cuda") { Gpu::open(0).unwrap() } else { emulated(1 << 30) }
}

fn config(head_dim: usize, feed_forward: usize) -> Config {
    let shape = json!({
        "model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": 256, "head_dim": head_dim,
        "intermediate_size": feed_forward, "num_hidden_layers": 2, "num_attention_heads": 4,
        "num_key_value_heads": 2, "max_position_embeddings": 512, "rms_norm_eps": 1e-5,
    });
    Config::from_json(&shape).unwrap()
}

fn load(gpu: &Gpu, config: &Config, quant: Quant) -> Result<Box<dyn Model>> {
    gpu.load(config, &mut Random { config, quant }, KV_MEMORY, &Cancel::default())
}

/// Wraps other weights, and converts their matrices to one type.
struct Converted<'a>(&'a mut dyn Weights, Dtype);

impl Weights for Converted<'_> {
    fn read(&mut self, tensor: Tensor) -> Result<Stored> {
        let stored = self.0.read(tensor)?;
        if stored.rows == 1 { Ok(stored) } else { stored.convert(self.1) }
    }

    fn low_rank(&self, tensor: Tensor) -> Option<weights::LowRank> {
        self.0.low_rank(tensor)
    }
}

fn greedy(output: u32, key: u64) -> Draw {
    Draw { key, output, temperature: 0.0, top_p: 1.0, first_bias: 0, bias_count: 0, padding: 0 }
}

/// Runs a prompt chunk with no outputs, one with a few, and two steps of one shape, against the CPU
/// in f32.
fn assert_matches_the_cpu(config: &Config, weights: &mut dyn Weights) {
    let cancel = Cancel::default();
    let mut model = gpu().load(config, weights, KV_MEMORY, &cancel).unwrap();
    let threads = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    let cpu = Cpu::new(Isa::best(), threads, true);
    let exact = &mut Converted(weights, Dtype::F32);
    let reference: &mut dyn Model =
        &mut Decoder::load(cpu, config, exact, KV_MEMORY, &cancel).unwrap();

    let random = &mut Rng::with_seed(1);
    let tree = Tree::random(random, 100);
    let steps = [
        ((0..70).collect(), vec![]),
        ((70..100).collect(), vec![2, 17, 29]),
        (tree.pick(random, 5), vec![0, 1, 2, 3, 4]),
        (tree.pick(random, 7), vec![1, 6]),
    ];
    for (nodes, outputs) in steps {
        let draws = (0..outputs.len() as u32).map(|output| greedy(output, 0)).collect();
        let plan = Plan { outputs, draws, ..tree.plan(&nodes) };
        let ids = model.forward(&plan).unwrap();
        reference.forward(&plan).unwrap();
        let found = model.logits(&plan).unwrap();
        let expected = reference.logits(&plan).unwrap();
        assert_eq!((ids.len(), found.len()), (plan.outputs.len(), expected.len()));
        // The logits have a spread of about 1, and the GPU rounds activations at every step.
        let errors = found.iter().zip(&expected).map(|(found, expected)| (found - expected).abs());
        let mean_square =
            errors.clone().map(|error| error * error).sum::<f32>() / found.len().max(1) as f32;
        let typical = mean_square.sqrt();
        let worst = errors.fold(0.0, f32::max);
        assert!(typical < 0.03 && worst < 0.12, "off by {typical} typically, and {worst} at worst");
        for (id, row) in ids.into_iter().zip(found.chunks(VOCABULARY)) {
            assert!(row.iter().all(|&logit| logit <= row[id as usize]));
        }
    }
    assert_eq!(model.replays(), Some(Replays { steps: 4, replayed: 1 }));
}

#[test]
fn every_kernel_matches_its_cpu_version() {
    let checks = gpu().check().unwrap();
    checks.iter().for_each(|check| println!("{check:?}"));
    assert!(!checks.is_empty() && checks.iter().all(|check| check.passed()));
}

#[test]
fn a_decoder_with_an_adapter_gives_the_logits_of_the_cpu() {
    let config = config(64, 512);
    let random = &mut Rng::with_seed(2);
    let mut matrix = |rows: usize, columns| {
        Stored::from_f32(
            &Vec::from_iter((0..rows * columns).map(|_| 0.3 * (random.f32() - 0.5))),
            columns,
        )
    };
    let pair = |part| {
        let tensor = Tensor::Layer(0, part);
        let rank = 3;
        let (rows, columns) = tensor.shape(&config);
        (tensor, weights::LowRank { down: matrix(rank, columns), up: matrix(rows, rank) })
    };
    let adapter =
        weights::Adapter([weights::LayerPart::Value, weights::LayerPart::Down].map(pair).into());
    let base = &mut Random { config: &config, quant: Quant::Q4K };
    assert_matches_the_cpu(&config, &mut weights::Adapted(base, adapter));
}

#[test]
fn a_decoder_gives_the_logits_of_the_cpu_at_16_and_at_4_bits() {
    let varied =
        Config { qkv_bias: true, qk_norm: true, periodic_dims: Some(64), ..config(128, 328) };
    for (config, quant) in [(varied, Quant::None), (config(64, 512), Quant::Q4K)] {
        assert_matches_the_cpu(&config, &mut Random { config: &config, quant });
    }
}

/// Every row uses every expert here, because bf16 rounding could change a close routing decision.
/// The kernel checks cover the routing itself.
#[test]
fn experts_and_recurrent_layers_give_the_logits_of_the_cpu_from_replayed_graphs() {
    use crate::engine::fake::{NO_DRAFTS, job, run};
    use crate::model::tiny;
    for (mut shape, experts) in [(tiny::granite(), 5), (tiny::hybrid(), 4)] {
        shape["num_experts_per_tok"] = json!(experts);
        let config = &Config::from_json(&shape).unwrap();
        let cancel = &Cancel::default();
        let cache = CacheOptions { bytes: Some(16 << 20), held_as: None };
        let weights = &mut Random { config, quant: Quant::None };
        let threads = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap());
        let reference =
            Decoder::load(Cpu::new(Isa::best(), threads, true), config, weights, cache, cancel);
        let models: [Box<dyn Model>; 2] =
            [gpu().load(config, weights, cache, cancel).unwrap(), Box::new(reference.unwrap())];
        let [(found, replayed), (expected, _)] = models.map(|model| {
            let (mut scheduler, seen) = tiny::spy(model, NO_DRAFTS);
            let ids = Vec::from_iter((0..104).map(|at| at * at % 251));
            let logits = [104, 50, 101].map(|length| {
                let job = job(&ids[..length], 0, 0.0, 1);
                let key = job.stream.key(0);
                run(&mut scheduler, [job]);
                seen.lock().unwrap()[&key].clone()
            });
            (logits.concat(), scheduler.cost().graph_steps)
        });
        let error = tiny::distance(&found, &expected);
        assert!(error < 0.15 && replayed >= 4, "off by {error} after {replayed} replays");
    }
}

#[test]
fn the_heads_that_an_observer_reads_are_the_cpus_from_a_replayed_graph_too() {
    let config = &config(64, 256);
    let cancel = &Cancel::default();
    let weights = &mut Random { config, quant: Quant::None };
    let width = config.heads().qkv_width();
    let threads = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    let reference =
        Decoder::load(Cpu::new(Isa::best(), threads, true), config, weights, KV_MEMORY, cancel);
    let mut model = load(&gpu(), config, Quant::None).unwrap();
    let mut reference = reference.unwrap();
    let tree = Tree::random(&mut Rng::with_seed(0), 10);
    for rows in [0..5, 5..10] {
        let plan = tree.plan(&Vec::from_iter(rows));
        let [found, expected] = [model.heads(&plan, width), reference.heads(&plan, width)]
            .map(|it| it.unwrap().concat());
        assert!(
            found.len() == 2 * 5 * width && crate::model::tiny::distance(&found, &expected) < 0.1
        );
    }
    assert_eq!(model.replays(), Some(Replays { steps: 2, replayed: 1 }));
}

#[test]
fn a_type_with_no_kernel_of_its_own_still_runs() {
    let config = &config(64, 256);
    let random = &mut Random { config, quant: Quant::None };
    assert_matches_the_cpu(config, &mut Converted(random, Dtype::Q3K));
}

#[test]
fn a_plan_that_outgrows_its_buffers_gets_new_graphs() {
    let mut model = load(&gpu(), &config(64, 256), Quant::None).unwrap();
    let tree = Tree::random(&mut Rng::with_seed(0), 3);
    let mut step = |count: u64| {
        let draw = |i: u64| Draw { temperature: 1.0, ..greedy(0, i << 62) };
        let draws = (0..count).map(draw).collect();
        model.forward(&Plan { outputs: vec![2], draws, ..tree.plan(&[0, 1, 2]) }).unwrap()
    };
    let few = step(4);
    assert!(few.is_sorted() && few[0] < few[3]);
    assert_eq!(step(80_000), few.repeat(20_000));
    assert_eq!(step(4), few);
    assert_eq!(model.replays(), Some(Replays { steps: 3, replayed: 1 }));
}

#[test]
fn the_least_recently_used_graph_is_evicted() {
    let gpu = gpu();
    let gpu = Gpu { tuning: Tuning { graph_nodes: 60, ..gpu.tuning }, ..gpu };
    let mut model = load(&gpu, &config(64, 256), Quant::None).unwrap();
    let tree = Tree::random(&mut Rng::with_seed(0), 20);
    let replayed = [20, 3, 20, 10, 20, 3].map(|rows| {
        let draws = vec![greedy(0, 0)];
        model
            .forward(&Plan { outputs: vec![0], draws, ..tree.plan(&Vec::from_iter(0..rows)) })
            .unwrap();
        model.replays().unwrap().replayed
    });
    assert_eq!(replayed, [0, 0, 1, 1, 2, 2], "there is room for two graphs");
}

fn refusal(loaded: Result<Box<dyn Model>>) -> String {
    match loaded {
        Err(Error::Environment(message)) => message,
        other => panic!("{:?}", other.map(|_| "it loaded")),
    }
}

#[test]
fn running_out_of_memory_is_an_error_that_frees_all_that_was_loaded() {
    for memory in [1 << 20, 4 << 20, 6 << 20] {
        let gpu = emulated(memory);
        let message = refusal(load(&gpu, &config(64, 512), Quant::None));
        assert!(message.contains("out of memory") && message.contains("--quant"), "{message}");
        assert_eq!(gpu.driver.free_memory(), Ok(memory as u64));
    }
}

#[test]
fn shapes_that_the_kernels_do_not_take_are_refused_by_name() {
    assert!(refusal(load(&gpu(), &config(80, 256), Quant::None)).contains("heads of size 80"));
    assert!(refusal(load(&gpu(), &config(64, 100), Quant::None)).contains("width of 100"));
}
