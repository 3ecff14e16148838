//! Makes project tasks by mutation. It mutates one function after another, and keeps as bugs the
//! mutants that the tests catch.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::thread::ScopedJoinHandle;

use fastrand::Rng;

use super::{KillingTests, Planter};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::Generator;
use crate::patch::Patch;
use crate::problem::Location;
use crate::search::mutate;
use crate::source::{Edit, Language, Syntax, changed_tokens, origins};
use crate::task::{Bug, Planting};

/// How many mutants of a function are tested before the next function has its turn.
const TRIES: usize = 4;
/// If this many mutants are tested and none is caught, the tests are taken not to reach the code.
const MOST_UNCAUGHT: usize = 100;

pub struct Mutator<'a> {
    pub planter: &'a Planter,
    /// The model that writes mutants. Without one, each mutant replaces a single token.
    pub model: Option<&'a mut dyn Generator>,
    pub seed: u64,
    /// How many mutants are tested at once.
    pub jobs: usize,
    /// The diffs of bugs that were planted before.
    pub known: HashSet<String>,
}

/// The mutants of one function, and the result of its latest turn.
struct LocationMutants<'a> {
    location: &'a Location,
    /// The mutants still to try, likeliest first, or `None` until they are generated. Each is an edit
    /// of the location's code, because a long function has too many mutants to hold in full.
    mutants: Option<VecDeque<Edit>>,
    tested: usize,
    caught: Option<(String, Patch, KillingTests)>,
}

impl Mutator<'_> {
    /// Gives `keep` up to `count` bugs, which still lack an id, a project and a command. Every function
    /// has one before any has two. Returns how many mutants were tested.
    pub fn plant(
        mut self,
        count: usize,
        cancel: &Cancel,
        mut keep: impl FnMut(Bug) -> Result<()>,
    ) -> Result<usize> {
        let turn = |location| LocationMutants { location, mutants: None, tested: 0, caught: None };
        let mut turns = Vec::from_iter(self.planter.locations.iter().map(turn));
        Rng::with_seed(self.seed).shuffle(&mut turns);
        let mut turns = VecDeque::from(turns);
        let mut kept = 0;
        let mut tested = 0;
        while kept < count && !turns.is_empty() {
            let mut batch =
                Vec::from_iter(turns.drain(..turns.len().min(self.jobs).min(count - kept)));
            self.propose(&mut batch, cancel)?;
            let planter = self.planter;
            let known = &self.known;
            let results = std::thread::scope(|scope| {
                let takers =
                    batch.iter_mut().map(|it| scope.spawn(|| it.take(planter, known, cancel)));
                Vec::from_iter(Vec::from_iter(takers).into_iter().map(ScopedJoinHandle::join))
            });
            for mut turn in batch {
                tested += std::mem::take(&mut turn.tested);
                if let Some((code, patch, killing_tests)) = turn.caught.take() {
                    let bug = self.bug(turn.location, &code, &patch, killing_tests);
                    // A nested function is also part of its parent's location, so a bug can come up twice.
                    if self.known.insert(bug.diff.clone()) {
                        keep(bug)?;
                        kept += 1;
                    }
                }
                turns
                    .extend(turn.mutants.as_ref().is_some_and(|it| !it.is_empty()).then_some(turn));
            }
            results.into_iter().try_for_each(|it| it.expect("no tester panics"))?;
            if self.known.is_empty() && tested >= MOST_UNCAUGHT {
                return Err(Error::Environment(format!(
                    "the tests caught none of {tested} bugs; they may run an installed or built copy \
                     of the code, so put the build in the command, or name the files that they test"
                )));
            }
        }
        Ok(tested)
    }

    fn propose(&mut self, batch: &mut [LocationMutants<'_>], cancel: &Cancel) -> Result<()> {
        let new = Vec::from_iter(batch.iter_mut().filter(|turn| turn.mutants.is_none()));
        let locations = Vec::from_iter(new.iter().map(|turn| turn.location));
        let whole = |(location, mutants): (&&Location, Vec<String>)| {
            let span = 0..location.listing.code.len();
            let edit = |code: String| Edit { span: span.clone(), replacement: code.into() };
            mutants.into_iter().map(edit).collect()
        };
        let mutants: Vec<Vec<Edit>> = match &mut self.model {
            Some(model) => {
                locations.iter().zip(mutate(&locations, *model, cancel)?).map(whole).collect()
            }
            None => locations
                .iter()
                .map(|location| swaps(location, self.random(&location.listing.code)))
                .collect(),
        };
        new.into_iter().zip(mutants).for_each(|(turn, all)| turn.mutants = Some(all.into()));
        Ok(())
    }

    /// Returns a random stream that depends only on the seed and `text`, not on earlier bugs.
    fn random(&self, text: &str) -> Rng {
        let digest = crate::digest::of_json(&(self.seed, text));
        Rng::with_seed(u64::from_str_radix(&digest[..12], 16).expect("a digest is in hex"))
    }

    /// Makes a task of a caught mutant. Up to half of the tests that catch it become hidden tests.
    fn bug(
        &self,
        location: &Location,
        code: &str,
        patch: &Patch,
        killing_tests: KillingTests,
    ) -> Bug {
        let KillingTests { failed, mut nameable } = killing_tests;
        self.random(code).shuffle(&mut nameable);
        nameable.truncate(failed.len() / 2);
        let old = &location.listing.code;
        let same = old.lines().zip(code.lines()).take_while(|(old, new)| old == new).count();
        let line = origins(old.as_bytes(), code.as_bytes()).get(same).copied().unwrap_or(same);
        let planting = Planting {
            planted_by: if self.model.is_some() { "model" } else { "swaps" }.into(),
            file: location.listing.file.clone(),
            line: location.first_line + line,
            function: location.function.clone().unwrap_or_default(),
            caught_by: Some(failed.len()).filter(|&count| count > 0),
            changed_tokens: changed_tokens(old, code),
        };
        Bug {
            format: Bug::FORMAT,
            diff: text_of(patch),
            fix: Some(text_of(&patch.reversed())),
            hidden_tests: nameable.into_iter().collect(),
            planting: Some(planting),
            ..Bug::default()
        }
    }
}

impl LocationMutants<'_> {
    /// Tests mutants until one is caught. A `known` mutant ends the turn too, because an earlier run
    /// planted it in this turn.
    fn take(&mut self, planter: &Planter, known: &HashSet<String>, cancel: &Cancel) -> Result<()> {
        while self.tested < TRIES
            && let Some(edit) = self.mutants.as_mut().and_then(VecDeque::pop_front)
        {
            cancel.check()?;
            let code = Edit::apply(&[edit], self.location.listing.code.as_bytes());
            let code = String::from_utf8_lossy(&code).into_owned();
            let Some(patch) = planter.mutant(self.location, &code) else { continue };
            if known.contains(&text_of(&patch)) {
                break;
            }
            self.tested += 1;
            if let Some(killing_tests) = planter.killing_tests(&patch, cancel)? {
                self.caught = Some((code, patch, killing_tests));
                break;
            }
        }
        Ok(())
    }
}

fn text_of(patch: &Patch) -> String {
    String::from_utf8_lossy(&patch.diff()).into()
}

/// Returns a location's one-token mutants. The kinds of mutation alternate, because otherwise nearly all
/// would replace a variable, which is the most common kind.
fn swaps(location: &Location, mut random: Rng) -> Vec<Edit> {
    let code = &location.listing.code;
    let mut swaps = Syntax::of(Language::from_tag(&location.listing.tag), code).swaps(code);
    let line_ends = Vec::from_iter(code.match_indices('\n').map(|(at, _)| at));
    let line = |edit: &Edit| line_ends.partition_point(|&end| end < edit.span.start);
    swaps.retain(|(_, edit)| location.lines.get(line(edit)).is_some_and(|&weight| weight > 0.0));
    random.shuffle(&mut swaps);
    let mut counts = BTreeMap::<_, usize>::new();
    swaps.sort_by_cached_key(|(kind, _)| {
        (*counts.entry(*kind).and_modify(|count| *count += 1).or_default(), random.u8(..))
    });
    swaps.into_iter().map(|(_, edit)| edit).collect()
}
