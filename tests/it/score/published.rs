//! The field's own files. `benches/judge_sweep.sh` judges all of them; these tests take a few of each.

use restitch::internals::{Language, extract};
use serde_json::Value;

use super::score_files;
use crate::support::{json_lines, shared};

fn rows(path: &str) -> Vec<Value> {
    json_lines(&std::fs::read_to_string(shared(path)).unwrap())
}

#[test]
#[ignore = "reads ../shared/data"]
fn references_pass_and_buggy_programs_fail() {
    let packs = ["python", "js", "cpp", "go", "rust", "java"]
        .map(|language| format!("humanevalpack/{language}.jsonl"));
    let others = [
        "humaneval/HumanEval.jsonl.gz",
        "humanevalplus/HumanEvalPlus.jsonl.gz",
        "humanevalplus/HumanEvalPlus-OriginFmt.jsonl.gz",
        "mbpp/mbpp.jsonl",
        "mbpp/sanitized-mbpp.json",
        "mbppplus/MbppPlus-OriginFmt.jsonl.gz",
        "apps",
        "spider-de/dev.json",
    ];
    let references = others
        .into_iter()
        .chain(packs.iter().map(String::as_str))
        .map(|file| (file, "--reference", true));
    for (file, flag, passed) in
        references.chain(packs.iter().map(|file| (file.as_str(), "--buggy", false)))
    {
        let verdicts =
            score_files(&shared(&format!("data/{file}")), None, &format!("{flag} --limit 2"));
        assert!(
            verdicts.len() == 2 && verdicts.iter().all(|it| it["passed"] == passed),
            "{file} {flag}: {verdicts:?}"
        );
    }
}

#[test]
#[ignore = "reads ../shared/data"]
fn all_664_verdicts_on_codellama_34b_are_reproduced() {
    let mut count = 0;
    for name in ["humaneval", "mbpp"] {
        let file = format!("data/codellama-34b-samples/{name}.jsonl");
        for (verdict, row) in
            score_files(&shared(&file), Some(&shared(&file)), "--timeout 3").iter().zip(rows(&file))
        {
            assert_eq!(verdict["passed"], row["is_solved"], "{verdict}");
            count += 1;
        }
    }
    assert_eq!(count, 664);
}

#[test]
#[ignore = "reads ../shared/data"]
fn extraction_from_codellama_13b_equals_the_published_code_apart_from_blanks_and_demos() {
    let replies = rows("data/codellama-13b-replies/replies.jsonl");
    let differs = |row: &Value| {
        let text = |key: &str| row[key].as_str().unwrap_or_default();
        let ours = extract(
            text("answer"),
            Language::of_task(text("language")),
            text("Signature").split('(').next(),
        )
        .unwrap_or_default();
        let [ours, theirs] =
            [&ours, text("code")].map(|code| code.split_whitespace().collect::<String>());
        assert!(theirs.contains(&ours) && !ours.contains("```"), "{row}");
        ours.is_empty() || theirs.strip_prefix(&ours).is_none_or(|demo| demo.contains("return"))
    };
    let different: Vec<_> =
        (1..).zip(&replies).filter(|(_, row)| differs(row)).map(|(line, _)| line).collect();
    // On these lines the published code starts with a fence or the language's name, and ours does not.
    assert_eq!((replies.len(), different), (99, vec![48, 57, 58, 70]));
}
