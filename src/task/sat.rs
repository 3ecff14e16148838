//! Generates SAT tasks as in SATURN, at any difficulty and in any number. Each formula is built
//! around a randomly chosen assignment, so it is always satisfiable.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Answer, Task, TaskTests};
use crate::source::Language;

/// What a reply starts with. A digit for each variable follows.
pub const OPENING: &str = "answer = \"";
/// The number of tasks that are generated when a level is given in place of a task file.
pub const USUAL_COUNT: u64 = 200;
const MOST_CLAUSES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Level {
    /// The number of literals in each clause.
    pub literals: usize,
    pub variables: usize,
    pub clauses: usize,
}

/// A formula in conjunctive normal form. Each literal is a variable's index and the value that
/// makes the literal true.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Formula {
    pub variables: usize,
    pub clauses: Vec<Vec<(usize, bool)>>,
}

impl Level {
    /// The level at which training starts by default. A random answer solves about one task in eight.
    pub const FIRST: &str = "3-8-16";

    /// The difficulty estimate that SATURN defines.
    pub fn difficulty(self) -> f64 {
        let [n, k, l] = [self.literals, self.variables, self.clauses].map(|it| it as f64);
        k.log2() + 2.0 * l.log2() - n + k / n
    }

    /// The next harder level. It has one more clause, and one more variable at every third clause.
    pub fn next(self) -> Self {
        let clauses = MOST_CLAUSES.min(self.clauses + 1);
        Self {
            clauses,
            variables: 26.min(self.variables + usize::from(clauses.is_multiple_of(3))),
            ..self
        }
    }

    /// The same `number` always gives the same task.
    pub fn task(self, number: u64) -> Task {
        let Self { literals, variables, clauses } = self;
        let mut random = fastrand::Rng::with_seed(
            number ^ (((clauses * 32 + variables) * 32 + literals) as u64) << 40,
        );
        let planted = Vec::from_iter((0..variables).map(|_| random.bool()));
        let draw = || {
            let mut chosen = random.choose_multiple(0..variables, literals);
            chosen.sort();
            Vec::from_iter(chosen.into_iter().map(|variable| (variable, random.bool())))
        };
        let satisfied = std::iter::repeat_with(draw).filter(|it| holds(it, &planted));
        let formula = Formula { variables, clauses: satisfied.take(clauses).collect() };
        let names = Vec::from_iter((0..variables).map(|it| name(it).to_string())).join(", ");
        let digits = |values: &[bool]| {
            String::from_iter(values.iter().map(|&it| if it { '1' } else { '0' }))
        };
        // Without an example of the format, a small model seldom answers with digits at all. The
        // example is random, so it reveals nothing about the solution.
        let example = digits(&Vec::from_iter((0..variables).map(|_| random.bool())));
        let statement = format!(
            "Make every line true:\n{}\nGive `answer` as a string of {variables} digits, 1 for true and 0 for false, in the order {names}. Its form is `{OPENING}{example}\"`.",
            Vec::from_iter(formula.clauses.iter().map(|it| words(it))).join("\n")
        );
        Task {
            statement,
            stub: OPENING.into(),
            reference: Some(Answer::Completion(format!("{}\"", digits(&planted)))),
            ..Task::new(
                format!("sat/{self}/{number}"),
                Language::Python,
                TaskTests::Formula(formula),
            )
        }
    }
}

impl Formula {
    /// The first clause that `values` leave false, in words.
    pub fn objection(&self, values: &[bool]) -> Option<String> {
        self.clauses.iter().find(|clause| !holds(clause, values)).map(|it| words(it))
    }
}

fn holds(clause: &[(usize, bool)], values: &[bool]) -> bool {
    clause.iter().any(|&(variable, value)| values[variable] == value)
}

fn name(variable: usize) -> char {
    char::from(b'A' + variable as u8)
}

fn words(clause: &[(usize, bool)]) -> String {
    let literal = |&(variable, value): &(usize, bool)| {
        format!("{}{}", if value { "" } else { "not " }, name(variable))
    };
    Vec::from_iter(clause.iter().map(literal)).join(" or ")
}

impl fmt::Display for Level {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}-{}", self.literals, self.variables, self.clauses)
    }
}

impl FromStr for Level {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Vec::from_iter(text.split('-').map(str::parse))[..] {
            [Ok(literals @ 1..), Ok(variables @ ..=26), Ok(clauses @ 1..=MOST_CLAUSES)]
                if literals <= variables =>
            {
                Ok(Self { literals, variables, clauses })
            }
            _ => Err(
                "give the literals of a clause, up to 26 variables and up to 1000 clauses, as in 3-5-10",
            ),
        }
    }
}
