//! The benchmarks of `restitch bench`. They time the engine through the same scheduler that repairs
//! use. They work on token ids, so they need no tokenizer.

mod replay;
mod rows;

pub use replay::{Workload, replay};
pub use rows::RowsBench;

use crate::cancel::Cancel;
use crate::engine::{BatchScheduler, Reply};
use crate::error::Result;

/// Steps until every branch has ended.
pub fn drain(scheduler: &mut BatchScheduler, cancel: &Cancel) -> Result<Vec<Reply>> {
    let mut replies = Vec::new();
    while !scheduler.is_idle() {
        cancel.check()?;
        replies.extend(scheduler.step()?);
    }
    replies.sort_by_key(|reply| reply.ticket);
    Ok(replies)
}
