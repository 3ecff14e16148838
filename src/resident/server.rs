//! The resident model's threads: one that accepts, one for each connection, and the loop that steps.

use std::collections::HashSet;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::hall::{Guest, Hall};
use super::socket::{Listener, is_of_this_user};
use super::wire::{Answer, Ask, Greeting, Holding, Line, build};
use crate::cancel::Cancel;
use crate::engine::{Engine, Ruler};
use crate::error::Result;
use crate::generation::Generator;

/// How often an idle server looks at the clock and for Ctrl-C.
const TICK: Duration = Duration::from_millis(100);
/// A client cancels its requests one after another, and each would otherwise wait for a whole step.
const NEXT_CANCEL: Duration = Duration::from_millis(5);

enum Call {
    Asks(Guest, Ask, Sender<Answer>),
    Leaves(Guest),
}

/// What the threads share.
struct Door {
    greeting: Mutex<Greeting>,
    ruler: Ruler,
    calls: Sender<Call>,
    /// The open connections, or `None` once the server is leaving.
    streams: Mutex<Option<Vec<(Guest, UnixStream)>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Serves until it is stopped or cancelled, or has had no client for `keep`.
pub fn serve(
    engine: Engine,
    holding: Holding,
    listener: &Listener,
    keep: Duration,
    cancel: &Cancel,
) -> Result<()> {
    let context = engine.context();
    let appetite = engine.appetite();
    let cache_tokens = engine.cache_tokens();
    let holding = Holding { context, appetite, cache_tokens, ..holding };
    let greeting = Greeting {
        build: build(),
        pid: std::process::id(),
        clients: 0,
        keep_seconds: keep.as_secs(),
        holding,
    };
    let (sender, calls) = unbounded();
    let socket = listener.bind()?;
    let door = &Door {
        greeting: greeting.into(),
        ruler: engine.ruler(),
        calls: sender,
        streams: Some(Vec::new()).into(),
    };
    std::thread::scope(|scope| {
        scope.spawn(|| door.admit(&socket, scope));
        // Even after a panic, the clients must hear that nobody will answer.
        let _closing = Closing(door, listener);
        Host { hall: Hall::new(engine), door, keep, guests: HashSet::new(), waiting: Vec::new() }
            .run(calls, cancel)
    })
}

struct Closing<'a>(&'a Door, &'a Listener);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        let streams = lock(&self.0.streams).take().into_iter().flatten();
        streams.for_each(|(_, stream)| _ = stream.shutdown(Shutdown::Both));
        self.1.knock();
    }
}

impl Door {
    fn admit<'scope>(
        &'scope self,
        socket: &UnixListener,
        scope: &'scope std::thread::Scope<'scope, '_>,
    ) {
        for (guest, stream) in (1..).zip(socket.incoming()) {
            let mut streams = lock(&self.streams);
            let Some(streams) = streams.as_mut() else { return };
            let Some(stream) = stream.ok().filter(is_of_this_user) else { continue };
            streams.extend(stream.try_clone().map(|copy| (guest, copy)));
            scope.spawn(move || {
                _ = self.converse(guest, Line::new(stream));
                lock(&self.streams).iter_mut().for_each(|all| all.retain(|it| it.0 != guest));
                _ = self.calls.send(Call::Leaves(guest));
            });
        }
    }

    fn converse(&self, guest: Guest, mut line: Line) -> Option<()> {
        let greeting = lock(&self.greeting).clone();
        line.say(&greeting).ok()?;
        let count = |count: Result<usize>| count.map_or_else(Answer::from, Answer::Count);
        loop {
            let answer = match line.hear().ok()? {
                Ask::PromptTokens(request) => count(self.ruler.prompt_tokens(&request)),
                Ask::CountTokens(text) => count(self.ruler.count_tokens(&text)),
                ask => {
                    let (sender, answer) = bounded(1);
                    self.calls.send(Call::Asks(guest, ask, sender)).ok()?;
                    answer.recv().ok()?
                }
            };
            line.say(&answer).ok()?;
        }
    }
}

struct Host<'a> {
    hall: Hall,
    door: &'a Door,
    keep: Duration,
    /// Those that have asked for more than the greeting.
    guests: HashSet<Guest>,
    /// Those that are to be answered after the next step.
    waiting: Vec<(Guest, Sender<Answer>)>,
}

impl Host<'_> {
    fn run(mut self, calls: Receiver<Call>, cancel: &Cancel) -> Result<()> {
        let mut last_used = Instant::now();
        while last_used.elapsed() <= self.keep.max(TICK) || !self.guests.is_empty() {
            let mut patience = if self.hall.is_busy() { Duration::ZERO } else { TICK };
            while let Ok(call) = calls.recv_timeout(patience) {
                patience = if matches!(call, Call::Asks(_, Ask::Cancel(_), _)) {
                    NEXT_CANCEL
                } else {
                    Duration::ZERO
                };
                match call {
                    Call::Asks(_, Ask::Stop, _) => return Ok(()),
                    Call::Asks(guest, ask, answer) => self.hear(guest, ask, answer),
                    Call::Leaves(guest) if self.guests.remove(&guest) => {
                        self.hall.dismiss(guest);
                        last_used = Instant::now();
                    }
                    Call::Leaves(_) => {}
                }
                let mut greeting = lock(&self.door.greeting);
                greeting.clients = self.guests.len();
                greeting.keep_seconds = self.keep.as_secs();
            }
            cancel.check()?;
            self.hall.step().inspect_err(|error| {
                self.waiting.iter().for_each(|(_, answer)| _ = answer.send(error.clone().into()));
            })?;
            for (guest, answer) in self.waiting.drain(..) {
                _ = answer
                    .send(Answer::Completions(self.hall.collect(guest), self.hall.cost(guest)));
            }
        }
        Ok(())
    }

    fn hear(&mut self, guest: Guest, ask: Ask, answer: Sender<Answer>) {
        self.guests.insert(guest);
        let hall = &mut self.hall;
        _ = answer.send(match ask {
            Ask::Step(requests) => match requests
                .into_iter()
                .try_for_each(|(ticket, it)| hall.submit(guest, ticket, it))
            {
                Err(error) => error.into(),
                Ok(()) if hall.keeps_waiting(guest) => return self.waiting.push((guest, answer)),
                Ok(()) => Answer::Completions(hall.collect(guest), hall.cost(guest)),
            },
            Ask::Cancel(ticket) => {
                Answer::Completions(hall.cancel(guest, ticket), hall.cost(guest))
            }
            Ask::Keep(keep) => {
                self.keep = keep;
                Answer::Done
            }
            Ask::Stop | Ask::PromptTokens(_) | Ask::CountTokens(_) => {
                unreachable!("others answer these")
            }
        });
    }
}
