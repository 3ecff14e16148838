//! Recurrent layers under the KV tree. The fake model checks that every row is given its whole past.

use fastrand::Rng;
use restitch::internals::engine::{BatchScheduler, DecodeJob, Techniques};

use super::fake::{Fake, NO_DRAFTS, PLAIN, VOCABULARY, ids, job, run};

fn text(random: &mut Rng, length: usize) -> Vec<u32> {
    (0..length).map(|_| random.u32(..VOCABULARY as u32)).collect()
}

fn scheduler(
    slots: usize,
    rows: usize,
    [traces, states]: [usize; 2],
    techniques: Techniques,
) -> BatchScheduler {
    BatchScheduler::new(Box::new(Fake::new(slots, rows).recurrent(traces, states)), techniques)
}

#[test]
fn forks_drafts_readings_and_eviction_change_no_reply_however_little_is_remembered() {
    let mut recomputed = 0;
    for seed in 0..12 {
        let random = &mut Rng::with_seed(seed);
        let pools = [random.usize(256..500), random.usize(2..6)];
        let slots = random.usize(600..1500);
        let rows = [7, 40, 300][seed as usize % 3];
        let techniques = Techniques { draft: Some(random.usize(..6)), ..NO_DRAFTS };
        let mut tight = scheduler(slots, rows, pools, techniques);
        let mut ample = Fake::scheduler(slots, rows, techniques);
        let mut alone = Fake::scheduler(4000, 128, PLAIN);
        let mut known = vec![text(random, 380)];
        for wave in 0..3 {
            let forks = Vec::from_iter((0..6).map(|_| {
                let parent = &known[random.usize(..known.len())];
                let kept = random.usize(2..=parent.len().min(420));
                let read = if random.u8(..4) == 0 { random.usize(1..kept) } else { 0 };
                ([&parent[..kept], &text(random, 2)].concat(), read, random.usize(1..150))
            }));
            let jobs = || {
                (6 * wave..).zip(&forks).map(|(branch, (prompt, read, length))| DecodeJob {
                    read: *read,
                    ..job(prompt, branch, 0.8, *length)
                })
            };
            let found = run(&mut tight, jobs());
            let expected = run(&mut alone, jobs());
            tight.check_integrity();
            assert!(
                found
                    .iter()
                    .map(|it| (&it.ids, &it.logprobs))
                    .eq(expected.iter().map(|it| (&it.ids, &it.logprobs))),
                "seed {seed}"
            );
            known.extend(found.into_iter().map(|reply| [reply.prompt, reply.ids].concat()));
            run(&mut ample, jobs());
        }
        recomputed += usize::from(tight.cost().computed_tokens > ample.cost().computed_tokens);
    }
    assert!(recomputed > 6, "the pools were too large to be tested");
}

/// The cache has the size that it would have for the 27B model on a 24 GB GPU.
#[test]
fn twenty_four_forks_of_a_function_compute_no_row_twice() {
    let random = &mut Rng::with_seed(0);
    let prompt = 3000;
    let function = 300;
    let all = text(random, prompt + function);
    let mut scheduler = scheduler(20_000, 1280, [1500, 8], NO_DRAFTS);
    run(&mut scheduler, [DecodeJob { read: function, ..job(&all, 0, 0.0, 1) }]);
    let forks = (0..24).map(|fork| {
        let at = prompt + fork * (function - 1) / 23;
        job(&[&all[..at], &[(all[at] + 1) % VOCABULARY as u32]].concat(), 1, 0.0, 48)
    });
    assert!(ids(run(&mut scheduler, forks)).iter().all(|reply| reply.len() == 48));
    assert_eq!(scheduler.cost().computed_tokens as usize, all.len() - 1 + 24 * 48);
}

#[test]
fn a_prompt_that_shares_the_start_of_a_long_one_resumes_near_where_they_part() {
    let all = text(&mut Rng::with_seed(0), 3000);
    let mut scheduler = scheduler(20_000, 128, [512, 16], NO_DRAFTS);
    run(&mut scheduler, [job(&all, 0, 0.0, 1)]);
    let cost = run(&mut scheduler, [job(&all[..1800], 1, 0.0, 1)])[0].cost;
    assert!(
        cost.cached_tokens > 1200 && cost.cached_tokens + cost.computed_tokens == 1800,
        "{cost:?}"
    );
}
