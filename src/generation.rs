//! The interface between the repair loop and a language model: the [`Generator`] trait, and its
//! requests and replies as plain data. The same interface serves a model in this process, a
//! resident model and a remote server.

use serde::{Deserialize, Serialize};

use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// The number of KV cache slots that is assumed for a turn whose length is not known yet.
pub(crate) const TURN_TOKENS: usize = 256;

/// Writes replies, many at a time. No method waits for a whole reply.
///
/// A generator of your own needs only to write text:
///
/// ```
/// use restitch::{Completion, Cost, Finish, Generator, Request, Result, Ticket};
///
/// /// Answers every request with one word.
/// #[derive(Default)]
/// struct Parrot {
///     done: Vec<Completion>,
///     spent: Cost,
/// }
///
/// impl Generator for Parrot {
///     fn submit(&mut self, request: Request) -> Result<Ticket> {
///         let (ticket, mut cost) = (Ticket(self.spent.generated_tokens), Cost::default());
///         cost.generated_tokens = 1;
///         self.spent += cost;
///         self.done.push(Completion::new(ticket, &request, "pass", Finish::End, cost));
///         Ok(ticket)
///     }
///     fn step(&mut self) -> Result<Vec<Completion>> {
///         Ok(std::mem::take(&mut self.done))
///     }
///     fn cancel(&mut self, ticket: Ticket) -> Option<Completion> {
///         self.done.extract_if(.., |it| it.ticket == ticket).next()
///     }
///     fn prompt_tokens(&self, request: &Request) -> Result<usize> {
///         request.prompt.turns().iter().map(|turn| self.count_tokens(turn.text())).sum()
///     }
///     fn count_tokens(&self, text: &str) -> Result<usize> {
///         Ok(text.split_whitespace().count())
///     }
///     fn context(&self) -> usize {
///         4096
///     }
///     fn cost(&self) -> Cost {
///         self.spent
///     }
/// }
///
/// let (mut parrot, mut request) = (Parrot::default(), Request::new(restitch::Prompt::Chat(vec![])));
/// request.reply_prefix = "def f(): ".into();
/// parrot.submit(request)?;
/// assert_eq!(parrot.step()?[0].text, "def f(): pass");
/// # Ok::<(), restitch::Error>(())
/// ```
pub trait Generator {
    /// Queues a request. Work happens in [`step`](Self::step).
    fn submit(&mut self, request: Request) -> Result<Ticket>;
    /// Advances every queued request a little, and returns those that finished.
    fn step(&mut self) -> Result<Vec<Completion>>;
    /// Stops a request and returns what it had written, unless it has finished already.
    fn cancel(&mut self, ticket: Ticket) -> Option<Completion>;
    /// Returns the number of tokens in a request's prompt, including the most thinking tokens that
    /// the request allows.
    fn prompt_tokens(&self, request: &Request) -> Result<usize>;
    /// Returns the number of tokens in a piece of text.
    fn count_tokens(&self, text: &str) -> Result<usize>;
    /// The most tokens that a prompt and its reply can have together.
    fn context(&self) -> usize;
    /// Returns the best concurrency: the number of simultaneous requests that keeps the generator
    /// busy without overfilling its cache.
    fn appetite(&self) -> usize {
        32
    }
    /// Returns the capacity of the KV cache in tokens, summed over all conversations. Conversations
    /// that fit can be continued without computing them again.
    fn cache_tokens(&self) -> usize {
        usize::MAX
    }
    /// Returns whether the generator can score a given text ([`Request::read`]) and fork a reply
    /// ([`Prompt::Fork`]). If not, a search asks for neither.
    fn can_read(&self) -> bool {
        false
    }
    /// Returns whether the generator keeps a reply to the form that [`Request::editable`] asks for.
    fn can_constrain(&self) -> bool {
        false
    }
    /// Returns whether the model can fill a hole in a file ([`Prompt::Infill`]).
    fn can_infill(&self) -> bool {
        false
    }
    /// Returns the number of the model's parameters, if it is known. A search treats a model of
    /// unknown size as a large one.
    fn parameters(&self) -> Option<u64> {
        None
    }
    /// Returns how many tokens the generator writes in a second, over four replies at once,
    /// or `None` if it cannot tell. It is called while no request is running, and may take a moment.
    fn tokens_per_second(&mut self) -> Result<Option<f64>> {
        Ok(None)
    }
    /// Returns the total cost so far, of both finished and running requests.
    fn cost(&self) -> Cost;
}

/// Submits all `requests` and steps the generator until they have finished. The generator must have
/// no other requests. The replies are returned in the order of the requests.
pub(crate) fn complete_all(
    model: &mut dyn Generator,
    requests: Vec<Request>,
    cancel: &Cancel,
) -> Result<Vec<Completion>> {
    let tickets = requests.into_iter().map(|request| model.submit(request));
    let tickets = tickets.collect::<Result<Vec<_>>>()?;
    let mut replies = Vec::new();
    while replies.len() < tickets.len() {
        cancel.check()?;
        replies.extend(model.step()?);
    }
    replies.sort_by_key(|reply| tickets.iter().position(|&it| it == reply.ticket));
    Ok(replies)
}

/// Identifies a submitted request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// One reply to write.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// What the reply follows.
    pub prompt: Prompt,
    /// Text that the reply is made to start with. It is processed as part of the prompt, and is not
    /// generated.
    pub reply_prefix: String,
    /// A text to score. If it is set, nothing is generated: the reply is the prefix followed by
    /// this text, and [`Completion::reading`] gives the log-probability and the likeliest
    /// alternatives of each of its tokens.
    #[serde(default)]
    pub read: Option<String>,
    /// The reply ends before the first of these that is generated.
    pub stops: Vec<String>,
    /// Replies to avoid, by rejection sampling. If this is set, the reply also avoids the replies
    /// of concurrent requests that have the same task, prefix and list. Blank lines and trailing
    /// whitespace are ignored when replies are compared. The number of attempts is limited, so a
    /// model that keeps producing one of these texts returns it in the end.
    pub avoid: Option<Vec<String>>,
    /// If this is not empty, the reply must consist of SEARCH/REPLACE blocks for these files. A
    /// generator that [cannot enforce that](Generator::can_constrain) ignores it.
    #[serde(default)]
    pub editable: Vec<EditableFile>,
    /// The most tokens to generate.
    pub max_tokens: usize,
    /// The most tokens that a model may spend on thinking before the reply's prefix, in addition to
    /// `max_tokens`. They count as generated, and appear in [`Completion::prompt_ids`].
    #[serde(default)]
    pub thinking: usize,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// The name of the task. The seed, this name and `path` together determine the request's random
    /// numbers, whatever else is in the batch.
    pub task: String,
    /// The request's position in its task's tree of attempts, which distinguishes it from its
    /// siblings.
    pub path: Vec<u32>,
}

impl Request {
    /// Asks for up to 512 tokens, with default sampling.
    pub fn new(prompt: Prompt) -> Self {
        Self {
            prompt,
            reply_prefix: String::new(),
            read: None,
            stops: Vec::new(),
            avoid: None,
            editable: Vec::new(),
            max_tokens: 512,
            thinking: 0,
            sampling: Sampling::default(),
            task: String::new(),
            path: Vec::new(),
        }
    }
}

/// A file that a reply may edit, and the parts of it that the model has been shown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EditableFile {
    /// The path, as the reply must write it.
    pub path: String,
    /// Runs of whole lines, each ending with a line feed. A SEARCH must lie within one of them. A
    /// file that does not exist yet has none.
    pub excerpts: Vec<String>,
}

/// What a reply follows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Prompt {
    /// Text that is used without a chat template. Control tokens that are written in it are encoded
    /// as control tokens.
    Raw(String),
    /// A new conversation.
    Chat(Vec<Turn>),
    /// More turns after an earlier reply, whose KV is reused if it is still cached.
    After(Transcript, Vec<Turn>),
    /// A reply that branches off an earlier one. The first list holds the ids of a conversation up
    /// to some point within a reply, and the second holds the ids that the new reply opens with.
    /// Both are processed as prompt, but the opening is checked for stop strings and is part of the
    /// completion's text.
    Fork(Vec<u32>, Vec<u32>),
    /// A file with a hole, which the reply fills. Neither text is ever taken for control tokens.
    Infill {
        /// The text before the hole.
        prefix: String,
        /// The text after the hole.
        suffix: String,
    },
}

impl Prompt {
    /// Returns the conversation as text. Raw text or a file with a hole becomes one user turn, and a
    /// fork has no turns.
    pub fn turns(&self) -> Vec<Turn> {
        match self {
            Self::Raw(text) => vec![Turn::User(text.clone())],
            Self::Chat(turns) => turns.clone(),
            Self::After(parent, turns) => [&parent.turns[..], turns].concat(),
            Self::Fork(..) => Vec::new(),
            Self::Infill { prefix, suffix } => vec![Turn::User(format!("{prefix}<HOLE>{suffix}"))],
        }
    }
}

/// One message of a conversation. Its text is never taken for control tokens.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Turn {
    /// Standing instructions.
    System(String),
    /// What the user says.
    User(String),
    /// What the model says.
    Assistant(String),
}

impl Turn {
    /// Returns the text of the message.
    pub fn text(&self) -> &str {
        let (Self::System(text) | Self::User(text) | Self::Assistant(text)) = self;
        text
    }

    /// Returns the role's name, as chat templates and servers spell it.
    pub(crate) fn role(&self) -> &'static str {
        match self {
            Self::System(_) => "system",
            Self::User(_) => "user",
            Self::Assistant(_) => "assistant",
        }
    }
}

/// A conversation that ends with a reply, together with the exact token ids that the model saw and
/// generated.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transcript {
    /// The conversation as text.
    pub turns: Vec<Turn>,
    /// The conversation as token ids, except for the text in `unencoded`.
    pub ids: Vec<u32>,
    /// The end of the last reply that `ids` does not cover, because a stop string began inside a
    /// token or text was appended.
    pub unencoded: String,
}

impl Transcript {
    /// Appends text to the last reply, such as the closing code fence at which it was stopped.
    pub fn append(&mut self, text: &str) {
        if let Some(Turn::Assistant(reply)) = self.turns.last_mut() {
            reply.push_str(text);
            self.unencoded.push_str(text);
        }
    }
}

/// How tokens are chosen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Sampling {
    /// Varies the random streams of all branches.
    pub seed: u64,
    /// The softmax temperature. At 0, the likeliest token is always chosen.
    pub temperature: f32,
    /// Nucleus sampling: only the likeliest tokens that together have this much probability are
    /// sampled from.
    pub top_p: f32,
    /// Amounts added to the logits of a few ids.
    pub biases: Vec<(u32, f32)>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { seed: 0, temperature: 0.8, top_p: 0.95, biases: Vec::new() }
    }
}

impl Sampling {
    pub(crate) fn check(&self) -> Result<()> {
        if !(self.temperature.is_finite() && self.temperature >= 0.0) {
            return Err(Error::Input(format!(
                "--temperature must be 0 or more, not {}",
                self.temperature
            )));
        }
        if !(self.top_p > 0.0 && self.top_p <= 1.0) {
            return Err(Error::Input(format!(
                "--top-p must be above 0 and at most 1, not {}",
                self.top_p
            )));
        }
        Ok(())
    }
}

/// A reply that has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Completion {
    /// The request that it answers.
    pub ticket: Ticket,
    /// The prompt, with the reply prefix.
    pub prompt_ids: Vec<u32>,
    /// Every generated id, the end token or stop string included.
    pub ids: Vec<u32>,
    /// The reply from its prefix on, without the stop string.
    pub text: String,
    /// Why it ended.
    pub finish: Finish,
    /// Its tokens, the steps that it took part in, and its share of their time.
    pub cost: Cost,
    /// The conversation so far, to continue from.
    pub transcript: Transcript,
    /// The stop string that ended it, if one did.
    #[serde(default)]
    pub stop: Option<String>,
    /// For a request to [`read`](Request::read) a text, an entry for each token of that text. Those
    /// tokens are the end of `prompt_ids`.
    #[serde(default)]
    pub reading: Vec<Choice>,
}

impl Completion {
    /// Builds a completion for a generator that has no token ids. `written` is the text after the
    /// request's reply prefix. A search's budget is measured in `cost.generated_tokens`, so that
    /// must not be 0 for a reply that was generated.
    pub fn new(
        ticket: Ticket,
        request: &Request,
        written: &str,
        finish: Finish,
        cost: Cost,
    ) -> Self {
        let text = format!("{}{written}", request.reply_prefix);
        let mut turns = request.prompt.turns();
        turns.push(Turn::Assistant(text.clone()));
        let transcript = Transcript { turns, ..Transcript::default() };

        Self {
            ticket,
            prompt_ids: Vec::new(),
            ids: Vec::new(),
            text,
            finish,
            cost,
            transcript,
            stop: None,
            reading: Vec::new(),
        }
    }
}

/// One token of a scored text, with the alternatives that the model finds likeliest at its
/// position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Choice {
    /// The token that the text has at this position.
    pub given: Token,
    /// The alternatives, likeliest first. The given token and any tokens that end a reply are left
    /// out.
    pub others: Vec<Token>,
}

/// A token at some place in a text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Token {
    /// Its number in the vocabulary.
    pub id: u32,
    /// The token's text. A character that is split over several tokens is assigned to the last of
    /// them.
    pub text: String,
    /// The natural logarithm of its probability there, at temperature 1.
    pub logprob: f32,
}

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model generated its end token, or the whole of a given text was scored.
    End,
    /// It reached a stop string.
    Stop,
    /// It reached `max_tokens` or the end of the context.
    Length,
    /// It was cancelled.
    Cancelled,
}

/// The tokens and the time that some work used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Cost {
    /// The tokens of all prompts, counted in full for each request, as a stateless server would
    /// count them.
    pub prompt_tokens: u64,
    /// The prompt tokens that were found in the KV cache.
    pub cached_tokens: u64,
    /// Tokens in replies, cancelled ones too.
    pub generated_tokens: u64,
    /// Rows that went through the model: prefill, decode, rejected drafts and recomputation. A
    /// shared row counts once, for the first branch that needed it.
    pub computed_tokens: u64,
    /// Forward passes.
    pub steps: u64,
    /// The forward passes that ran as CUDA graphs.
    pub graph_steps: u64,
    /// Time in the model.
    pub model_seconds: f64,
    /// Time in tests, summed over workers.
    pub test_seconds: f64,
    /// Wall-clock time after the model was loaded.
    pub seconds: f64,
    /// Time to load the model.
    pub load_seconds: f64,
}

impl Cost {
    /// What a generator has spent since it reported `before`.
    pub(crate) fn since(&self, before: &Self) -> Self {
        Self {
            prompt_tokens: self.prompt_tokens - before.prompt_tokens,
            cached_tokens: self.cached_tokens - before.cached_tokens,
            generated_tokens: self.generated_tokens - before.generated_tokens,
            computed_tokens: self.computed_tokens - before.computed_tokens,
            steps: self.steps - before.steps,
            graph_steps: self.graph_steps - before.graph_steps,
            model_seconds: self.model_seconds - before.model_seconds,
            ..*self
        }
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let mut sum = Self::default();
        costs.for_each(|cost| sum += cost);
        sum
    }
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.prompt_tokens += other.prompt_tokens;
        self.cached_tokens += other.cached_tokens;
        self.generated_tokens += other.generated_tokens;
        self.computed_tokens += other.computed_tokens;
        self.steps += other.steps;
        self.graph_steps += other.graph_steps;
        self.model_seconds += other.model_seconds;
        self.test_seconds += other.test_seconds;
        self.seconds += other.seconds;
        self.load_seconds += other.load_seconds;
    }
}
