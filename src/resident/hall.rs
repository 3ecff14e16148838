//! One engine, shared among clients so that each seems to have it alone: its own tickets, vetoes and cost.

use std::collections::{BTreeMap, HashMap};

use crate::engine::Engine;
use crate::error::Result;
use crate::generation::{Completion, Cost, Generator, Request, Ticket};

pub type Guest = u64;

pub struct Hall {
    engine: Engine,
    accounts: HashMap<Guest, Account>,
    /// For each of the engine's tickets, whose it is and what they call it.
    under_way: BTreeMap<Ticket, (Guest, Ticket)>,
}

#[derive(Default)]
struct Account {
    /// Those that have yet to be collected.
    completions: Vec<Completion>,
    /// On requests that have ended, and in the steps that any request took part in.
    spent: Cost,
}

impl Hall {
    pub fn new(engine: Engine) -> Self {
        Self { engine, accounts: HashMap::new(), under_way: BTreeMap::new() }
    }

    pub fn is_busy(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// Whether a guest has nothing to collect, and something that a step would move on.
    pub fn keeps_waiting(&self, guest: Guest) -> bool {
        self.accounts.get(&guest).is_some_and(|it| it.completions.is_empty())
            && self.tickets(guest).next().is_some()
    }

    fn tickets(&self, guest: Guest) -> impl Iterator<Item = (Ticket, Ticket)> {
        let own = self.under_way.iter().filter(move |(_, (owner, _))| *owner == guest);
        own.map(|(&ours, &(_, theirs))| (ours, theirs))
    }

    pub fn submit(&mut self, guest: Guest, theirs: Ticket, request: Request) -> Result<()> {
        let ours = self.engine.submit_for(guest, request)?;
        self.accounts.entry(guest).or_default();
        self.under_way.insert(ours, (guest, theirs));
        Ok(())
    }

    pub fn step(&mut self) -> Result<()> {
        let before = self.engine.cost();
        let mut busy = Vec::from_iter(self.under_way.values().map(|it| it.0));
        self.engine.step()?.into_iter().for_each(|completion| self.settle(completion));
        let Cost { steps, graph_steps, .. } = self.engine.cost().since(&before);
        busy.sort_unstable();
        busy.dedup();
        for guest in busy {
            self.accounts.entry(guest).or_default().spent +=
                Cost { steps, graph_steps, ..Cost::default() };
        }
        Ok(())
    }

    fn settle(&mut self, completion: Completion) {
        let (guest, ticket) =
            self.under_way.remove(&completion.ticket).expect("it was submitted here");
        let account = self.accounts.entry(guest).or_default();
        account.spent += Cost { steps: 0, ..completion.cost };
        account.completions.push(Completion { ticket, ..completion });
    }

    /// Ends a request, and hands it over even if it had ended by itself, since its guest has not heard of that.
    pub fn cancel(&mut self, guest: Guest, theirs: Ticket) -> Vec<Completion> {
        let ours = self.tickets(guest).find(|&(_, it)| it == theirs);
        if let Some(completion) = ours.and_then(|(ours, _)| self.engine.cancel(ours)) {
            self.settle(completion);
        }
        let completions = &mut self.accounts.entry(guest).or_default().completions;
        completions.extract_if(.., |it| it.ticket == theirs).collect()
    }

    pub fn collect(&mut self, guest: Guest) -> Vec<Completion> {
        std::mem::take(&mut self.accounts.entry(guest).or_default().completions)
    }

    pub fn cost(&self, guest: Guest) -> Cost {
        let under_way =
            self.tickets(guest).map(|(ours, _)| Cost { steps: 0, ..self.engine.spent_on(ours) });
        under_way.chain(self.accounts.get(&guest).map(|it| it.spent)).sum()
    }

    /// Frees all that a guest had under way. Its KV stays, for whoever comes next.
    pub fn dismiss(&mut self, guest: Guest) {
        for (ours, _) in self.under_way.extract_if(.., |_, (owner, _)| *owner == guest) {
            self.engine.cancel(ours);
        }
        self.accounts.remove(&guest);
    }
}
