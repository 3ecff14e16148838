//! Sharing, eviction, preemption and cancellation, and how each is counted.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use restitch::internals::engine::Techniques;
use restitch::{Error, Finish};

use super::fake::{Fake, NO_DRAFTS, PLAIN, ids, job, ragged, run};

const PROMPT: [u32; 10] = [0, 1, 2, 3, 4, 5, 0, 1, 2, 3];

#[test]
fn greedy_siblings_cost_one_branch_and_the_first_pays() {
    let mut scheduler = Fake::scheduler(100, 64, NO_DRAFTS);
    let replies = run(&mut scheduler, (0..5).map(|branch| job(&PROMPT, branch, 0.0, 8)));
    let counts: Vec<_> =
        replies.iter().map(|r| (r.cost.computed_tokens, r.cost.cached_tokens)).collect();
    assert_eq!(counts, [(17, 0), (0, 10), (0, 10), (0, 10), (0, 10)]);
    let cost = scheduler.cost();
    assert_eq!(
        (cost.prompt_tokens, cost.generated_tokens, cost.computed_tokens, cost.steps),
        (50, 40, 17, 8)
    );
}

#[test]
fn a_child_of_a_finished_reply_computes_only_what_is_new() {
    let mut scheduler = Fake::scheduler(100, 64, NO_DRAFTS);
    let parent = run(&mut scheduler, [job(&PROMPT, 0, 0.8, 8)]).remove(0);
    let child =
        run(&mut scheduler, [job(&[&PROMPT[..], &parent.ids, &[4, 4]].concat(), 1, 0.8, 1)])
            .remove(0);
    // The parent's last token was sampled but never went through the model.
    assert_eq!((child.cost.cached_tokens, child.cost.computed_tokens), (17, 3));
}

#[test]
fn a_prompt_that_is_all_cached_computes_its_last_token_again_for_logits() {
    let mut scheduler = Fake::scheduler(100, 64, NO_DRAFTS);
    let [first, again] =
        [0, 0].map(|branch| run(&mut scheduler, [job(&PROMPT, branch, 0.8, 1)]).remove(0));
    assert_eq!((again.cost.cached_tokens, again.cost.computed_tokens), (9, 1));
    assert_eq!(first.ids, again.ids);
}

#[test]
fn a_long_prompt_is_read_in_chunks_while_an_older_branch_decodes() {
    let mut scheduler = Fake::scheduler(200, 11, NO_DRAFTS);
    let replies = run(&mut scheduler, [job(&[1], 0, 0.8, 10), job(&[2; 100], 1, 0.8, 1)]);
    assert_eq!(
        (replies[0].cost.steps, replies[1].cost.steps, scheduler.cost().steps),
        (10, 10, 10)
    );
}

#[test]
fn a_tight_cache_preempts_and_the_recomputation_is_charged() {
    let jobs = || (0..4).map(|branch| job(&[branch], branch, 0.8, 30));
    let mut roomy = Fake::scheduler(200, 64, NO_DRAFTS);
    let mut tight = Fake::scheduler(40, 64, NO_DRAFTS);
    assert_eq!(ids(run(&mut roomy, jobs())), ids(run(&mut tight, jobs())));
    assert_eq!(roomy.cost().computed_tokens, 120);
    assert!(tight.cost().computed_tokens > 120);
    assert_eq!(tight.cost().cached_tokens, 0);
}

#[test]
fn a_cancelled_branch_is_charged_and_its_twin_goes_on() {
    let mut scheduler = Fake::scheduler(100, 64, NO_DRAFTS);
    let [first, _] = [0, 1].map(|branch| scheduler.submit(job(&PROMPT, branch, 0.0, 8)).unwrap());
    (0..3).for_each(|_| assert!(scheduler.step().unwrap().is_empty()));
    let cancelled = scheduler.cancel(first).unwrap();
    assert_eq!((cancelled.finish, cancelled.ids.len()), (Finish::Cancelled, 3));
    assert!(scheduler.cancel(first).is_none());
    assert!(run(&mut scheduler, [])[0].ids.starts_with(&cancelled.ids));
    assert_eq!(scheduler.cost().generated_tokens, 11);
}

#[test]
fn a_prompt_that_cannot_fit_is_refused_and_a_reply_ends_with_the_cache() {
    let mut scheduler = Fake::scheduler(20, 64, Techniques::default());
    let refusal = scheduler.submit(job(&[1; 20], 0, 0.8, 5));
    assert!(matches!(refusal, Err(Error::Input(why)) if why.contains("--kv-memory")));
    let reply = run(&mut scheduler, [job(&PROMPT, 0, 0.8, 500)]).remove(0);
    assert_eq!((reply.finish, reply.ids.len()), (Finish::Length, 10));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_the_traffic_each_branch_says_what_it_says_alone(
        (slots, rows) in (36usize..120, 1usize..40),
        (sharing, twins, draft) in (prop::bool::weighted(0.8), any::<bool>(), 0usize..5),
        // Each request has a prompt, a number of steps to run after submitting it, and a flag that
        // says whether to cancel it then.
        arrivals in prop::collection::vec((prop::collection::vec(0u32..2, 1..16), 0..6, prop::bool::weighted(0.15)), 1..12),
    ) {
        let mut scheduler = Fake::scheduler(slots, rows, Techniques { sharing, twins, draft: Some(draft) });
        let job = |index: usize| ragged(job(&arrivals[index].0, index as u32, 0.8, 20));
        let mut replies = Vec::new();
        for (index, &(_, steps, cancel)) in arrivals.iter().enumerate() {
            let ticket = scheduler.submit(job(index)).unwrap();
            for _ in 0..steps {
                replies.extend(scheduler.step().unwrap());
                scheduler.check_integrity();
            }
            replies.extend(cancel.then(|| scheduler.cancel(ticket)).flatten());
        }
        while !scheduler.is_idle() {
            replies.extend(scheduler.step().unwrap());
            scheduler.check_integrity();
        }
        replies.sort_by_key(|reply| reply.ticket);
        prop_assert_eq!(replies.len(), arrivals.len());
        for (index, reply) in replies.iter().enumerate() {
            let alone = run(&mut Fake::scheduler(100, 64, PLAIN), [job(index)]).remove(0);
            prop_assert!(alone.ids.starts_with(&reply.ids));
            prop_assert!(reply.finish == Finish::Cancelled || reply.ids == alone.ids);
        }
        let computed: u64 = replies.iter().map(|reply| reply.cost.computed_tokens).sum();
        prop_assert_eq!(computed, scheduler.cost().computed_tokens);
    }
}
