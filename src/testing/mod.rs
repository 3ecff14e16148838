//! Running a project's test command and reading its results.
//!
//! `suite` runs the command in the sandbox, on any version of the code. `probe` makes each test
//! runner write a report, and `runners` reads the reports into one `Results` type. `progress` follows
//! a run while it goes on, and `warm` is a faster way to run a few Python tests.

pub mod command;
pub mod git;
pub mod invocation;
pub mod line_counts;
pub mod objects;
pub mod output;
pub mod probe;
pub mod progress;
pub mod results;
pub mod run;
pub mod runners;
pub mod suite;
pub mod usual;
pub mod warm;
pub mod worker;
