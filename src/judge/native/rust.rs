//! Rust: the program is built with one `rustc --test`, against crates that were built beforehand.
//! The test harness runs tests in name order. We add a test whose name sorts last and contains the
//! nonce, so that name in the output proves that all the tests ran.

use std::path::PathBuf;

use super::{BuildRequest, Recipe, TestProgress, command, number_after};
use crate::judge::failure::Failure;
use crate::problem::Outcome;
use crate::sandbox::Finished;
use crate::source::extract::words;

/// The crates that HumanEvalPack's tasks import.
const CRATES: [&str; 3] = ["rand", "regex", "md5"];

pub fn recipe(request: &BuildRequest<'_, '_>) -> Recipe {
    let mut compile =
        command("rustc --edition 2021 --cap-lints allow -C strip=symbols -o program program.rs");
    let mut run = command("./program");
    let mut source = request.code.to_owned();
    let mut files = Vec::new();
    if let Some(tests) = request.tests {
        source +=
            &format!("\ninclude!(\"tests.rs\");\n#[test] fn zz_{}done() {{}}\n", request.nonce);
        files.push(("tests.rs".into(), tests.replace("fn main()", "#[test] fn tests_main()")));
        compile.push("--test".into());
        run.extend(command("--test-threads=1 --nocapture"));
    }
    let built = built_crates();
    if let Some(built) = &built {
        compile.push(format!("-Ldependency={}", built.display()));
        let files: Vec<_> =
            built.read_dir().into_iter().flatten().flatten().map(|file| file.file_name()).collect();
        for name in CRATES.iter().filter(|name| {
            words(&source)
                .chain(words(request.tests.unwrap_or_default()))
                .any(|word| word == **name)
        }) {
            let is_it =
                |file: &&str| file.starts_with(&format!("lib{name}-")) && file.ends_with(".rlib");
            let library = files.iter().filter_map(|file| file.to_str()).find(is_it);
            compile.extend(
                library.map(|file| format!("--extern={name}={}", built.join(file).display())),
            );
        }
    }
    files.push(("program.rs".into(), source));
    Recipe { files, compile, read: built.into_iter().collect(), run, ..Recipe::default() }
}

/// The `deps` folder of a Cargo project that depends on [`CRATES`].
fn built_crates() -> Option<PathBuf> {
    let default = || Some(dirs::cache_dir()?.join("restitch/rust-crates"));
    let project = std::env::var_os("RESTITCH_RUST_CRATES").map(PathBuf::from).or_else(default)?;
    project.join("target/debug/deps").canonicalize().ok()
}

pub fn read(request: &BuildRequest<'_, '_>, finished: &Finished) -> TestProgress {
    let stderr = String::from_utf8_lossy(&finished.stderr);
    if !String::from_utf8_lossy(&finished.stdout).contains("FAILED") {
        return TestProgress::default();
    }
    let Some((_, panic)) = stderr.split_once("panicked at ") else {
        return TestProgress::default();
    };
    let (place, message) = panic.split_once('\n').unwrap_or((panic, ""));
    let message = message.split("\nnote: ").next().unwrap_or_default();
    let Some(line) = number_after(place, "tests.rs:") else {
        let quoted = number_after(place, "program.rs:")
            .and_then(|line| request.code.lines().nth(line.checked_sub(1)?));
        let failure = Failure::error(format!(
            "{message}\n  at {place} {}",
            quoted.unwrap_or_default().trim()
        ));
        return TestProgress { line: None, outcome: Some(Outcome::Error), failure };
    };
    let value =
        |label| message.lines().find_map(|line| Some(line.trim().strip_prefix(label)?.to_owned()));
    let failure =
        Failure { actual: value("left: "), expected: value("right: "), ..Failure::default() };
    TestProgress { line: Some(line), outcome: Some(Outcome::WrongAnswer), failure }
}
