//! The result of one `fix`.

mod json;
mod review;

use std::path::PathBuf;

pub use self::review::Review;
use super::request::FixRequest;
use crate::generation::Cost;
use crate::patch::Patch;
use crate::problem::{Problem, Progress, Verdict};
use crate::project::Project;
use crate::run::Findings;
use crate::search::Pace;

/// What one `fix` found. Serialising it gives the object that `fix --json` prints.
#[derive(Debug, Clone)]
pub struct FixReport {
    pub status: FixStatus,
    /// The verified patches, in the order that they were found.
    pub patches: Vec<VerifiedPatch>,
    /// The best attempt, if no patch was verified.
    pub lead: Option<LeadPatch>,
    /// How each test went with the first patch, or else with the lead.
    pub tests: Option<Progress>,
    /// The diffs of other patches that passed the tests, and were not selected.
    pub also_passing: Vec<String>,
    /// What a verified patch has been shown to do. It is `None` if time ran out before the search.
    pub verification: Option<Verification>,
    /// Whether the test command goes on after a failure, so that every test is known to run.
    pub runs_every_test: bool,
    /// The project's root. It is empty if time ran out before the search.
    pub root: PathBuf,
    /// The project's root, if the paths of some patch start there and not where the tests run.
    pub diff_root: Option<PathBuf>,
    pub is_model_resident: bool,
    /// The pace that the edit search planned for, if there was such a search.
    pub pace: Option<Pace>,
    /// The verdict on the code as given. It is `None` if time ran out before the search.
    pub baseline: Option<Verdict>,
    /// The most tokens that the search could generate.
    pub budget: usize,
    /// How many lines the first patch changes, or else the lead, and how many of them cost no tokens.
    pub changed_lines: usize,
    pub free_lines: usize,
    /// How many edits and complete rewrites were proposed.
    pub attempts: usize,
    /// What the whole `fix` spent, the baseline included.
    pub cost: Cost,
    /// What the search alone spent.
    pub search_cost: Cost,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FixStatus {
    AlreadyPassing,
    Fixed,
    NotFixed(NotFixed),
}

/// Why no patch was verified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NotFixed {
    /// The caller cancelled the search.
    Interrupted,
    /// The time limit ended the search.
    TimeLimit,
    /// The time limit ran out before the model had loaded and the baseline had run.
    TimeLimitBeforeSearch,
    /// One repair needs about this many tokens, which is more than the budget.
    BudgetTooSmall { needed: usize },
    /// Not one edit could be proposed, for the reason given.
    NothingTried(String),
    /// What was left to try was too unlikely to be worth its tokens.
    StoppedEarly,
    /// The search spent its budget, or ran out of things to try.
    Exhausted,
}

/// What it means, in this project, that a patch is verified.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verification {
    /// The runner reported that every test passes.
    AllTests,
    /// The tests that the request chose pass, and no other test breaks.
    ChosenTests,
    /// The chosen tests pass, and so does each test that passed before. The command stops at a
    /// failure, so some tests may never have run.
    ChosenAndEarlierTests,
    /// The command does not report single tests, and exits with 0.
    ExitStatus,
}

#[derive(Debug, Clone)]
pub struct VerifiedPatch {
    pub patch: Patch,
    /// A unified diff. It is bytes because a source file need not be UTF-8.
    pub diff: Vec<u8>,
    /// What the model says that the bug was.
    pub explanation: Option<String>,
    /// What a person should know before they accept the patch.
    pub warnings: Vec<String>,
    pub review: Review,
}

/// A patch that is not verified. It does better than the code as given, or it passes the tests in a
/// way that cannot be trusted.
#[derive(Debug, Clone)]
pub struct LeadPatch {
    pub patch: Patch,
    pub diff: String,
    /// What the model said of the bug. It may be empty.
    pub explanation: String,
    pub verdict: Verdict,
    pub warnings: Vec<String>,
}

impl FixReport {
    /// The report of a `fix` that ended before it could search.
    pub(super) fn without_search(reason: NotFixed) -> Self {
        Self {
            status: FixStatus::NotFixed(reason),
            patches: Vec::new(),
            lead: None,
            tests: None,
            also_passing: Vec::new(),
            verification: None,
            runs_every_test: false,
            root: PathBuf::new(),
            diff_root: None,
            is_model_resident: false,
            pace: None,
            baseline: None,
            budget: 0,
            changed_lines: 0,
            free_lines: 0,
            attempts: 0,
            cost: Cost::default(),
            search_cost: Cost::default(),
        }
    }

    /// Reports what a search found. `stopped_by` says what cut it short, if anything did.
    pub(super) fn new(
        project: &Project,
        findings: &Findings,
        request: &FixRequest,
        stopped_by: Option<NotFixed>,
    ) -> Self {
        let mut verified = project.patches();
        verified.truncate(request.candidates);
        let patches = Vec::from_iter(
            verified
                .iter()
                .map(|(program, patch)| VerifiedPatch::new(project, findings, program, patch)),
        );
        let status = if project.failure().passed() {
            FixStatus::AlreadyPassing
        } else if patches.is_empty() {
            FixStatus::NotFixed(
                stopped_by.unwrap_or_else(|| why_not_fixed(findings, request.budget(project))),
            )
        } else {
            FixStatus::Fixed
        };
        let lead = if patches.is_empty() { LeadPatch::find(project, findings) } else { None };
        let tests = match verified.first() {
            Some((_, patch)) => project.evidence_for(patch).tests,
            None => lead.as_ref().and_then(|lead| lead.verdict.progress.clone()),
        };
        let handed_in = verified.first().map(|(program, patch)| (program, patch));
        let handed_in = handed_in.or(lead.as_ref().map(|it| (&it.patch, &it.patch)));
        let (free, changed) = handed_in
            .map(|(program, patch)| (findings.free_lines(program), patch.changed_lines()))
            .unwrap_or_default();
        let leaves_folder = patches.iter().any(|it| it.patch.within(project.subfolder()).is_none());
        Self {
            status,
            tests,
            also_passing: also_passing(project, findings, &patches),
            patches,
            lead,
            verification: Some(Verification::of(project)),
            runs_every_test: project.runs_every_test(),
            root: project.root().into(),
            diff_root: leaves_folder.then(|| project.root().into()),
            is_model_resident: false,
            pace: None,
            baseline: Some(project.failure().clone()),
            budget: request.budget(project),
            changed_lines: changed.len(),
            free_lines: changed.intersection(&free).count(),
            attempts: findings.rewrites(),
            cost: findings.cost,
            search_cost: findings.cost,
        }
    }

    /// The warnings of each verified patch in turn, or else those of the lead.
    pub fn warnings(&self) -> impl Iterator<Item = &[String]> {
        let of_patches = self.patches.iter().map(|it| &it.warnings[..]);
        of_patches.chain(self.lead.iter().map(|lead| &lead.warnings[..]))
    }
}

impl Verification {
    fn of(project: &Project) -> Self {
        match project.is_partial() {
            true if project.runs_every_test() => Self::ChosenTests,
            true => Self::ChosenAndEarlierTests,
            false if project.counts_tests() => Self::AllTests,
            false => Self::ExitStatus,
        }
    }
}

impl VerifiedPatch {
    /// `patch` is what remained of `program` once it was minimised.
    fn new(project: &Project, findings: &Findings, program: &Patch, patch: &Patch) -> Self {
        let mut explanations = findings.attempts_at(program).map(|it| &it.explanation);
        let mut review = Review::new(project.evidence_for(patch).coverage, project.subfolder());
        let confidence = findings.attempts_at(program).find_map(|it| it.confidence);
        review.confidence = confidence.map(|it| it.chance());
        let rivals = findings.other_plausible().into_iter().filter(|it| *it != patch);
        rivals.for_each(|it| review.add_rival(patch, it, project.subfolder()));
        Self {
            review,
            patch: patch.clone(),
            diff: project.diff(patch),
            explanation: explanations.find(|words| !words.is_empty()).cloned(),
            warnings: project.warnings(patch),
        }
    }
}

impl LeadPatch {
    fn find(project: &Project, findings: &Findings) -> Option<Self> {
        let (attempt, program, verdict) = findings.lead(project.failure())?;
        let mut verdict = verdict.clone();
        if project.is_slow() && !verdict.doubts.is_empty() {
            verdict.doubts.push("The suite is slow, so only the failing tests and some that reach its code have run on it.".into());
        }
        let mut warnings = project.warnings(program);
        if project.is_slow() && verdict.passed() {
            warnings.push("the suite is slow, so this has passed the failing tests and some others, but not the whole suite".into());
        }
        Some(Self {
            warnings,
            patch: program.clone(),
            diff: project.show(program),
            explanation: attempt.explanation.clone(),
            verdict,
        })
    }
}

/// Says why a search that ended by itself verified no patch.
fn why_not_fixed(findings: &Findings, budget: usize) -> NotFixed {
    match (findings.least_budget, findings.notes.first()) {
        (Some(needed), _) if budget < needed => NotFixed::BudgetTooSmall { needed },
        (_, Some(why)) if findings.rewrites() == 0 => NotFixed::NothingTried(why.clone()),
        _ if findings.has_stopped_early => NotFixed::StoppedEarly,
        _ => NotFixed::Exhausted,
    }
}

/// Returns the diffs of the plausible patches that differ from all the `selected` ones.
fn also_passing(project: &Project, findings: &Findings, selected: &[VerifiedPatch]) -> Vec<String> {
    if selected.is_empty() {
        return Vec::new();
    }
    let others = findings.other_plausible().into_iter();
    others
        .filter(|other| selected.iter().all(|it| it.patch != **other))
        .map(|other| String::from_utf8_lossy(&project.diff(other)).into_owned())
        .collect()
}
