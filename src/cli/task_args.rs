//! The options that choose among a file's tasks.

use std::collections::{BTreeSet, HashSet};
use std::num::NonZeroUsize;

use jiff::civil::Date;

use crate::error::{Error, Result};
use crate::task::{Listed, TaskIndex};

#[derive(clap::Args)]
pub struct TaskArgs {
    /// Only the first N tasks
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Only these tasks
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ids: Vec<String>,
    /// Only tasks from this day on, such as 2024-08-01; LiveCodeBench dates its tasks
    #[arg(long, value_name = "DATE")]
    since: Option<Date>,
    /// Only tasks up to and including this day
    #[arg(long, value_name = "DATE")]
    until: Option<Date>,
}

impl TaskArgs {
    /// Returns the tasks that the flags select, in the file's order.
    pub fn choose<'t, T: Listed>(&self, tasks: &'t [T]) -> Result<Vec<&'t T>> {
        let index = TaskIndex::new(tasks);
        let find = |id: &String| {
            index
                .find(id.trim())
                .map(T::id)
                .map_err(|cause| Error::Input(format!("--ids: {cause}")))
        };
        let ids: HashSet<_> = self.ids.iter().map(find).collect::<Result<_>>()?;
        let mut chosen =
            Vec::from_iter(tasks.iter().filter(|it| ids.is_empty() || ids.contains(it.id())));
        if self.since.or(self.until).is_some() {
            self.keep_in_time(&mut chosen)?;
        }
        chosen.truncate(self.limit.map_or(usize::MAX, usize::from));
        Ok(chosen)
    }

    fn keep_in_time<T: Listed>(&self, tasks: &mut Vec<&T>) -> Result<()> {
        let refuse = |why: String| Error::Input(format!("--since and --until: {why}"));
        let date = |task: &&T| {
            task.date().ok_or_else(|| refuse(format!("task {} has no date; drop them", task.id())))
        };
        let dates = tasks.iter().map(date).collect::<Result<BTreeSet<_>>>()?;
        let span = self.since.unwrap_or(Date::MIN)..=self.until.unwrap_or(Date::MAX);
        tasks.retain(|task| task.date().is_some_and(|date| span.contains(&date)));
        match dates.first().zip(dates.last()) {
            Some((first, last)) if tasks.is_empty() => {
                Err(refuse(format!("no task is left; they date from {first} to {last}")))
            }
            _ => Ok(()),
        }
    }
}
