//! The server of a resident model. One thread accepts connections, one thread serves each
//! connection, and the calling thread steps the engine.

use std::collections::HashSet;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::multiplexer::{ClientId, Multiplexer};
use super::socket::{Listener, is_of_this_user};
use super::wire::{ClientMessage, Connection, Greeting, LoadedModel, ServerMessage, build};
use crate::cancel::Cancel;
use crate::engine::{Engine, PromptTokenizer};
use crate::error::Result;
use crate::generation::Generator;

/// How often an idle server checks for its idle timeout and for Ctrl-C.
const TICK: Duration = Duration::from_millis(100);
/// How long to wait for another message after a cancellation. A client cancels its requests one by
/// one, and each would otherwise have to wait for a whole step.
const NEXT_CANCEL: Duration = Duration::from_millis(5);

/// What a connection's thread tells the engine loop.
enum ClientEvent {
    Message(ClientId, ClientMessage, Sender<ServerMessage>),
    Disconnected(ClientId),
}

/// The state that the server's threads share.
struct ServerState {
    greeting: Mutex<Greeting>,
    prompt_tokenizer: PromptTokenizer,
    events: Sender<ClientEvent>,
    /// The open connections, or `None` once the server is shutting down.
    streams: Mutex<Option<Vec<(ClientId, UnixStream)>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Serves clients until one of them stops the server, `cancel` is set, or there has been no client
/// for the duration `keep`.
pub fn serve(
    mut engine: Engine,
    loaded_model: LoadedModel,
    listener: &Listener,
    keep: Duration,
    cancel: &Cancel,
) -> Result<()> {
    let loaded_model = LoadedModel {
        context: engine.context(),
        concurrency: engine.appetite(),
        cache_tokens: engine.cache_tokens(),
        parameters: engine.parameters(),
        can_infill: engine.can_infill(),
        tokens_per_second: engine.tokens_per_second()?,
        ..loaded_model
    };
    let greeting = Greeting {
        build: build(),
        pid: std::process::id(),
        clients: 0,
        keep_seconds: keep.as_secs(),
        loaded_model,
    };
    let (sender, events) = unbounded();
    let socket = listener.bind()?;
    let state = &ServerState {
        greeting: greeting.into(),
        prompt_tokenizer: engine.prompt_tokenizer(),
        events: sender,
        streams: Some(Vec::new()).into(),
    };
    std::thread::scope(|scope| {
        scope.spawn(|| state.accept_connections(&socket, scope));
        // The guard closes all connections even after a panic, so that no client waits for ever.
        let _shutdown = ShutdownGuard(state, listener);
        EngineLoop {
            multiplexer: Multiplexer::new(engine),
            state,
            keep,
            clients: HashSet::new(),
            waiting: Vec::new(),
        }
        .run(events, cancel)
    })
}

struct ShutdownGuard<'a>(&'a ServerState, &'a Listener);

impl Drop for ShutdownGuard<'_> {
    fn drop(&mut self) {
        let streams = lock(&self.0.streams).take().into_iter().flatten();
        streams.for_each(|(_, stream)| _ = stream.shutdown(Shutdown::Both));
        self.1.wake();
    }
}

impl ServerState {
    fn accept_connections<'scope>(
        &'scope self,
        socket: &UnixListener,
        scope: &'scope std::thread::Scope<'scope, '_>,
    ) {
        for (client, stream) in (1..).zip(socket.incoming()) {
            let mut streams = lock(&self.streams);
            let Some(streams) = streams.as_mut() else { return };
            let Some(stream) = stream.ok().filter(is_of_this_user) else { continue };
            streams.extend(stream.try_clone().map(|copy| (client, copy)));
            scope.spawn(move || {
                _ = self.serve_connection(client, Connection::new(stream));
                lock(&self.streams).iter_mut().for_each(|all| all.retain(|it| it.0 != client));
                _ = self.events.send(ClientEvent::Disconnected(client));
            });
        }
    }

    fn serve_connection(&self, client: ClientId, mut connection: Connection) -> Option<()> {
        let greeting = lock(&self.greeting).clone();
        connection.send(&greeting).ok()?;
        let count =
            |count: Result<usize>| count.map_or_else(ServerMessage::from, ServerMessage::Count);
        loop {
            let answer = match connection.receive().ok()? {
                ClientMessage::PromptTokens(request) => {
                    count(self.prompt_tokenizer.prompt_tokens(&request))
                }
                ClientMessage::CountTokens(text) => {
                    count(self.prompt_tokenizer.count_tokens(&text))
                }
                message => {
                    let (sender, answer) = bounded(1);
                    self.events.send(ClientEvent::Message(client, message, sender)).ok()?;
                    answer.recv().ok()?
                }
            };
            connection.send(&answer).ok()?;
        }
    }
}

/// The loop that owns the engine. It alternates between handling clients' messages and running a
/// step.
struct EngineLoop<'a> {
    multiplexer: Multiplexer,
    state: &'a ServerState,
    keep: Duration,
    /// The clients that have sent a message to the engine loop. A connection that only reads the
    /// greeting does not count.
    clients: HashSet<ClientId>,
    /// The clients that get their answers after the next step.
    waiting: Vec<(ClientId, Sender<ServerMessage>)>,
}

impl EngineLoop<'_> {
    fn run(mut self, events: Receiver<ClientEvent>, cancel: &Cancel) -> Result<()> {
        let mut last_used = Instant::now();
        while last_used.elapsed() <= self.keep.max(TICK) || !self.clients.is_empty() {
            let mut timeout = if self.multiplexer.is_busy() { Duration::ZERO } else { TICK };
            while let Ok(event) = events.recv_timeout(timeout) {
                timeout = if matches!(event, ClientEvent::Message(_, ClientMessage::Cancel(_), _)) {
                    NEXT_CANCEL
                } else {
                    Duration::ZERO
                };
                match event {
                    ClientEvent::Message(_, ClientMessage::Stop, _) => return Ok(()),
                    ClientEvent::Message(client, message, answer) => {
                        self.handle(client, message, answer)
                    }
                    ClientEvent::Disconnected(client) if self.clients.remove(&client) => {
                        self.multiplexer.remove_client(client);
                        last_used = Instant::now();
                    }
                    ClientEvent::Disconnected(_) => {}
                }
                let mut greeting = lock(&self.state.greeting);
                greeting.clients = self.clients.len();
                greeting.keep_seconds = self.keep.as_secs();
            }
            cancel.check()?;
            self.multiplexer.step().inspect_err(|error| {
                self.waiting.iter().for_each(|(_, answer)| _ = answer.send(error.clone().into()));
            })?;
            for (client, answer) in self.waiting.drain(..) {
                _ = answer.send(ServerMessage::Completions(
                    self.multiplexer.collect(client),
                    self.multiplexer.cost(client),
                ));
            }
        }
        Ok(())
    }

    fn handle(&mut self, client: ClientId, message: ClientMessage, answer: Sender<ServerMessage>) {
        self.clients.insert(client);
        let multiplexer = &mut self.multiplexer;
        _ = answer.send(match message {
            ClientMessage::Step(requests) => match requests
                .into_iter()
                .try_for_each(|(ticket, it)| multiplexer.submit(client, ticket, it))
            {
                Err(error) => error.into(),
                Ok(()) if multiplexer.must_wait(client) => {
                    return self.waiting.push((client, answer));
                }
                Ok(()) => ServerMessage::Completions(
                    multiplexer.collect(client),
                    multiplexer.cost(client),
                ),
            },
            ClientMessage::Cancel(ticket) => ServerMessage::Completions(
                multiplexer.cancel(client, ticket),
                multiplexer.cost(client),
            ),
            ClientMessage::Keep(keep) => {
                self.keep = keep;
                ServerMessage::Done
            }
            ClientMessage::Stop
            | ClientMessage::PromptTokens(_)
            | ClientMessage::CountTokens(_) => {
                unreachable!("others answer these")
            }
        });
    }
}
