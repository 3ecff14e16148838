//! What the repair loop asks of a language model, as plain data. Nothing here says that the model
//! is in this process.

use serde::{Deserialize, Serialize};

use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// The room in the KV cache that is allowed for a turn whose length is not known yet.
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
    /// The length of a request's prompt, with the longest thought that it allows.
    fn prompt_tokens(&self, request: &Request) -> Result<usize>;
    /// The length of a piece of text.
    fn count_tokens(&self, text: &str) -> Result<usize>;
    /// The most tokens that a prompt and its reply can have together.
    fn context(&self) -> usize;
    /// How many requests at once keep it busy without crowding its cache.
    fn appetite(&self) -> usize {
        32
    }
    /// How many tokens of all conversations together it can continue from without reading them again.
    fn cache_tokens(&self) -> usize {
        usize::MAX
    }
    /// Whether it serves [`Request::read`] and [`Prompt::Fork`]. If not, a search asks for neither.
    fn can_read(&self) -> bool {
        false
    }
    /// All that has been spent so far, on finished requests and others.
    fn cost(&self) -> Cost;
}

/// Has all the `requests` written together, by a generator with nothing else to do. The replies are
/// in their order.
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

/// Names a submitted request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// One reply to write.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// What the reply follows.
    pub prompt: Prompt,
    /// Text that the reply is known to start with. It is read as prompt, not generated.
    pub reply_prefix: String,
    /// If set, nothing is generated. The reply is this text, after its prefix, and
    /// [`Completion::reading`] says what the model made of each of its tokens.
    #[serde(default)]
    pub read: Option<String>,
    /// The reply ends before the first of these that is generated.
    pub stops: Vec<String>,
    /// If set, the reply is sampled on condition that it is none of these texts, nor that of a
    /// request with the same task, prefix and list which is under way with it. Blank lines and trailing
    /// blanks make no difference. A model that insists on one of them still gets its way in the end.
    pub avoid: Option<Vec<String>>,
    /// The most tokens to generate.
    pub max_tokens: usize,
    /// The most tokens that a model may think for before the reply's prefix, beside `max_tokens`.
    /// The thought is counted as generated, and ends up in [`Completion::prompt_ids`].
    #[serde(default)]
    pub thinking: usize,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// With the seed and `path`, fixes the random stream, whatever else is in the batch.
    pub task: String,
    /// The branch's place in its task's tree.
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
            max_tokens: 512,
            thinking: 0,
            sampling: Sampling::default(),
            task: String::new(),
            path: Vec::new(),
        }
    }
}

/// What a reply follows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Prompt {
    /// Text as it is, with no chat template. Control tokens written in it count as such.
    Raw(String),
    /// A new conversation.
    Chat(Vec<Turn>),
    /// More turns after an earlier reply, whose KV is reused if it is still cached.
    After(Transcript, Vec<Turn>),
    /// The ids of a conversation up to some point within a reply, and then ids that the new reply
    /// opens with. Both are read as prompt, but the opening counts for stop strings and is part of
    /// the completion's text.
    Fork(Vec<u32>, Vec<u32>),
}

impl Prompt {
    /// The conversation as text. Raw text is one turn of the user's, and a fork has none.
    pub fn turns(&self) -> Vec<Turn> {
        match self {
            Self::Raw(text) => vec![Turn::User(text.clone())],
            Self::Chat(turns) => turns.clone(),
            Self::After(parent, turns) => [&parent.turns[..], turns].concat(),
            Self::Fork(..) => Vec::new(),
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
    /// What is said, whoever says it.
    pub fn text(&self) -> &str {
        let (Self::System(text) | Self::User(text) | Self::Assistant(text)) = self;
        text
    }

    /// Who says it, as templates and servers have it.
    pub(crate) fn role(&self) -> &'static str {
        match self {
            Self::System(_) => "system",
            Self::User(_) => "user",
            Self::Assistant(_) => "assistant",
        }
    }
}

/// A conversation that ends with a reply, and the very ids that the model saw and wrote.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transcript {
    /// The conversation as text.
    pub turns: Vec<Turn>,
    /// The conversation as ids, all but `unencoded`.
    pub ids: Vec<u32>,
    /// The end of the last reply, where a stop string cut a token in two or text was appended.
    pub unencoded: String,
}

impl Transcript {
    /// Adds text to the last reply: the closing fence that it was stopped at, say.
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
    /// 0 takes the likeliest token.
    pub temperature: f32,
    /// The share of the probability, likeliest tokens first, that is sampled from.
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
    /// For a request to [`read`](Request::read), each token of that text. They end `prompt_ids`.
    #[serde(default)]
    pub reading: Vec<Choice>,
}

impl Completion {
    /// For a generator that knows no ids. `written` follows the request's reply prefix. A search's
    /// budget is spent by `cost.generated_tokens`, so that must not be 0 for a reply that was written.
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

/// A token of a text that was read, and those that the model finds likeliest in its place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Choice {
    /// The one that the text has.
    pub given: Token,
    /// Likeliest first. The given token and those that end a reply are left out.
    pub others: Vec<Token>,
}

/// A token at some place in a text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Token {
    /// Its number in the vocabulary.
    pub id: u32,
    /// A character that takes several tokens belongs to the last of them.
    pub text: String,
    /// The natural logarithm of its probability there, at temperature 1.
    pub logprob: f32,
}

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it, or the text to read did.
    End,
    /// It reached a stop string.
    Stop,
    /// It reached `max_tokens` or the end of the context.
    Length,
    /// It was cancelled.
    Cancelled,
}

/// What some work took.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Cost {
    /// What a stateless server would be sent, summed over requests.
    pub prompt_tokens: u64,
    /// Those of them whose KV was already there.
    pub cached_tokens: u64,
    /// Tokens in replies, cancelled ones too.
    pub generated_tokens: u64,
    /// Rows that went through the model: prefill, decode, rejected drafts and recomputation. A
    /// shared row counts once, for the first branch that needed it.
    pub computed_tokens: u64,
    /// Forward passes.
    pub steps: u64,
    /// Those of them that ran as CUDA graphs.
    pub graph_steps: u64,
    /// Time in the model.
    pub model_seconds: f64,
    /// Time in tests, summed over workers.
    pub test_seconds: f64,
    /// Time on the clock after loading.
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
