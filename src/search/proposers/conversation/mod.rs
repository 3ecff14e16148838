//! The proposer that holds a conversation, in which the model writes whole patches.
//!
//! The model reads the failure and the code that bears on it, and says what is wrong or asks to see
//! more. On the built-in engine, several replies then write the edits at once, and share the KV cache
//! of that diagnosis. A server would process the prompt again for each of them, so it writes the
//! diagnosis and the edits in one reply. The best patch that fails is kept, and the next turn tells
//! the model what the tests said. A conversation that stops making progress is started again.

mod dialogue;
mod show;
mod view;

use std::collections::BTreeMap;

use self::dialogue::{Dialogue, News};
use self::view::Room;
use super::{BatchReview, Estimate, Proposal, ProposedChange, Proposer, ProposerRequest};
use crate::error::Result;
use crate::generation::{Completion, Finish, Generator, Request, Sampling, Transcript};
use crate::patch::Patch;
use crate::patch::reply::{EditError, explanation, read_patch, show_requests};
use crate::problem::{Outcome, Verdict};
use crate::search::journal::{Journal, Want};
use crate::search::planner::SearchContext;
use crate::search::prompts::too_long;
use crate::search::{
    Attempt, Author, BranchId, ConversationMode, Method, ProposerKind, Stage, best_attempt,
};
use crate::source::extract::without_thinking;
use crate::source::whole_sentences;

/// A model with at least this many parameters is large. Models that are sold as 7B have 6.7 billion
/// or more.
const LARGE_MODEL: u64 = 6_500_000_000;
/// The bytes of code in the first prompt, for a large and for a small model. A small one usually runs
/// on a CPU, where reading is slow, and it makes less use of a long prompt.
const LARGE_ROOM: Room = Room { usual: 11_800, extra: 11_200 };
const SMALL_ROOM: Room = Room { usual: 3_500, extra: 1_000 };
/// The prior of a whole patch. It is above that of any small edit.
const PRIOR: f64 = 1.0;
/// The most tokens of a diagnosis that is a reply of its own.
const DIAGNOSIS_TOKENS: usize = 256;
/// The fewest tokens for which a reply is started, and for which each further branch is.
const MIN_TOKENS: usize = 48;
const BRANCH_TOKENS: usize = 250;
const MOST_BRANCHES: usize = 8;
/// A conversation is started again after this many turns without progress. Answering a request for
/// code counts as a turn.
const PATIENCE: usize = 5;
/// The proposer gives up after this many conversations in a row that give no new patch.
const MOST_BARREN: usize = 2;
/// The first diagnosis is sampled at this share of the temperature, to get the model's best guess.
const FIRST_TEMPERATURE: f32 = 0.25;
const LOCATION: &str = "the code";

fn is_large(model: &dyn Generator) -> bool {
    model.parameters().is_none_or(|count| count >= LARGE_MODEL)
}

/// Returns the method's mode, with `Auto` settled for this model.
pub fn mode_for(method: &Method, model: &dyn Generator) -> ConversationMode {
    match method.conversation {
        ConversationMode::Auto if is_large(model) => ConversationMode::First,
        ConversationMode::Auto => ConversationMode::Last,
        mode => mode,
    }
}

/// The requests of one turn. They are the same but for their sampling.
struct PlannedTurn {
    request: Request,
    stage: Stage,
    branches: usize,
    max_tokens: usize,
}

/// What one reply came to.
struct ParsedReply {
    path: BranchId,
    transcript: Transcript,
    explanation: String,
    shows: Vec<String>,
    patch: Result<Patch, EditError>,
    is_cut_off: bool,
    is_empty: bool,
}

pub struct ConversationProposer<'a> {
    context: SearchContext<'a>,
    mode: ConversationMode,
    room: Room,
    dialogue: Option<Dialogue>,
    next: Option<PlannedTurn>,
    /// The stage of the last turn, and its replies by branch.
    stage: Stage,
    answers: BTreeMap<usize, ParsedReply>,
    /// The number of conversations that have been started, and of the last ones that gave no patch.
    started: usize,
    barren: usize,
    /// The turns since the present conversation last made progress.
    idle_turns: usize,
    /// Set once every branch of a turn has run out of tokens. Later turns have one longer branch.
    needs_long_replies: bool,
}

impl<'a> ConversationProposer<'a> {
    pub fn new(context: SearchContext<'a>, model: &dyn Generator) -> Self {
        Self {
            mode: mode_for(context.method, model),
            room: if is_large(model) { LARGE_ROOM } else { SMALL_ROOM },
            context,
            dialogue: None,
            next: None,
            stage: Stage::Feedback,
            answers: BTreeMap::new(),
            started: 0,
            barren: 0,
            idle_turns: 0,
            needs_long_replies: false,
        }
    }

    /// Whether a new conversation may start. One that goes first leaves the last quarter of the
    /// budget to the small edits, and one that goes last leaves them the first half.
    fn is_due(&self, review: &BatchReview<'_>) -> bool {
        // A small model's whole patch is less likely, for its cost, than the edits at which a search
        // stops early. So it is asked for one only if no small edit is left at all.
        let method = self.context.method;
        if method.stop_early
            && (method.conversation, self.mode) == (ConversationMode::Auto, ConversationMode::Last)
            && (review.has_requests || review.has_unlikely_requests)
        {
            return false;
        }
        let spent = review.journal.spent;
        let has_share = match self.mode {
            ConversationMode::First => spent <= review.budget.saturating_mul(3),
            ConversationMode::Last => spent >= review.budget,
            _ => true,
        };
        self.barren < MOST_BARREN && (has_share || !review.has_requests)
    }

    /// Starts a conversation about the best program so far. Each one shows more code than the last.
    fn start(&mut self, review: &mut BatchReview<'_>) -> Result<()> {
        let Some((parent, program, verdict)) = self.best_failing(review.journal) else {
            return Ok(());
        };
        let room = Room { usual: self.room.usual * (2 + self.started.min(4)) / 2, ..self.room };
        let has_branches = review.tokenizer.can_constrain();
        let (dialogue, mut news) =
            Dialogue::start(&self.context, (&parent, &program, &verdict), room, has_branches);
        let unlikely = best_attempt(review.journal.attempts.iter().filter(|it| it.is_unlikely));
        if let Some(patch) = unlikely.and_then(|it| it.candidate.as_ref()) {
            news.add_clue(&self.context.problem.show(patch));
        }
        self.started += 1;
        self.barren += 1;
        self.idle_turns = 0;
        if let Some(needed) = self.tell(dialogue, &news, review)? {
            review.journal.wants.push(Want::Note(too_long(
                "a patch",
                needed,
                review.tokenizer.context(),
            )));
            self.barren = MOST_BARREN;
        }
        Ok(())
    }

    /// The best program that fails and is an improvement, or else the one that the search began with.
    fn best_failing(&self, journal: &Journal) -> Option<(BranchId, Patch, Verdict)> {
        let is_open = |it: &&Attempt| {
            it.candidate.is_some()
                && it.verdict.as_ref().is_some_and(|it| !it.passed() && it.doubts.is_empty())
        };
        let mut open = Vec::from_iter(journal.attempts.iter().filter(is_open));
        open.sort_by_key(|it| (it.author != Author::Given, &it.path));
        let stub = self.context.problem.brief().stub_verdict.as_ref();
        let first = if stub.is_none() { open.first().copied() } else { None };
        let baseline = stub.or(first.and_then(|it| it.verdict.as_ref()))?;
        open.retain(|it| it.verdict.as_ref().is_some_and(|it| it.improves_on(baseline)));
        match best_attempt(open).or(first) {
            Some(best) => Some((best.path.clone(), best.candidate.clone()?, best.verdict.clone()?)),
            None => Some((BranchId::new(), Patch::default(), baseline.clone())),
        }
    }

    /// Plans the turn that follows the last one's replies, unless the conversation is over.
    fn go_on(&mut self, mut dialogue: Dialogue, review: &mut BatchReview<'_>) -> Result<()> {
        let answers = Vec::from_iter(std::mem::take(&mut self.answers).into_values());
        let attempts = answers
            .iter()
            .filter(|it| it.patch.is_ok())
            .filter_map(|it| review.journal.at(&it.path));
        let best = best_attempt(attempts).cloned();
        let is_best = |it: &&ParsedReply| best.as_ref().is_some_and(|best| best.path == it.path);
        let Some(answer) = answers.iter().find(is_best).or(answers.first()) else { return Ok(()) };
        dialogue.parent.clone_from(&answer.path);
        dialogue.transcript = Some(answer.transcript.clone());
        if !answer.explanation.is_empty() {
            dialogue.diagnosis.clone_from(&answer.explanation);
        }
        self.needs_long_replies |=
            self.stage == Stage::Repair && answers.iter().all(|it| it.is_cut_off);
        let news = match (&answer.patch, best.and_then(|it| it.verdict)) {
            (Ok(_), Some(Verdict { outcome: Outcome::NoCode, message, .. })) => {
                News::remark(format!("None of your edits was made. {message}"))
            }
            (Ok(patch), Some(verdict)) => {
                let holders = review
                    .journal
                    .attempts
                    .iter()
                    .filter(|it| it.candidate.as_ref() == Some(patch));
                if holders.count() <= answers.iter().filter(|it| it.patch == answer.patch).count() {
                    self.barren = 0;
                }
                if verdict.passed() {
                    return Ok(());
                } else if verdict.improves_on(&dialogue.verdict) && verdict.doubts.is_empty() {
                    self.idle_turns = 0;
                }
                // If other proposers have built on the patch, a new conversation starts from theirs.
                let furthest =
                    review.best.and_then(|it| review.journal.attempts[it].verdict.as_ref());
                if verdict.improves_on(&dialogue.verdict)
                    && furthest.is_some_and(|it| it.improves_on(&verdict))
                {
                    return Ok(());
                }
                dialogue.build_on(&self.context, patch, &verdict)
            }
            // A server's reply is empty if the prompt was longer than its context, which is now known.
            _ if answer.is_empty => return Ok(()),
            (Err(EditError::Malformed(why) | EditError::Refused(why)), _) if !answer.is_cut_off => {
                News::remark(format!("None of your edits was made. {why}"))
            }
            _ if !answer.shows.is_empty() => dialogue.answer(&self.context, &answer.shows),
            (Err(EditError::NoEdits), _) if self.stage == Stage::Feedback => {
                return self.plan_edits(dialogue, review);
            }
            _ if answer.is_cut_off => News::remark(
                "Your reply was too long, so none of your edits was made. Use short blocks that change only a few lines.",
            ),
            _ => News::remark("Your reply has no SEARCH/REPLACE block."),
        };
        self.idle_turns += 1;
        if self.idle_turns < PATIENCE {
            self.tell(dialogue, &news, review)?;
        }
        Ok(())
    }

    /// Plans a turn that asks for a diagnosis. If its prompt does not fit the context, returns the
    /// number of tokens that it needs.
    fn tell(
        &mut self,
        mut dialogue: Dialogue,
        news: &News,
        review: &BatchReview<'_>,
    ) -> Result<Option<usize>> {
        let mut request = match dialogue.tell(&self.context, news, review.tokenizer)? {
            Ok(request) => request,
            Err(needed) => return Ok(Some(needed)),
        };
        request.sampling = self.context.method.sampling.clone();
        if self.started == 1 {
            request.sampling.temperature *= FIRST_TEMPERATURE;
        }
        let mut max_tokens = usize::MAX;
        if dialogue.has_branches {
            request.stops = vec!["```".into(), "<<<<<<<".into()];
            max_tokens = DIAGNOSIS_TOKENS.min(MIN_TOKENS.max(review.budget / 3));
        }
        self.plan(
            dialogue,
            PlannedTurn { request, stage: Stage::Feedback, branches: 1, max_tokens },
            review,
        )?;
        Ok(None)
    }

    /// Plans the turn that asks for the edits. It has as many branches as the device decodes at
    /// little extra cost, and leaves half the budget for later turns.
    fn plan_edits(&mut self, mut dialogue: Dialogue, review: &BatchReview<'_>) -> Result<()> {
        let sampling = self.context.method.sampling.clone();
        let branches =
            match dialogue.has_branches && !self.needs_long_replies && sampling.temperature > 0.0 {
                true => (review.tokenizer.appetite() / 4)
                    .min(review.budget / 2 / BRANCH_TOKENS)
                    .clamp(1, MOST_BRANCHES),
                false => 1,
            };
        // A small model may go on writing blocks for as long as it is let.
        let is_limited = dialogue.has_branches && !self.needs_long_replies;
        let max_tokens =
            if is_limited { BRANCH_TOKENS.max(review.budget / 2 / branches) } else { usize::MAX };
        let request = Request { sampling, ..dialogue.ask_for_edits(&self.context)? };
        self.plan(
            dialogue,
            PlannedTurn { request, stage: Stage::Repair, branches, max_tokens },
            review,
        )
    }

    /// Makes `turn` the next one, if there is room for a reply.
    fn plan(
        &mut self,
        dialogue: Dialogue,
        turn: PlannedTurn,
        review: &BatchReview<'_>,
    ) -> Result<()> {
        let thinking =
            if turn.stage == Stage::Feedback { self.context.method.think.unwrap_or(0) } else { 0 };
        let used = review.tokenizer.prompt_tokens(&turn.request)? + thinking.min(review.budget / 2);
        let room = review.tokenizer.context().saturating_sub(used);
        if room >= MIN_TOKENS {
            self.next = Some(PlannedTurn { max_tokens: turn.max_tokens.min(room), ..turn });
            self.dialogue = Some(dialogue);
        }
        Ok(())
    }
}

impl Proposer for ConversationProposer<'_> {
    fn location(&self) -> &str {
        LOCATION
    }

    fn review(&mut self, review: &mut BatchReview<'_>) -> Result<()> {
        if self.next.is_some() {
            return Ok(());
        }
        if let Some(dialogue) = self.dialogue.take() {
            self.go_on(dialogue, review)?;
        }
        if self.next.is_none() && self.is_due(review) {
            self.start(review)?;
        }
        Ok(())
    }

    fn estimate(&self) -> Option<Estimate> {
        let PlannedTurn { branches, max_tokens, .. } = *self.next.as_ref()?;
        let cost = (branches * BRANCH_TOKENS) as f64;
        Some(Estimate {
            prior: PRIOR,
            cost,
            min_tokens: MIN_TOKENS,
            max_tokens,
            is_exclusive: true,
        })
    }

    fn goes_first(&self) -> bool {
        true
    }

    fn thinks(&self) -> bool {
        self.next.as_ref().is_some_and(|it| it.stage == Stage::Feedback)
    }

    fn requests(&mut self) -> Vec<ProposerRequest> {
        let PlannedTurn { request, stage, branches, .. } =
            self.next.take().expect("it has given an estimate");
        let dialogue = self.dialogue.as_ref().expect("a turn belongs to a conversation");
        self.stage = stage;
        let branch = |key: usize| {
            // The first branch is the model's best guess, and the others vary.
            let temperature =
                if key == 0 && branches > 1 { 0.0 } else { request.sampling.temperature };
            let sampling = Sampling { temperature, ..request.sampling.clone() };
            let request = Request { sampling, ..request.clone() };
            let continues = dialogue.transcript.is_some();
            ProposerRequest { request, stage, below: dialogue.parent.clone(), continues, key }
        };
        (0..branches).map(branch).collect()
    }

    fn proposals(&mut self, key: usize, path: &BranchId, reply: &Completion) -> Vec<Proposal> {
        let Some(Dialogue { view, .. }) = &self.dialogue else { return Vec::new() };
        let text = without_thinking(&reply.text);
        let is_cut_off = reply.finish == Finish::Length;
        let patch = read_patch(text, &view.snapshot, &view.shown);
        let prose = explanation(text);
        let is_prose_cut = (is_cut_off || reply.stop.is_some()) && patch == Err(EditError::NoEdits);
        let answer = ParsedReply {
            path: path.clone(),
            transcript: reply.transcript.clone(),
            explanation: if is_prose_cut { whole_sentences(&prose).into() } else { prose },
            shows: show_requests(text).into_iter().map(Into::into).collect(),
            patch: patch.clone(),
            is_cut_off,
            is_empty: reply.text.is_empty() && reply.stop.is_none(),
        };
        self.answers.insert(key, answer);
        let proposal = |patch| Proposal {
            change: ProposedChange::Whole(patch),
            proposer: ProposerKind::Conversation,
            prior: PRIOR,
        };
        Vec::from_iter(patch.map(proposal))
    }

    fn annotate(&self, key: usize, attempt: &mut Attempt) {
        let (Some(dialogue), Some(answer)) = (&self.dialogue, self.answers.get(&key)) else {
            return;
        };
        let is_own = !answer.explanation.is_empty() || answer.patch.is_err();
        attempt.explanation.clone_from(if is_own {
            &answer.explanation
        } else {
            &dialogue.diagnosis
        });
        match &answer.patch {
            Ok(patch) => {
                attempt.stage = Stage::Repair;
                attempt.location = patch.file_names();
            }
            Err(EditError::Malformed(why) | EditError::Refused(why)) => {
                attempt.stage = Stage::Repair;
                attempt.verdict = Some(Verdict::fail(Outcome::NoCode, why));
            }
            Err(EditError::NoEdits) => {}
        }
    }
}
