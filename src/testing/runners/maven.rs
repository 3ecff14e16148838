//! Maven. It writes XML reports, which `junit` reads.

use std::ffi::OsString;

use super::{Runner, SelectedTests, Selection};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    is_command: |line| line.starts_with("mvn "),
    usual_command: |root| {
        root.join("pom.xml").exists().then_some(("mvn --offline test", "pom.xml"))
    },
    select: Some(select),
    runs_every_test: false,
    result_line: Some(|| regex!(r"Tests run: .*? s(?<failed> <<< FAILURE!)? -+ in (?<name>\S+)")),
    ..Runner::DEFAULT
};

fn select(words: &[OsString], SelectedTests { names, .. }: &SelectedTests<'_>) -> Selection {
    Selection { at: words.len(), words: vec![format!("-Dtest=*#{}", names.join("+"))] }
}
