//! The proposer for errors that point at a line: diagnostics, and names that no longer exist.
//!
//! It works on the best program so far. First it tries the edits that cost no tokens, which are a
//! tool's own suggestions and the edits that have mended like errors. Then it asks the model about
//! one error of each cause, all in one batch. The edits for all errors are tested together. If that
//! is no progress, those that mended their own errors are tested alone, or else each half is.

mod edits;
mod lessons;
mod question;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use self::edits::{ErrorEdit, NumberedFile, candidate};
use self::lessons::{Lessons, is_hidden};
use super::{BatchReview, Estimate, Proposal, ProposedChange, Proposer, ProposerRequest};
use crate::error::Result;
use crate::generation::{Completion, Finish, Request, Sampling};
use crate::patch::{Patch, Snapshot};
use crate::problem::{ErrorKey, LineError, Outcome, SourceLine, Verdict};
use crate::search::planner::SearchContext;
use crate::search::{BranchId, ProposerKind, Stage};

/// A conversation that goes first takes on fewer errors than this by itself.
const MANY_ERRORS: usize = 4;
/// The chance that the answer for an error mends it.
const PRIOR: f64 = 0.5;
/// The most questions in a batch, and the most times that an error is asked about.
const MOST_QUESTIONS: usize = 16;
const MOST_ROUNDS: usize = 4;
/// A cause is given up after this many questions in a row that mend none of its errors.
const PATIENCE: usize = 8;
/// The answers to each question on the built-in engine, where they share the prompt's KV cache.
const BRANCHES: usize = 3;
/// How many tokens longer than the line an answer may be.
const SPARE_TOKENS: usize = 40;
const LOCATION: &str = "the lines with errors";

/// The program whose errors are being mended.
struct BaseProgram {
    path: BranchId,
    snapshot: Snapshot,
    verdict: Verdict,
}

/// Edits that are being tested together.
struct Trial {
    kind: ProposerKind,
    edits: Vec<ErrorEdit>,
    candidate: Patch,
}

/// What has been tried for the errors of one cause.
#[derive(Default)]
struct CauseRecord {
    /// The batches in which it has been asked about, and the questions since one was mended.
    batches: u32,
    fruitless: usize,
}

struct ErrorQuestion {
    error: LineError,
    request: Request,
    tokens: usize,
}

pub struct ErrorProposer<'a> {
    context: SearchContext<'a>,
    yields_to_conversation: bool,
    base: Option<BaseProgram>,
    lessons: Lessons,
    /// Set once an error has been mended. Other exceptions are then likely to be of the same kind.
    has_mended: bool,
    trials: Vec<Trial>,
    /// The text of each edit that has been tried for an error.
    tried: HashSet<(ErrorKey, Vec<Vec<u8>>)>,
    /// The model's answers for each error, a list for each time that it was asked.
    answers: BTreeMap<ErrorKey, Vec<BTreeMap<usize, String>>>,
    causes: HashMap<String, CauseRecord>,
    /// The questions of the next batch, and then those of the batch under way.
    planned: Vec<ErrorQuestion>,
    asked: Vec<ErrorQuestion>,
    branches: usize,
}

impl<'a> ErrorProposer<'a> {
    pub fn new(context: SearchContext<'a>, yields_to_conversation: bool) -> Self {
        Self {
            context,
            yields_to_conversation,
            base: None,
            lessons: Lessons::default(),
            has_mended: false,
            trials: Vec::new(),
            tried: HashSet::new(),
            answers: BTreeMap::new(),
            causes: HashMap::new(),
            planned: Vec::new(),
            asked: Vec::new(),
            branches: 1,
        }
    }

    /// Moves on to the best program, and learns from the errors that it has mended.
    fn follow(&mut self, review: &BatchReview<'_>) {
        let Some(best) = review.best.map(|index| &review.journal.attempts[index]) else { return };
        let (Some(program), Some(verdict)) = (&best.candidate, &best.verdict) else { return };
        if self.base.as_ref().is_some_and(|it| it.snapshot.patch() == program) {
            return;
        }
        let snapshot = self.context.problem.snapshot().with(program);
        if let Some(before) = &self.base {
            let mended = before.verdict.trace.lines.without(&verdict.trace.lines);
            self.lessons.learn(&before.snapshot, &snapshot, &mended);
            self.has_mended |= mended.iter().any(|it| it.is_certain());
            mended.iter().for_each(|it| self.causes.entry(it.cause()).or_default().fruitless = 0);
        }
        self.base =
            Some(BaseProgram { path: best.path.clone(), snapshot, verdict: verdict.clone() });
        self.planned.clear();
    }

    /// The errors that are worth mending at their own lines.
    fn open_errors<'b>(&self, base: &'b BaseProgram) -> Vec<&'b LineError> {
        let errors = &base.verdict.trace.lines.errors;
        let is_repeated =
            |error: &LineError| errors.iter().filter(|it| it.message == error.message).count() > 1;
        let editable =
            errors.iter().filter(|it| it.place.as_ref().is_some_and(|it| it.is_editable));
        editable.filter(|it| it.is_certain() || self.has_mended || is_repeated(it)).collect()
    }

    /// Makes trials of the useful parts of those that have been tested. Edits that did not mend their
    /// own errors are left out even if the trial was progress.
    fn narrowed(&self, trials: &[Trial], review: &BatchReview<'_>) -> Vec<Trial> {
        let Some(base) = &self.base else { return Vec::new() };
        let mut parts = Vec::new();
        for Trial { kind, edits, candidate } in trials.iter().filter(|it| it.edits.len() > 1) {
            let Some(verdict) = review.journal.verdict_on(candidate) else { continue };
            let (before, now) = (&base.verdict.trace.lines, &verdict.trace.lines);
            let gone = HashSet::<_>::from_iter(before.without(now).into_iter().map(LineError::key));
            let known = HashSet::<_>::from_iter(before.errors.iter().map(LineError::key));
            let caused = now.without(before).into_iter().filter(|it| it.is_from_patch());
            let caused = HashSet::<_>::from_iter(caused.map(LineError::line));
            let has_worked = |ErrorEdit { error, .. }: &&ErrorEdit| {
                let key = error.key();
                (gone.contains(&key) || !known.contains(&key)) && !caused.contains(&error.line())
            };
            let good = Vec::from_iter(edits.iter().filter(has_worked).cloned());
            let hides_errors = matches!(verdict.outcome, Outcome::SyntaxError | Outcome::NoCode);
            if good.len() < edits.len() && !hides_errors {
                parts.extend(trials_of(base, *kind, good));
            } else if !verdict.improves_on(&base.verdict) {
                parts.extend(halves(base, *kind, edits.clone()));
            }
        }
        parts
    }

    /// Makes a trial of one new edit for each error, from the cheapest source that has any.
    fn next_trials(&mut self) -> Vec<Trial> {
        let Some(base) = &self.base else { return Vec::new() };
        let open = self.open_errors(base);
        let hidden = self.lessons.hidden_errors(&base.snapshot, &open);
        let files = numbered_files(&base.snapshot, open.iter().copied().chain(&hidden));
        for kind in [ProposerKind::Suggestion, ProposerKind::Repetition, ProposerKind::Answer] {
            let hidden = hidden.iter().filter(|_| kind == ProposerKind::Repetition);
            let mut chosen = Vec::<ErrorEdit>::new();
            for error in open.iter().copied().chain(hidden) {
                let Some(file) = error.place.as_ref().and_then(|it| files.get(&*it.path)) else {
                    continue;
                };
                let edits = match kind {
                    ProposerKind::Suggestion => error
                        .suggestions
                        .iter()
                        .filter_map(|it| file.suggested(error, it))
                        .collect(),
                    ProposerKind::Repetition => self.lessons.edits(file, error),
                    _ => self.answered(base, file, error),
                };
                let name = |edit: &ErrorEdit| {
                    (error.key(), edit.edits.iter().map(|it| it.replacement.clone()).collect())
                };
                let edit = edits.into_iter().find(|it| !self.tried.contains(&name(it)));
                if let Some(edit) =
                    edit.filter(|it| !chosen.iter().any(|other| other.clashes_with(it)))
                {
                    self.tried.insert(name(&edit));
                    chosen.push(edit);
                }
            }
            let trials = trials_of(base, kind, chosen);
            if !trials.is_empty() {
                return trials;
            }
        }
        Vec::new()
    }

    /// The edits in the model's latest answers for an error. The model's best guess comes first if
    /// tests will judge it. A tool that does not run the code cannot tell whether an edit changes what
    /// it does, so for a diagnostic the smallest edit comes first.
    fn answered(
        &self,
        base: &BaseProgram,
        file: &NumberedFile<'_>,
        error: &LineError,
    ) -> Vec<ErrorEdit> {
        let latest = self.answers.get(&error.key()).and_then(|it| it.last());
        let usable = latest.into_iter().flat_map(BTreeMap::values).filter_map(|answer| {
            let mut edits = question::answers(file, error, answer).into_iter();
            edits.find(|(_, edit)| candidate(&base.snapshot, std::slice::from_ref(edit)).is_some())
        });
        let mut edits = Vec::from_iter(usable);
        edits.sort_by_key(|it| if error.is_diagnostic() { it.0 } else { 0 });
        edits.into_iter().map(|it| it.1).collect()
    }

    /// Chooses the errors to ask about next. A cause gets one question at first, since the answer
    /// can often be repeated for all its errors. Each further batch has twice as many.
    fn plan_questions(&self, review: &BatchReview<'_>) -> Result<Vec<ErrorQuestion>> {
        let Some(base) = &self.base else { return Ok(Vec::new()) };
        let rounds = |error: &LineError| self.answers.get(&error.key()).map_or(0, Vec::len);
        let mut open = self.open_errors(base);
        open.retain(|it| rounds(it) < MOST_ROUNDS);
        open.sort_by_key(|it| rounds(it));
        let files = numbered_files(&base.snapshot, open.iter().copied());
        let mut counts = HashMap::<String, usize>::new();
        let mut questions = Vec::<ErrorQuestion>::new();
        let mut tokens_left = review.budget;
        for error in open {
            let Some(place) = &error.place else { continue };
            let allowed = match self.causes.get(&error.cause()) {
                Some(record) if record.fruitless >= PATIENCE => 0,
                Some(record) => 2_usize.saturating_pow(record.batches),
                None => 1,
            };
            let count = counts.entry(error.cause()).or_default();
            let is_line_taken = questions.iter().any(|it| it.error.place.as_ref() == Some(place));
            let Some(file) = files.get(&*place.path).filter(|_| *count < allowed && !is_line_taken)
            else {
                continue;
            };
            let Some(request) = question::request(&self.context, file, error)? else {
                continue;
            };
            let tokens =
                review.tokenizer.count_tokens(file.line(place.line).unwrap_or_default().trim())?;
            let needed = self.branches * (tokens + SPARE_TOKENS);
            if questions.len() == MOST_QUESTIONS || needed > tokens_left && !questions.is_empty() {
                break;
            }
            tokens_left = tokens_left.saturating_sub(needed);
            *count += 1;
            questions.push(ErrorQuestion { error: error.clone(), request, tokens });
        }
        Ok(questions)
    }
}

fn numbered_files<'a, 'e>(
    snapshot: &'a Snapshot,
    errors: impl Iterator<Item = &'e LineError>,
) -> HashMap<&'a Path, NumberedFile<'a>> {
    let mut files = HashMap::new();
    for file in errors.filter_map(|it| snapshot.file(&it.place.as_ref()?.path)) {
        files.entry(file.path.as_path()).or_insert_with(|| NumberedFile::new(file));
    }
    files
}

/// One trial of all the edits if they can be made, and otherwise trials of the parts that can.
fn trials_of(base: &BaseProgram, kind: ProposerKind, edits: Vec<ErrorEdit>) -> Vec<Trial> {
    match candidate(&base.snapshot, &edits) {
        // A run cannot show progress on errors that no run has shown.
        _ if edits.iter().all(|it| is_hidden(&it.error)) => Vec::new(),
        Some(candidate) => vec![Trial { kind, edits, candidate }],
        None if edits.len() == 1 => Vec::new(),
        None => halves(base, kind, edits),
    }
}

fn halves(base: &BaseProgram, kind: ProposerKind, mut edits: Vec<ErrorEdit>) -> Vec<Trial> {
    let second = edits.split_off(edits.len() / 2);
    [edits, second].into_iter().flat_map(|half| trials_of(base, kind, half)).collect()
}

impl Proposer for ErrorProposer<'_> {
    fn location(&self) -> &str {
        LOCATION
    }

    fn start(&self, key: usize) -> Option<SourceLine> {
        let place = self.asked[key / self.branches].error.place.as_ref()?;
        Some((place.path.clone(), place.given_line))
    }

    fn free_proposals(&mut self, review: &BatchReview<'_>) -> Vec<(BranchId, Proposal)> {
        self.trials = self.narrowed(&self.trials, review);
        if self.trials.is_empty() {
            self.follow(review);
            self.trials = self.next_trials();
        }
        let Some(base) = &self.base else { return Vec::new() };
        let proposal = |trial: &Trial| {
            let change = ProposedChange::Whole(trial.candidate.clone());
            (base.path.clone(), Proposal { change, proposer: trial.kind, prior: PRIOR })
        };
        self.trials.iter().map(proposal).collect()
    }

    fn review(&mut self, review: &mut BatchReview<'_>) -> Result<()> {
        let varies = review.tokenizer.can_read() && self.context.method.sampling.temperature > 0.0;
        self.branches = if varies { BRANCHES } else { 1 };
        if self.planned.is_empty() {
            self.planned = self.plan_questions(review)?;
        }
        Ok(())
    }

    fn estimate(&self) -> Option<Estimate> {
        let longest = self.planned.iter().map(|it| it.tokens).max()?;
        let replies = self.branches * self.planned.len();
        Some(Estimate {
            prior: PRIOR,
            cost: (replies * longest) as f64,
            min_tokens: self.branches * (longest + SPARE_TOKENS / 4),
            max_tokens: longest + SPARE_TOKENS,
            is_exclusive: true,
        })
    }

    fn goes_first(&self) -> bool {
        let count = self.base.as_ref().map_or(0, |base| self.open_errors(base).len());
        !self.planned.is_empty() && (!self.yields_to_conversation || count >= MANY_ERRORS)
    }

    fn requests(&mut self) -> Vec<ProposerRequest> {
        self.asked = std::mem::take(&mut self.planned);
        let below = self.base.as_ref().map(|it| it.path.clone()).unwrap_or_default();
        for cause in HashSet::<_>::from_iter(self.asked.iter().map(|it| it.error.cause())) {
            self.causes.entry(cause).or_default().batches += 1;
        }
        let mut requests = Vec::new();
        for ErrorQuestion { error, request, .. } in &self.asked {
            self.causes.entry(error.cause()).or_default().fruitless += 1;
            let rounds = self.answers.entry(error.key()).or_default();
            let earlier = rounds
                .iter()
                .flat_map(BTreeMap::values)
                .map(|it| format!("{}{it}", request.reply_prefix));
            let avoid = Vec::from_iter(request.avoid.iter().flatten().cloned().chain(earlier));
            for branch in 0..self.branches {
                // The first answer is the model's best guess, and the others vary.
                let usual = &self.context.method.sampling;
                let share = if rounds.is_empty() && branch == 0 { 0.1 } else { 1.0 };
                let sampling = Sampling { temperature: share * usual.temperature, ..usual.clone() };
                let request = Request { sampling, avoid: Some(avoid.clone()), ..request.clone() };
                let key = requests.len();
                requests.push(ProposerRequest {
                    request,
                    stage: Stage::Hunk,
                    below: below.clone(),
                    continues: false,
                    key,
                });
            }
            rounds.push(BTreeMap::new());
        }
        requests
    }

    fn proposals(&mut self, key: usize, _: &BranchId, reply: &Completion) -> Vec<Proposal> {
        let ErrorQuestion { error, request, .. } = &self.asked[key / self.branches];
        let text = reply.text.strip_prefix(&request.reply_prefix).unwrap_or_default();
        let whole_lines = if reply.finish == Finish::Length {
            text.rsplit_once('\n').unwrap_or_default().0
        } else {
            text
        };
        if let Some(round) = self.answers.get_mut(&error.key()).and_then(|it| it.last_mut()) {
            round.insert(key, whole_lines.into());
        }
        Vec::new()
    }
}
