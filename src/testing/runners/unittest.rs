//! Python's unittest. The probe reports its results and traces its lines, in
//! `probe/restitch_probe.py`.

use std::ffi::OsString;

use super::{Runner, SelectedTests, Selection};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    // With -I, -E or -S, Python does not load the probe, so the command is not recognised.
    is_command: |line| {
        regex!(r"^((uv|poetry|pdm) run )?\S+( -[^\WIES])* -m unittest( |$)").is_match(line)
    },
    select: Some(select),
    is_traced: true,
    is_python: true,
    ..Runner::DEFAULT
};

fn select(words: &[OsString], SelectedTests { names, .. }: &SelectedTests<'_>) -> Selection {
    Selection { at: words.len(), words: names.iter().map(|name| format!("-k{name}")).collect() }
}
