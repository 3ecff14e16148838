//! Shares one engine among several clients. Each client has its own tickets, its own replies to
//! avoid and its own cost, as if it had the engine to itself.

use std::collections::{BTreeMap, HashMap};

use crate::engine::Engine;
use crate::error::Result;
use crate::generation::{Completion, Cost, Generator, Request, Ticket};

pub type ClientId = u64;

pub struct Multiplexer {
    engine: Engine,
    accounts: HashMap<ClientId, ClientAccount>,
    /// Maps each of the engine's tickets to its client and to that client's own ticket.
    in_flight: BTreeMap<Ticket, (ClientId, Ticket)>,
}

#[derive(Default)]
struct ClientAccount {
    /// Finished requests that the client has not collected yet.
    completions: Vec<Completion>,
    /// The cost of the client's finished requests, plus the steps in which it had any request
    /// running.
    spent: Cost,
}

impl Multiplexer {
    pub fn new(engine: Engine) -> Self {
        Self { engine, accounts: HashMap::new(), in_flight: BTreeMap::new() }
    }

    pub fn is_busy(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Returns whether a client has running requests but nothing to collect, so that its answer
    /// should wait for the next step.
    pub fn must_wait(&self, client: ClientId) -> bool {
        self.accounts.get(&client).is_some_and(|it| it.completions.is_empty())
            && self.tickets(client).next().is_some()
    }

    fn tickets(&self, client: ClientId) -> impl Iterator<Item = (Ticket, Ticket)> {
        let own = self.in_flight.iter().filter(move |(_, (owner, _))| *owner == client);
        own.map(|(&ours, &(_, theirs))| (ours, theirs))
    }

    pub fn submit(&mut self, client: ClientId, theirs: Ticket, request: Request) -> Result<()> {
        let ours = self.engine.submit_for(client, request)?;
        self.accounts.entry(client).or_default();
        self.in_flight.insert(ours, (client, theirs));
        Ok(())
    }

    pub fn step(&mut self) -> Result<()> {
        let before = self.engine.cost();
        let mut busy = Vec::from_iter(self.in_flight.values().map(|it| it.0));
        self.engine.step()?.into_iter().for_each(|completion| self.record_completion(completion));
        let Cost { steps, graph_steps, .. } = self.engine.cost().since(&before);
        busy.sort_unstable();
        busy.dedup();
        for client in busy {
            self.accounts.entry(client).or_default().spent +=
                Cost { steps, graph_steps, ..Cost::default() };
        }
        Ok(())
    }

    fn record_completion(&mut self, completion: Completion) {
        let (client, ticket) =
            self.in_flight.remove(&completion.ticket).expect("it was submitted here");
        let account = self.accounts.entry(client).or_default();
        account.spent += Cost { steps: 0, ..completion.cost };
        account.completions.push(Completion { ticket, ..completion });
    }

    /// Cancels a request and returns its completion. A request that has already finished is
    /// returned too, because the client does not know yet that it has.
    pub fn cancel(&mut self, client: ClientId, theirs: Ticket) -> Vec<Completion> {
        let ours = self.tickets(client).find(|&(_, it)| it == theirs);
        if let Some(completion) = ours.and_then(|(ours, _)| self.engine.cancel(ours)) {
            self.record_completion(completion);
        }
        let completions = &mut self.accounts.entry(client).or_default().completions;
        completions.extract_if(.., |it| it.ticket == theirs).collect()
    }

    pub fn collect(&mut self, client: ClientId) -> Vec<Completion> {
        std::mem::take(&mut self.accounts.entry(client).or_default().completions)
    }

    pub fn cost(&self, client: ClientId) -> Cost {
        let in_flight =
            self.tickets(client).map(|(ours, _)| Cost { steps: 0, ..self.engine.spent_on(ours) });
        in_flight.chain(self.accounts.get(&client).map(|it| it.spent)).sum()
    }

    /// Cancels all of a client's requests and forgets the client. Its entries stay in the KV cache
    /// for later clients to reuse.
    pub fn remove_client(&mut self, client: ClientId) {
        for (ours, _) in self.in_flight.extract_if(.., |_, (owner, _)| *owner == client) {
            self.engine.cancel(ours);
        }
        self.accounts.remove(&client);
    }
}
