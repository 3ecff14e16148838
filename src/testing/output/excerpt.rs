//! Shortens a failing run's output for a prompt.
//!
//! The least informative lines are dropped first, so the assertion is kept however long the
//! traceback around it is.

use std::collections::HashSet;

use crate::source::clip;
use crate::text::regex;

/// The most characters of a run, and of one of its lines, that a prompt carries.
const EXCERPT: usize = 900;
const LINE: usize = 240;
const FAILURES_SHOWN: usize = 2;
/// The most distinct errors that are kept, and the most failures that are searched for them.
const MOST_ERRORS: usize = 8;
const FAILURES_COMPARED: usize = 100;
/// The lines of a message beyond this many are probably a diff, and matter less.
const MESSAGE_LINES: usize = 5;

/// The first few failures, shortened and without the runner's boilerplate.
pub fn excerpt(failures: &[&str]) -> String {
    let mut shown = Vec::new();
    let mut room = EXCERPT;
    for failure in failures.iter().take(FAILURES_SHOWN) {
        if room < EXCERPT / 2 {
            break;
        }
        let lines = informative_lines(failure);
        let mut order = Vec::from_iter(distances_from_error(&lines).into_iter().zip(0..));
        order.sort_unstable();
        let fits = |&at: &usize| {
            room.checked_sub(lines[at].chars().count() + 1).map(|left| room = left).is_some()
        };
        let mut kept: Vec<usize> = order.into_iter().map(|(_, at)| at).filter(fits).collect();
        kept.sort_unstable();
        shown.extend(kept.into_iter().map(|at| lines[at].clone()));
    }
    shown.join("\n")
}

/// An excerpt of each of the first failures that differ in more than their numbers and strings.
pub fn distinct_errors<'a>(failures: &[&'a str]) -> Vec<String> {
    let mut seen = HashSet::new();
    let is_new = |failure: &&&'a str| {
        let messages = failure.lines().filter(|line| is_message(line)).take(2);
        let gist = Vec::from_iter(
            messages.map(|it| regex!(r#"\d+|'[^']* [^']*'|"[^"]*""#).replace_all(it, "")),
        );
        let place = regex!(r"[\w./-]+\.\w+(:|\x22, line )\d+").find_iter(failure).last();
        seen.insert((gist, place.map(|it| it.as_str())))
    };
    let distinct = failures.iter().take(FAILURES_COMPARED).filter(is_new);
    distinct.take(MOST_ERRORS).map(|failure| excerpt(&[failure])).collect()
}

/// Whether a line says what went wrong.
fn is_message(line: &str) -> bool {
    regex!(
        r"^E |^\s*(\w+\.)*\w*(Error|Exception)\b|^\s*(expected|actual|left|right|error)\b|panicked|^\s*not ok |assertion|(?i:\b(got|want|expected)\b)"
    ).is_match(line)
}

/// The lines of a failure, without the runner's boilerplate or the source code that it lists.
pub fn informative_lines<'a>(failure: &'a str) -> Vec<String> {
    let boilerplate = regex!(
        r"(?x)^E?[-=_^~.\ |]*$ | \[\ *\d+%\]$ | ^Traceback\ \(most | ^\s*(duration_ms|failureType|code|location|type|name|operator|stack):\  | ^note:\ (run\ with|Some\ details)
        | ^E\s+(Use\ -v|\?\ ) | node:internal|node:async_hooks|node_modules/|/rustc/|/_pytest/|/pluggy/ | ^\s+at\ (org\.junit|java\.base|org\.apache) | ^\s+(Compiling|Running|Finished)\  | ^\[INFO\] | ^\s+\d+:\ (core|std|rust|__rust)"
    );
    // pytest lists the whole function of each frame. The prompt has its own view of the code.
    let is_listed = regex!(r"(?m)^> ").is_match(failure) && failure.starts_with('_');
    let mut previous = "";
    let is_own = |line: &&'a str| {
        let above = std::mem::replace(&mut previous, line);
        let is_source = line.starts_with("    ") && !regex!(r"\.py:\d+: in ").is_match(above);
        let is_runners = line.starts_with("    ") && regex!(r"/(_pytest|pluggy)/").is_match(above);
        !(boilerplate.is_match(line) || is_listed && is_source || is_runners)
    };
    let tidy = |line| {
        let line = regex!(r"^_+ (.+) _+$").replace(line, "FAIL: $1");
        // An object's address costs tokens, and would make each run's prompt another.
        clip(&regex!(r" at 0x[0-9a-f]{6,}>").replace_all(&line, ">"), LINE)
    };
    failure.lines().filter(is_own).map(tidy).collect()
}

/// For each line, how far it is from one that says what went wrong.
fn distances_from_error(lines: &[String]) -> Vec<usize> {
    let mut run = 0_usize;
    let own = lines.iter().enumerate().map(|(at, line)| {
        run = if is_message(line) { run + 1 } else { 0 };
        match run {
            0 if line.starts_with("> ") => 1,
            // If no line looks like an error message, the first and last lines are the most
            // informative.
            0 if at == 0 => 0,
            0 if at + 1 == lines.len() => 2,
            0 => usize::MAX,
            run => run.saturating_sub(MESSAGE_LINES),
        }
    });
    let mut far: Vec<usize> = own.collect();
    for at in 1..far.len() {
        far[at] = if far[at] == usize::MAX { far[at - 1] + 2 } else { far[at] };
    }
    for at in (1..far.len()).rev() {
        far[at - 1] = far[at - 1].min(far[at] + 2);
    }
    far
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_still_heads_its_failure_and_addresses_are_left_out() {
        let output = "_ test_a[x y] _\n\n    def test_a():\n>       f()\n_ _ _ _ \nx = <A object at 0x7f81ee88e150>\nE   KeyError\n";
        let shown = "FAIL: test_a[x y]\n>       f()\nx = <A object>\nE   KeyError";
        assert_eq!(excerpt(&[output]), shown);
    }

    #[test]
    fn the_assertion_stays_wherever_it_is_in_a_long_failure() {
        let filler =
            |what: &str| format!("{what} that says nothing of the failure at all\n").repeat(60);
        let pytest = format!(
            "____ test_sum ____\n{}>       assert total([1]) == 1\nE       assert 2 == 1\n{}",
            filler("    source"),
            filler("output")
        );
        let tape = format!(
            "{}not ok 61 should be equal\n  ---\n    expected: 1\n    actual:   2\n  ...\n{}",
            filler("ok 1"),
            filler("ok 62")
        );
        for (output, wanted) in
            [(pytest, ["total([1])", "assert 2 == 1"]), (tape, ["not ok 61", "actual:   2"])]
        {
            let shown = excerpt(&[&output]);
            assert!(
                wanted.iter().all(|it| shown.contains(it)) && shown.len() <= EXCERPT,
                "{shown}"
            );
        }
    }
}
