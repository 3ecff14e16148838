//! Each parser of ours as a function of bytes, which says whether it accepted them and must never
//! panic. The property tests and the targets in .fuzz/ share these.

use restitch::internals::model::Gguf;
use restitch::internals::{Language, Outline, bundle, extract, run, testing};

fn file(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

pub fn task_file(bytes: &[u8]) -> bool {
    let file = file(bytes);
    run::read_tasks(file.path()).inspect(|tasks| _ = run::read_samples(file.path(), tasks)).is_ok()
}

pub fn reply(bytes: &[u8]) -> bool {
    use Language::*;
    let text = String::from_utf8_lossy(bytes);
    for language in [Language::Python, Language::Rust, Language::JavaScript, Language::Cpp] {
        let outline = Outline::of(language, bytes);
        assert!(
            outline.imports_end <= bytes.len()
                && outline
                    .functions
                    .iter()
                    .all(|it| bytes.get(it.range.start..it.head_end).is_some())
        );
    }
    let ways = [Python, Cpp, JavaScript, Rust, Go, Java, Sql]
        .into_iter()
        .flat_map(|language| [(language, None), (language, Some("f"))]);
    ways.filter_map(|(language, wanted)| extract(&text, Some(language), wanted))
        .inspect(|code| assert!(!code.trim().is_empty()))
        .count()
        > 0
}

pub fn test_output(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    assert!(testing::excerpt(&[&text]).chars().count() < 1300);
    assert!(testing::frames(&[&text]).iter().flatten().all(|frame| text.contains(&frame.file)));
    let reports =
        ["probe", "jest", "xml", "tape"].map(|kind| (format!("1.{kind}").into(), text.to_string()));
    testing::read_results(&reports, "").has_runner | testing::read_results(&[], &text).has_runner
}

pub fn gguf(bytes: &[u8]) -> bool {
    Gguf::open(file(bytes).path()).is_ok_and(|gguf| gguf.config().is_ok() & gguf.chat().is_ok())
}

pub fn bundle(bytes: &[u8]) -> bool {
    bundle::read("bundle".as_ref(), bytes, None, &Default::default()).is_ok()
}
