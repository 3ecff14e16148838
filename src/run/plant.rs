//! Makes project tasks: spoils one function after another, and keeps what the tests catch.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::thread::ScopedJoinHandle;

use fastrand::Rng;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generation::Generator;
use crate::problem::Site;
use crate::project::{Catch, Patch, Planter};
use crate::repair::spoil;
use crate::source::{Edit, Grammar, Syntax, changed_tokens, origins};
use crate::task::{Bug, Planting};

/// The versions of a function that are tested before the next function has its turn.
const TRIES: usize = 4;
/// With this many tested and none caught, the tests do not reach the code.
const PATIENCE: usize = 100;

pub struct Sowing<'a> {
    pub planter: &'a Planter,
    /// With none, bugs are swaps of one token.
    pub model: Option<&'a mut dyn Generator>,
    pub seed: u64,
    /// Versions tested at once.
    pub jobs: usize,
    /// The diffs of bugs that were planted before.
    pub known: HashSet<String>,
}

/// A function's turn, and what came of it.
struct Turn<'a> {
    site: &'a Site,
    /// Those still to try, likeliest first. `None` until they have been thought of. Each is an edit
    /// of the site's code, since a long function has too many versions to hold whole.
    versions: Option<VecDeque<Edit>>,
    tested: usize,
    caught: Option<(String, Patch, Catch)>,
}

impl Sowing<'_> {
    /// Gives `keep` up to `count` bugs, which still lack an id, a project and a command. Every function
    /// has one before any has two. Returns how many versions were tested.
    pub fn sow(
        mut self,
        count: usize,
        cancel: &Cancel,
        mut keep: impl FnMut(Bug) -> Result<()>,
    ) -> Result<usize> {
        let turn = |site| Turn { site, versions: None, tested: 0, caught: None };
        let mut turns = Vec::from_iter(self.planter.sites.iter().map(turn));
        Rng::with_seed(self.seed).shuffle(&mut turns);
        let (mut turns, mut kept, mut tested) = (VecDeque::from(turns), 0, 0);
        while kept < count && !turns.is_empty() {
            let mut wave =
                Vec::from_iter(turns.drain(..turns.len().min(self.jobs).min(count - kept)));
            self.propose(&mut wave, cancel)?;
            let (planter, known) = (self.planter, &self.known);
            let results = std::thread::scope(|scope| {
                let takers =
                    wave.iter_mut().map(|it| scope.spawn(|| it.take(planter, known, cancel)));
                Vec::from_iter(Vec::from_iter(takers).into_iter().map(ScopedJoinHandle::join))
            });
            for mut turn in wave {
                tested += std::mem::take(&mut turn.tested);
                if let Some((code, patch, catch)) = turn.caught.take() {
                    let bug = self.bug(turn.site, &code, &patch, catch);
                    // A function within another is a site twice.
                    if self.known.insert(bug.diff.clone()) {
                        keep(bug)?;
                        kept += 1;
                    }
                }
                turns.extend(
                    turn.versions.as_ref().is_some_and(|it| !it.is_empty()).then_some(turn),
                );
            }
            results.into_iter().try_for_each(|it| it.expect("no tester panics"))?;
            if self.known.is_empty() && tested >= PATIENCE {
                return Err(Error::Environment(format!(
                    "the tests caught none of {tested} bugs; they may run an installed or built copy \
                     of the code, so put the build in the command, or name the files that they test"
                )));
            }
        }
        Ok(tested)
    }

    fn propose(&mut self, wave: &mut [Turn<'_>], cancel: &Cancel) -> Result<()> {
        let new = Vec::from_iter(wave.iter_mut().filter(|turn| turn.versions.is_none()));
        let sites = Vec::from_iter(new.iter().map(|turn| turn.site));
        let whole = |(site, versions): (&&Site, Vec<String>)| {
            let span = 0..site.listing.code.len();
            let edit = |code: String| Edit { span: span.clone(), replacement: code.into() };
            versions.into_iter().map(edit).collect()
        };
        let versions: Vec<Vec<Edit>> = match &mut self.model {
            Some(model) => sites.iter().zip(spoil(&sites, *model, cancel)?).map(whole).collect(),
            None => sites.iter().map(|site| swaps(site, self.random(&site.listing.code))).collect(),
        };
        new.into_iter().zip(versions).for_each(|(turn, all)| turn.versions = Some(all.into()));
        Ok(())
    }

    /// A stream that does not depend on what else has been planted.
    fn random(&self, text: &str) -> Rng {
        let digest = crate::digest::of_json(&(self.seed, text));
        Rng::with_seed(u64::from_str_radix(&digest[..12], 16).expect("a digest is in hex"))
    }

    /// Half of the tests that catch it are hidden, and at least one is not.
    fn bug(&self, site: &Site, code: &str, patch: &Patch, catch: Catch) -> Bug {
        let Catch { failed, mut nameable } = catch;
        self.random(code).shuffle(&mut nameable);
        nameable.truncate(failed.len() / 2);
        let old = &site.listing.code;
        let same = old.lines().zip(code.lines()).take_while(|(old, new)| old == new).count();
        let line = origins(old.as_bytes(), code.as_bytes()).get(same).copied().unwrap_or(same);
        let planting = Planting {
            planted_by: if self.model.is_some() { "model" } else { "swaps" }.into(),
            file: site.listing.file.clone(),
            line: site.first_line + line,
            function: site.function.clone().unwrap_or_default(),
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

impl Turn<'_> {
    /// Tests versions until one is caught. One that is `known` was this turn's bug the last time.
    fn take(&mut self, planter: &Planter, known: &HashSet<String>, cancel: &Cancel) -> Result<()> {
        while self.tested < TRIES
            && let Some(edit) = self.versions.as_mut().and_then(VecDeque::pop_front)
        {
            cancel.check()?;
            let code = Edit::apply(&[edit], self.site.listing.code.as_bytes());
            let code = String::from_utf8_lossy(&code).into_owned();
            let Some(patch) = planter.spoiled(self.site, &code) else { continue };
            if known.contains(&text_of(&patch)) {
                break;
            }
            self.tested += 1;
            if let Some(catch) = planter.catch(&patch, cancel)? {
                self.caught = Some((code, patch, catch));
                break;
            }
        }
        Ok(())
    }
}

fn text_of(patch: &Patch) -> String {
    String::from_utf8_lossy(&patch.diff()).into()
}

/// The kinds of slip take turns, or nearly all would be of variables, which are the most numerous.
fn swaps(site: &Site, mut random: Rng) -> Vec<Edit> {
    let code = &site.listing.code;
    let mut swaps = Syntax::of(Grammar::from_tag(&site.listing.tag), code).swaps(code);
    let line_ends = Vec::from_iter(code.match_indices('\n').map(|(at, _)| at));
    let line = |edit: &Edit| line_ends.partition_point(|&end| end < edit.span.start);
    swaps.retain(|(_, edit)| site.lines.get(line(edit)).is_some_and(|&weight| weight > 0.0));
    random.shuffle(&mut swaps);
    let mut counts = BTreeMap::<_, usize>::new();
    swaps.sort_by_cached_key(|(slip, _)| {
        (*counts.entry(*slip).and_modify(|count| *count += 1).or_default(), random.u8(..))
    });
    swaps.into_iter().map(|(_, edit)| edit).collect()
}
