//! The options that choose among a file's tasks.

use std::collections::HashSet;
use std::num::NonZeroUsize;

use crate::error::{Error, Result};
use crate::task::{Index, Task};

#[derive(clap::Args)]
pub struct TaskArgs {
    /// Only the first N tasks
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Only these tasks
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ids: Vec<String>,
}

impl TaskArgs {
    /// In the file's order.
    pub fn choose<'t>(&self, tasks: &'t [Task]) -> Result<Vec<&'t Task>> {
        let index = Index::new(tasks);
        let find = |id: &String| {
            index
                .find(id.trim())
                .map(|task| &task.id)
                .map_err(|cause| Error::Input(format!("--ids: {cause}")))
        };
        let ids: HashSet<_> = self.ids.iter().map(find).collect::<Result<_>>()?;
        let chosen = tasks.iter().filter(|task| ids.is_empty() || ids.contains(&task.id));
        Ok(chosen.take(self.limit.map_or(usize::MAX, usize::from)).collect())
    }
}
