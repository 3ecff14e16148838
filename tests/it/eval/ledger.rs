//! What a run is charged.

use std::collections::HashSet;

use restitch::internals::search::{Feedback, Method, Strategy};
use serde_json::Value;

use super::{Lab, by_luck, doubling, tree_of};

fn ids(attempt: &Value, key: &str) -> Vec<u32> {
    serde_json::from_value(attempt[key].clone()).unwrap()
}

#[test]
fn no_prefix_is_computed_twice_in_trees_or_chains() {
    let chain = Method { programs: 2, feedback: Feedback::Explain, ..Method::new(Strategy::Chain) };
    for method in [tree_of(3, 2, 2), chain] {
        let lab = Lab::new(&doubling(3));
        let made = lab.run("run", &method, &by_luck(0.2, 0.2));
        let (attempts, mut prefixes) = (lab.attempts("run"), HashSet::new());
        assert!(attempts.iter().any(|attempt| ids(attempt, "path").len() > 2));
        for attempt in &attempts {
            let all = [ids(attempt, "prompt_ids"), ids(attempt, "ids")].concat();
            prefixes.extend((1..all.len()).map(|length| all[..length].to_vec()));
        }
        let computed =
            attempts.iter().map(|it| it["computed_tokens"].as_u64().unwrap()).sum::<u64>();
        assert_eq!(computed, made.cost.computed_tokens);
        // A request may compute its prompt's last token again, for the logits.
        assert!(
            (prefixes.len()..=prefixes.len() + attempts.len()).contains(&(computed as usize)),
            "{computed} for {}",
            prefixes.len()
        );
    }
}

#[test]
fn the_ledger_is_the_same_whether_tests_run_fast_or_slowly() {
    let stopping = Method { stop_at_pass: Some(1), ..tree_of(4, 2, 1) };
    for method in [tree_of(3, 2, 1), stopping, Method::new(Strategy::Adaptive)] {
        let ledger = |pause: &str, jobs| {
            let mut tasks = doubling(3);
            for task in &mut tasks {
                task["visible_tests"][0] =
                    format!("import time; time.sleep({pause} * double(1) % 0.07)").into();
            }
            let lab = Lab { jobs, ..Lab::new(&tasks) };
            lab.run("run", &method, &by_luck(0.1, 0.3));
            let keys = ["task_id", "path", "ids", "prompt_tokens", "generated_tokens", "reward"];
            let rows: Vec<_> =
                lab.attempts("run").iter().map(|it| keys.map(|key| it[key].clone())).collect();
            let report = lab.report("run");
            (
                rows,
                ["tokens_per_repair", "billed_per_repair", "sequential_per_repair"]
                    .map(|key| report[key].clone()),
                report["cost"]["cached_tokens"].clone(),
                report["cost"]["computed_tokens"].clone(),
            )
        };
        assert_eq!(ledger("0.00", 4), ledger("0.03", 1), "{:?}", method.strategy);
    }
}
