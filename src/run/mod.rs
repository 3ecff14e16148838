//! Drives the searches of many problems at once: their replies share the model's batch, and their
//! programs a pool of testers. `fix` is a run of one.

mod driver;
mod fix;
mod footprint;
mod ledger;
mod single;
mod syllabus;
mod testers;

pub use driver::{Crew, Event, Job, drive};
pub use fix::{Fix, Fixed};
pub use ledger::Ledger;
pub use single::{Findings, repair_one};
pub use syllabus::{Sources, Syllabus};
