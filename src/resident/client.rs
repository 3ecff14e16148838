//! A [`Generator`] whose model is resident.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use super::socket::Home;
use super::wire::{Answer, Ask, Greeting, Line, build};
use crate::error::{Error, Result};
use crate::generation::{Completion, Cost, Finish, Generator, Request, Ticket};

/// A greeting never waits for a step, so a server that takes longer than this is stuck.
const GREETS_WITHIN: Duration = Duration::from_secs(5);

pub struct Client {
    pub greeting: Greeting,
    line: RefCell<Line>,
    log: PathBuf,
    /// They go with the next step, and so start together, as they would in an engine of our own.
    unsent: Vec<(Ticket, Request)>,
    sent: HashSet<Ticket>,
    tickets: u64,
    cost: Cost,
}

impl Client {
    /// `None` if no model is resident.
    pub fn connect(home: &Home) -> Result<Option<Self>> {
        let Some(mut line) = home.connect().map(Line::new) else { return Ok(None) };
        _ = line.stream().set_read_timeout(Some(GREETS_WITHIN));
        let greeting = match line.hear() {
            Ok(greeting) => greeting,
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                return Err(Error::Environment(format!(
                    "the resident model at {} does not answer; end the `restitch serve` process",
                    home.socket().display()
                )));
            }
            // It was just leaving.
            Err(_) => return Ok(None),
        };
        _ = line.stream().set_read_timeout(None);

        Ok(Some(Self {
            greeting,
            line: line.into(),
            log: home.log(),
            unsent: Vec::new(),
            sent: HashSet::new(),
            tickets: 0,
            cost: Cost::default(),
        }))
    }

    /// A server of another build can only be stopped.
    pub fn is_of_this_build(&self) -> bool {
        self.greeting.build == build()
    }

    /// Keeps the server from leaving while this lives, and then for `keep`, or as long as it would have.
    pub fn enter(&self, keep: Option<Duration>) -> Result<()> {
        self.ask(&keep.map_or(Ask::Step(Vec::new()), Ask::Keep)).map(drop)
    }

    /// Returns when the server has hung up.
    pub fn stop(self) {
        _ = self.ask(&Ask::Stop);
    }

    fn ask(&self, ask: &Ask) -> Result<Answer> {
        let mut line = self.line.borrow_mut();
        match line.say(ask).and_then(|()| line.hear()) {
            Ok(Answer::BadInput(why)) => Err(Error::Input(why)),
            Ok(Answer::Failed(why)) => Err(Error::Environment(why)),
            Ok(answer) => Ok(answer),
            Err(_) => Err(Error::Environment(format!(
                "the resident model was stopped or has died; run the command again, which loads it afresh. If `--keep` started it, see {}",
                self.log.display()
            ))),
        }
    }

    fn count(&self, ask: &Ask) -> Result<usize> {
        let Answer::Count(count) = self.ask(ask)? else {
            unreachable!("the server is of this build")
        };
        Ok(count)
    }

    fn completions(&mut self, ask: &Ask) -> Result<Vec<Completion>> {
        let Answer::Completions(completions, cost) = self.ask(ask)? else {
            unreachable!("the server is of this build")
        };
        self.cost = cost;
        completions.iter().for_each(|it| _ = self.sent.remove(&it.ticket));
        Ok(completions)
    }
}

impl Generator for Client {
    fn submit(&mut self, request: Request) -> Result<Ticket> {
        request.sampling.check()?;
        self.tickets += 1;
        self.unsent.push((Ticket(self.tickets), request));
        Ok(Ticket(self.tickets))
    }

    fn step(&mut self) -> Result<Vec<Completion>> {
        let requests = std::mem::take(&mut self.unsent);
        self.sent.extend(requests.iter().map(|(ticket, _)| ticket));
        if self.sent.is_empty() { Ok(Vec::new()) } else { self.completions(&Ask::Step(requests)) }
    }

    fn cancel(&mut self, ticket: Ticket) -> Option<Completion> {
        if let Some((_, request)) = self.unsent.extract_if(.., |it| it.0 == ticket).next() {
            return Some(Completion::new(ticket, &request, "", Finish::Cancelled, Cost::default()));
        }
        self.sent.take(&ticket)?;
        self.completions(&Ask::Cancel(ticket)).ok()?.pop()
    }

    fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        self.count(&Ask::PromptTokens(request.clone().into()))
    }

    fn count_tokens(&self, text: &str) -> Result<usize> {
        self.count(&Ask::CountTokens(text.into()))
    }

    fn context(&self) -> usize {
        self.greeting.holding.context
    }

    fn appetite(&self) -> usize {
        self.greeting.holding.appetite
    }

    fn cache_tokens(&self) -> usize {
        self.greeting.holding.cache_tokens
    }

    fn can_read(&self) -> bool {
        true
    }

    fn cost(&self) -> Cost {
        self.cost
    }
}
