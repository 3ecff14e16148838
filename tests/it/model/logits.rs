//! Compares the decoder's logits with those of candle-transformers, and with its own when nothing
//! is cached.

use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use restitch::internals::engine::{RandomStream, Techniques};
use serde_json::json;

use super::tiny::{self, distance, logits_after};
use crate::engine::fake::{NO_DRAFTS, PLAIN, job, run};

fn random_ids(seed: u64, count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.u32(..256)).collect()
}

#[test]
fn logits_equal_candle_transformers_for_each_stored_type_and_variant() {
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    });
    for (dtype, changes) in [
        (DType::F32, json!({})),
        (DType::BF16, json!({ "tie_word_embeddings": true, "num_attention_heads": 2 })),
        (
            DType::F16,
            json!({ "rope_scaling": llama3, "num_attention_heads": 8, "num_key_value_heads": 8 }),
        ),
    ] {
        let config = tiny::config_with(changes);
        let folder = tiny::write(&config, dtype);
        let mut ours = tiny::spy(tiny::load(folder.path(), 1 << 20), PLAIN);

        let shard = |i| {
            candle_core::safetensors::load(
                folder.path().join(format!("model-{i}.safetensors")),
                &Device::Cpu,
            )
            .unwrap()
        };
        let tensors = candle_nn::VarBuilder::from_tensors(
            (0..2).flat_map(shard).collect(),
            DType::F32,
            &Device::Cpu,
        );
        let config = serde_json::from_value::<LlamaConfig>(config).unwrap().into_config(false);
        let theirs = Llama::load(tensors, &config).unwrap();
        for length in [1, 17, 70] {
            let ids = random_ids(1, length);
            let input = Tensor::from_slice(&ids, (1, length), &Device::Cpu).unwrap();
            let mut cache = Cache::new(false, DType::F32, &config, &Device::Cpu).unwrap();
            let expected =
                theirs.forward(&input, 0, &mut cache).unwrap().to_vec2::<f32>().unwrap().remove(0);
            let error = distance(&logits_after(&mut ours, &ids), &expected);
            assert!(error < 1e-4, "{dtype:?}, {length} tokens: off by {error}");
        }
    }
}

#[test]
fn with_experts_and_recurrent_layers_each_branch_has_the_logits_that_it_has_alone() {
    for (config, tight) in [(tiny::granite(), 260 << 11), (tiny::hybrid(), 5400 << 10)] {
        let folder = tiny::write(&config, DType::F32);
        let mut alone = tiny::spy(tiny::load(folder.path(), 1 << 26), PLAIN);
        let mut computed = Vec::new();
        for (kv_memory, draft) in [(1 << 26, 0), (1 << 26, 3), (tight, 0)] {
            let techniques = Techniques { draft: Some(draft), ..NO_DRAFTS };
            let (mut scheduler, seen) = tiny::spy(tiny::load(folder.path(), kv_memory), techniques);
            let mut random = fastrand::Rng::with_seed(5);
            let mut known = vec![random_ids(2, 30).repeat(6)];
            for wave in 0..2 {
                let fork = |branch| {
                    let parent = &known[random.usize(..known.len())];
                    job(&parent[..random.usize(parent.len() / 3..=parent.len())], branch, 0.8, 36)
                };
                let replies =
                    run(&mut scheduler, Vec::from_iter((4 * wave..4 * wave + 4).map(fork)));
                for (branch, reply) in (4 * wave..).zip(replies) {
                    let ids = [reply.prompt, reply.ids].concat();
                    let found =
                        &seen.lock().unwrap()[&RandomStream::new(7, "task", &[branch]).key(35)];
                    let error = distance(found, &logits_after(&mut alone, &ids[..ids.len() - 1]));
                    assert!(
                        error < 2e-4,
                        "{}, branch {branch}: off by {error}",
                        config["model_type"]
                    );
                    known.push(ids);
                }
            }
            computed.push(scheduler.cost().computed_tokens);
        }
        assert!(computed[1] > computed[0], "some drafts were rejected: {computed:?}");
        assert!(
            computed[2] > computed[0],
            "some tokens were evicted and computed again: {computed:?}"
        );
    }
}

#[test]
fn an_8_bit_cache_holds_more_tokens_and_moves_the_logits_little() {
    use restitch::internals::model::weights::Random;
    use restitch::internals::model::{CacheOptions, Config, Decoder, Forward};
    use restitch::internals::ops::{CacheType, cpu};
    let config = &Config::from_json(&tiny::config()).unwrap();
    let [(floats, exact), (bytes, rounded)] =
        [CacheType::Floats, CacheType::Bytes].map(|held_as| {
            let threads = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
            let cpu = cpu::Cpu::new(cpu::Isa::best(), threads.into(), false);
            let cache = CacheOptions { bytes: Some(9 << 20), held_as: Some(held_as) };
            let weights = &mut Random { config, quant: restitch::Quant::None };
            let model = Decoder::load(cpu, config, weights, cache, &Default::default()).unwrap();
            (
                model.limits().slots,
                logits_after(&mut tiny::spy(Box::new(model), PLAIN), &random_ids(1, 70)),
            )
        });
    assert_eq!(bytes * 9, floats * 16);
    let error = distance(&exact, &rounded);
    assert!(error > 0.0 && error < 0.06, "off by {error}");

    let taken = |spare| CacheOptions::default().divide(config, 2, spare).unwrap().1;
    assert_eq!([taken(2 << 20), taken((2 << 20) - 1)], [CacheType::Floats, CacheType::Bytes]);
}

#[test]
fn forks_drafts_eviction_and_recomputation_give_the_logits_of_each_branch_alone() {
    let folder = tiny::write(&tiny::config(), DType::F32);
    let mut alone = tiny::spy(tiny::load(folder.path(), 1 << 20), PLAIN);
    let mut computed = Vec::new();
    // A token takes 2 KiB, so the last cache holds little more than the longest branch.
    for (kv_memory, techniques) in [
        (1 << 20, Techniques { draft: Some(3), ..NO_DRAFTS }),
        (1 << 20, NO_DRAFTS),
        (84 << 11, NO_DRAFTS),
    ] {
        let (mut scheduler, seen) = tiny::spy(tiny::load(folder.path(), kv_memory), techniques);
        let trunk = random_ids(2, 10).repeat(3);
        let prompts = [&trunk[..], &trunk, &trunk[..11], &random_ids(3, 5), &trunk[..29]];
        let mut replies = run(
            &mut scheduler,
            (0..).zip(prompts).map(|(i, prompt)| job(prompt, i, 0.8, 24 - 3 * i as usize)),
        );
        let fork = |i: usize| {
            [&replies[i].prompt[..], &replies[i].ids[..8], &random_ids(4, 2 + i)].concat()
        };
        let children: Vec<_> = (0..5).map(|i| job(&fork(i), 5 + i as u32, 0.8, 12)).collect();
        replies.extend(run(&mut scheduler, children));

        for (branch, reply) in (0..).zip(&replies) {
            for at in (0..reply.ids.len()).step_by(5) {
                let expected =
                    logits_after(&mut alone, &[&reply.prompt[..], &reply.ids[..at]].concat());
                let error = distance(
                    &seen.lock().unwrap()[&RandomStream::new(7, "task", &[branch]).key(at)],
                    &expected,
                );
                assert!(error < 1e-4, "branch {branch}, token {at}: off by {error}");
            }
        }
        computed.push(scheduler.cost().computed_tokens);
    }
    assert!(computed[0] > computed[1], "some drafts were rejected: {computed:?}");
    assert!(computed[2] > computed[1], "some tokens were evicted and computed again: {computed:?}");
}
