//! The scheduler, on a deterministic model.

mod exactness;
pub mod fake;
mod recurrence;
mod replay;
mod sampling;
mod scheduling;
