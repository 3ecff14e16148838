//! Prints, in a few lines, the facts that help a person to review a patch.

use super::output::{self, counted, listed};
use crate::session::Review;

const MOST_RIVALS: usize = 2;
const CODE_WIDTH: usize = 70;

pub fn print(review: &Review) {
    if let Some(chance) = review.confidence {
        output::note(format!(
            "about {:.0} in 100 edits that pass in this way are right",
            100.0 * chance
        ));
    }
    if let Some(tests) = review.tests.as_ref().filter(|it| !it.is_empty()) {
        output::note(format!(
            "the changed lines are run by {}: {}",
            counted(tests.len(), "test"),
            listed(tests)
        ));
    }
    match review.untested_lines.as_deref() {
        Some([]) => output::note("every line that it writes in a function is run by some test"),
        Some(lines) => {
            let places = lines.iter().map(|it| format!("{}:{}", it.file, it.line));
            output::note(format!("no test runs these new lines: {}", listed(places)));
        }
        None => {}
    }
    let others = match review.rivals.len() {
        0 => return,
        1 => "1 other patch passes".into(),
        many => format!("{many} other patches pass"),
    };
    output::note(format!("{others} too, so the tests do not settle what is right:"));
    let quoted = |code: &str| match Vec::from_iter(code.split_whitespace()).join(" ") {
        line if line.is_empty() => "nothing".into(),
        line => format!("`{}`", console::truncate_str(&line, CODE_WIDTH, "...")),
    };
    for rival in review.rivals.iter().take(MOST_RIVALS) {
        let differences = rival.iter().map(|it| {
            format!(
                "{} for {} at {}:{}",
                quoted(&it.theirs),
                quoted(&it.ours),
                it.place.file,
                it.place.line
            )
        });
        output::note(format!("  one has {}", listed(differences)));
    }
}
