//! What a run shows: estimates with their intervals, as a table, JSON, CSV or a page; and exports.

mod bootstrap;
mod charts;
mod estimate;
mod export;
mod html;
mod story;
mod study;
mod summary;
mod table;
mod versus;
mod words;

pub use bootstrap::{Bootstrap, Estimate};
pub use charts::{svg, training_curve};
pub use estimate::pass_at_k;
#[cfg(feature = "internals")]
pub use estimate::{Point, Seed, Tree};
pub use export::{Format, csv, export};
pub use html::html;
pub use story::{Teller, outcome, story};
pub use study::{Shard, Study};
use summary::Summary;
pub use table::table;

/// Computes the figures of each study and the sentences that describe them. Every study after the
/// first is also compared with the first.
pub fn summarise(studies: &[Study]) -> Vec<Summary<'_>> {
    let summarise_one = |(index, study)| {
        let mut summary = summary::summary(study);
        summary.headline = words::headline(study, &summary);
        summary.caveats = words::caveats(study, &summary);
        if index > 0 {
            summary.versus_first_run = summary::compare(study, &studies[0]);
        }
        summary
    };
    studies.iter().enumerate().map(summarise_one).collect()
}
