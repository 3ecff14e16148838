//! Files that a release wrote open whole in this one. The fixtures are never made again.

use std::path::Path;

use crate::model::tiny;
use crate::support::{exits, tree};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

#[test]
fn a_run_of_format_1() {
    let home = tree(&[("run", fixture("format-1.run"))]);
    let ask = |line: &str| exits(0, tiny::command(home.path()).args(line.split(' '))).json();
    let (attempts, then) = (
        ask("export run --format attempts"),
        crate::support::json_lines(str::from_utf8(&fixture("format-1.attempts.jsonl")).unwrap()),
    );
    assert!(then.len() > 2 && attempts.len() == then.len());
    for (now, then) in attempts.iter().zip(then) {
        assert!(then.as_object().unwrap().iter().all(|(key, value)| now[key] == *value), "{now}");
    }
    let report = &ask("report run --json")[0];
    assert_eq!(
        report["cost"]["generated_tokens"],
        attempts.iter().map(|it| it["generated_tokens"].as_u64().unwrap()).sum::<u64>()
    );
    assert_eq!(
        (&report["settings"]["strategy"], &report["sittings"][0]["version"]),
        (&"tree".into(), &"0.1.0".into())
    );
}

#[test]
fn a_bundle_of_format_1() {
    let home = tree(&[("tar", fixture("seeds/bundle/format-1.tar"))]);
    for line in
        ["model unpack tar", "model verify speck", "generate hi --max-tokens 2 --model speck"]
    {
        exits(0, tiny::command(home.path()).args(line.split(' ')));
    }
}
