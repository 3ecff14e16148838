//! The scheduler, on a deterministic model.

pub mod blocks;
mod constraint;
mod exactness;
pub mod fake;
mod recurrence;
mod replay;
mod sampling;
mod scheduling;
