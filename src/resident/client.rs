//! The client side of a resident model: a [`Generator`] that forwards requests over the server's
//! socket.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use super::socket::SocketDir;
use super::wire::{ClientMessage, Connection, Greeting, ServerMessage, build};
use crate::error::{Error, Result};
use crate::generation::{Completion, Cost, Finish, Generator, Request, Ticket};

/// The server sends its greeting without waiting for a step, so one that takes longer than this is
/// stuck.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Client {
    pub greeting: Greeting,
    connection: RefCell<Connection>,
    log: PathBuf,
    /// Requests are held until the next step and sent together, so that they start in the same
    /// batch, as they would in a local engine.
    unsent: Vec<(Ticket, Request)>,
    sent: HashSet<Ticket>,
    tickets: u64,
    cost: Cost,
}

impl Client {
    /// Connects to the resident model. Returns `None` if there is none.
    pub fn connect(home: &SocketDir) -> Result<Option<Self>> {
        let Some(mut connection) = home.connect().map(Connection::new) else { return Ok(None) };
        _ = connection.stream().set_read_timeout(Some(GREETING_TIMEOUT));
        let greeting = match connection.receive() {
            Ok(greeting) => greeting,
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                return Err(Error::Environment(format!(
                    "the resident model at {} does not answer; end the `restitch serve` process",
                    home.socket().display()
                )));
            }
            // The server was shutting down.
            Err(_) => return Ok(None),
        };
        _ = connection.stream().set_read_timeout(None);

        Ok(Some(Self {
            greeting,
            connection: connection.into(),
            log: home.log(),
            unsent: Vec::new(),
            sent: HashSet::new(),
            tickets: 0,
            cost: Cost::default(),
        }))
    }

    /// Returns whether the server runs the same binary as this process. A server of another build
    /// can only be stopped.
    pub fn is_of_this_build(&self) -> bool {
        self.greeting.build == build()
    }

    /// Registers as a client, which keeps the server running while this value exists. If `keep` is
    /// given, it replaces the server's idle timeout.
    pub fn enter(&self, keep: Option<Duration>) -> Result<()> {
        self.ask(&keep.map_or(ClientMessage::Step(Vec::new()), ClientMessage::Keep)).map(drop)
    }

    /// Stops the server, and returns when it has closed the connection.
    pub fn stop(self) {
        _ = self.ask(&ClientMessage::Stop);
    }

    fn ask(&self, ask: &ClientMessage) -> Result<ServerMessage> {
        let mut connection = self.connection.borrow_mut();
        match connection.send(ask).and_then(|()| connection.receive()) {
            Ok(ServerMessage::BadInput(why)) => Err(Error::Input(why)),
            Ok(ServerMessage::Failed(why)) => Err(Error::Environment(why)),
            Ok(answer) => Ok(answer),
            Err(_) => Err(Error::Environment(format!(
                "the resident model was stopped or has died; run the command again, which loads it afresh. If `--keep` started it, see {}",
                self.log.display()
            ))),
        }
    }

    fn count(&self, ask: &ClientMessage) -> Result<usize> {
        let ServerMessage::Count(count) = self.ask(ask)? else {
            unreachable!("the server is of this build")
        };
        Ok(count)
    }

    fn completions(&mut self, ask: &ClientMessage) -> Result<Vec<Completion>> {
        let ServerMessage::Completions(completions, cost) = self.ask(ask)? else {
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
        if self.sent.is_empty() {
            Ok(Vec::new())
        } else {
            self.completions(&ClientMessage::Step(requests))
        }
    }

    fn cancel(&mut self, ticket: Ticket) -> Option<Completion> {
        if let Some((_, request)) = self.unsent.extract_if(.., |it| it.0 == ticket).next() {
            return Some(Completion::new(ticket, &request, "", Finish::Cancelled, Cost::default()));
        }
        self.sent.take(&ticket)?;
        self.completions(&ClientMessage::Cancel(ticket)).ok()?.pop()
    }

    fn prompt_tokens(&self, request: &Request) -> Result<usize> {
        self.count(&ClientMessage::PromptTokens(request.clone().into()))
    }

    fn count_tokens(&self, text: &str) -> Result<usize> {
        self.count(&ClientMessage::CountTokens(text.into()))
    }

    fn context(&self) -> usize {
        self.greeting.loaded_model.context
    }

    fn appetite(&self) -> usize {
        self.greeting.loaded_model.concurrency
    }

    fn cache_tokens(&self) -> usize {
        self.greeting.loaded_model.cache_tokens
    }

    fn can_read(&self) -> bool {
        true
    }

    fn can_constrain(&self) -> bool {
        true
    }

    fn can_infill(&self) -> bool {
        self.greeting.loaded_model.can_infill
    }

    fn parameters(&self) -> Option<u64> {
        self.greeting.loaded_model.parameters
    }

    fn tokens_per_second(&mut self) -> Result<Option<f64>> {
        Ok(self.greeting.loaded_model.tokens_per_second)
    }

    fn cost(&self) -> Cost {
        self.cost
    }
}
