//! What the search knows about names at one location: which exist, and which a fix is likely to need.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};

use crate::problem::{Listing, Scope};
use crate::source::extract::words;
use crate::source::likeness;
use crate::text::regex;

/// The log-probability that is added for a name which the failure has and the code does not, and for
/// one that is defined and never used.
const FAILURE_BONUS: f64 = 3.0;
const UNUSED_BONUS: f64 = 5.0;
/// The bonus for each part of a name that the failure has and the code does not, as `thousands` in
/// `has_thousands_mark` if the test is called `test_thousands`.
const PART_BONUS: f64 = 1.5;
/// Parts are compared by this many letters, which leaves off most endings. Shorter ones are ignored.
const PART_LETTERS: usize = 4;
/// The most names in scope that a prompt lists.
const MOST_LISTED: usize = 16;

pub struct KnownNames {
    pub scope: Scope,
    /// The words that occur in the failure message or the hint, but not in the code.
    failure_words: BTreeSet<String>,
    /// The same for the parts of words.
    failure_parts: BTreeSet<String>,
    /// Every word of the code, the scope and the failure.
    all: BTreeSet<String>,
}

fn starts_one(names: &BTreeSet<String>, start: &str) -> bool {
    let next = names.range::<str, _>((Included(start), Unbounded)).next();
    next.is_some_and(|name| name.starts_with(start))
}

/// Splits text at underscores and capitals too.
fn parts(text: &str) -> BTreeSet<String> {
    let parts = regex!(r"\p{Lu}?\p{Ll}+|\p{Lu}+").find_iter(text);
    parts.filter_map(|it| Some(it.as_str().to_lowercase().get(..PART_LETTERS)?.into())).collect()
}

impl KnownNames {
    /// `said` is the text of the failure and the hint.
    pub fn new(scope: Scope, code: &str, said: &str) -> Self {
        let failure_parts = &parts(said) - &parts(code);
        let [own, said] = [code, said].map(|it| BTreeSet::from_iter(words(it).map(String::from)));
        let failure_words = &said - &own;
        let scoped = scope.values.iter().chain(scope.members.values().flatten()).cloned();
        Self { all: scoped.chain(own).chain(said).collect(), failure_words, failure_parts, scope }
    }

    /// The bonus for a whole name.
    pub fn bonus(&self, name: &str) -> f64 {
        let shared = parts(name).intersection(&self.failure_parts).count();
        let mention = f64::from(self.failure_words.contains(name)) * FAILURE_BONUS;
        f64::from(self.scope.unused.contains_key(name)) * UNUSED_BONUS
            + mention.max(PART_BONUS * shared.min(3) as f64)
    }

    /// The share of a name's occurrences in the file that are calls.
    pub fn share_called(&self, name: &str) -> f64 {
        self.scope.called.get(name).copied().unwrap_or(0.5)
    }

    /// How badly a name fits before the text `rest` in `code`, from 0 to 1. It fits badly if it would
    /// be called and never is, or the reverse. So it does if it is not known to have the member that
    /// follows, or if a name from outside the code would be assigned to.
    pub fn misfit(&self, name: &str, rest: &str, code: &str) -> f64 {
        let member = rest.strip_prefix('.').and_then(|it| words(it).next());
        let has = |member| self.scope.members.get(name).is_some_and(|it| it.contains(member));
        let is_foreign = self.scope.values.contains(name) && words(code).all(|it| it != name);
        if member.is_some_and(|it| !has(it) && self.scope.values.contains(name))
            || is_foreign && regex!(r"^ *[-+*/|&]?=[^=]").is_match(rest)
        {
            return 1.0;
        }
        (self.share_called(name) - f64::from(rest.starts_with('('))).powi(2)
    }

    /// The names that a fix of `code` is likely to add: those that nothing uses yet or, for an
    /// exception handler, the failure's exceptions.
    pub fn likely_needed(&self, code: &str, is_handler: bool) -> Vec<String> {
        if is_handler {
            let is_exception = |it: &&String| regex!(r"^[A-Z]\w+(Error|Exception)$").is_match(it);
            return self.failure_words.iter().filter(is_exception).cloned().collect();
        }
        let absent = self.absent_from(code).into_iter();
        absent.filter(|it| self.scope.unused.contains_key(it.1)).map(|it| it.0).collect()
    }

    /// The names in scope that `code` does not have, each after the path by which it could use it.
    fn absent_from(&self, code: &str) -> Vec<(String, &String)> {
        let own = BTreeSet::from_iter(words(code));
        let mut names = Vec::from_iter(self.scope.values.iter().map(|it| (it.clone(), it)));
        for (receiver, members) in &self.scope.members {
            let members = members.iter().filter(|_| code.contains(&format!("{receiver}.")));
            names.extend(members.map(|it| (format!("{receiver}.{it}"), it)));
        }
        names.retain(|(_, name)| !own.contains(name.as_str()) && !name.ends_with("__"));
        names
    }

    /// Whether `line` has a name that does not exist, and that is more than the one `token`. That
    /// happens when a token is joined to part of an old name.
    pub fn has_invented_name(&self, line: &str, token: &str) -> bool {
        let is_invented = |it: &str| {
            it.starts_with(char::is_alphabetic) && !self.all.contains(it) && !token.contains(it)
        };
        words(line).any(is_invented)
    }

    /// The bonus for an alternative token, if it starts one of the failure's words.
    pub fn failure_bonus(&self, token: &str) -> f64 {
        let start = token.trim_start_matches(|c: char| !c.is_alphanumeric());
        f64::from(start.len() > 2 && starts_one(&self.failure_words, start)) * FAILURE_BONUS
    }

    /// Whether `token`, after the text `before` on its line, would name something that does not exist.
    /// That is known for a member of a live object, and for a name that changes after its first token.
    pub fn is_unknown(&self, before: &str, token: &str) -> bool {
        let line = format!("{before}{token}");
        let Some(name) = regex!(r"(?:(\w+)\.)?\b([^\W\d]\w*)$").captures(&line) else {
            return false;
        };
        match name.get(1).map(|it| it.as_str()).filter(|it| self.scope.inspected.contains(*it)) {
            Some(receiver) => !starts_one(&self.scope.members[receiver], &name[2]),
            None => name[2].len() > token.len() && !starts_one(&self.all, &name[2]),
        }
    }

    /// Tells the model of the definitions that nothing uses, and of the likeliest other names that
    /// `code` does not have.
    pub fn listing(&self, code: &str) -> Option<Listing> {
        let own = BTreeSet::from_iter(words(code));
        let names = self.absent_from(code);
        let relevance = |name: &str| {
            let like = own.iter().filter(|it| it.len() > 3).map(|it| likeness(it, name));
            f64::from(like.fold(0.0, f32::max)) + self.bonus(name) / UNUSED_BONUS
        };
        let mut names = Vec::from_iter(names.into_iter().map(|it| (relevance(it.1), it.0)));
        names.sort_by(|a, b| b.0.total_cmp(&a.0));
        let names = Vec::from_iter(names.into_iter().take(MOST_LISTED).map(|it| it.1)).join(", ");
        let mut text = format!("Names in scope: {names}");
        if !self.scope.unused.is_empty() {
            text += "\nThe file has these, and does not use them yet:";
            text.extend(self.scope.unused.values().flat_map(|line| ["\n", line.trim()]));
        }
        (!names.is_empty()).then(|| Listing { code: text, ..Listing::default() })
    }
}
