//! Turns run files into results. This module computes statistics with confidence intervals,
//! presents them as a table, JSON, CSV or an HTML page, and exports runs for other tools.

mod bootstrap;
mod charts;
mod estimate;
mod export;
mod html;
mod repair_log;
mod sentences;
mod study;
mod summary;
mod table;
mod versus;

pub use bootstrap::{Bootstrap, Interval};
pub use charts::{svg, training_curve};
pub use estimate::pass_at_k;
#[cfg(feature = "internals")]
pub use estimate::{Expectation, RepairTree, SeedProgram};
pub use export::{ExportFormat, csv, export};
pub use html::html;
pub use repair_log::{RepairRenderer, outcome, render_repair};
pub use study::{Shard, Study};
use summary::Summary;
pub use table::table;

/// Computes the figures of each study and the sentences that describe them. Every study after the
/// first is also compared with the first.
pub fn summarise(studies: &[Study]) -> Vec<Summary<'_>> {
    let summarise_one = |(index, study)| {
        let mut summary = summary::summary(study);
        summary.headline = sentences::headline(study, &summary);
        summary.caveats = sentences::caveats(study, &summary);
        if index > 0 {
            summary.versus_first_run = summary::compare(study, &studies[0]);
        }
        summary
    };
    studies.iter().enumerate().map(summarise_one).collect()
}
