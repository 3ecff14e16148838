//! The relevance of each kind of code, and the limits on its length. They were chosen on the tuning
//! bugs, so that the places which the maintainers changed are shown.

pub const MOST_SUSPECTS: usize = 24;
/// The number of suspects that each distinct error adds, and the relevance of its first.
pub const SUSPECTS_OF_ERROR: usize = 3;
pub const OF_ONE_ERROR: f64 = 0.55;
/// The relevance of the first failing tests, and of a file that the user names.
pub const TESTS: [f64; 3] = [10.0, 0.7, 0.3];
pub const NAMED_FILE: f64 = 2.0;
/// The relevance of a function that the first failing test calls.
pub const CALLED_BY_TEST: f64 = 0.45;
/// The shares of a suspect's relevance that go to the code around it.
pub const USED_CONSTANT: f64 = 0.6;
pub const CONSTRUCTOR: f64 = 0.5;
pub const CALLED: f64 = 0.4;
pub const CLASS_MEMBER: f64 = 0.2;
/// The share that goes to a part of a long suspect which no failing test ran.
pub const UNRUN_PART: f64 = 0.6;
/// The share that a called function passes on to those of its own file that it calls.
pub const CALLED_IN_TURN: f64 = 0.6;
/// The shares of a file's relevance, which is that of its best suspect, that go to its parts.
pub const IMPORTS: f64 = 0.8;
pub const SHORT_FILE: f64 = 0.7;
pub const OUTLINE: f64 = 0.45;
pub const NEIGHBOUR: f64 = 0.3;
/// The relevance of a file that a failing test imports. A missing function would go there.
pub const IMPORTED_BY_TEST: f64 = 0.6;
/// Code with less relevance than this is not shown, even if there is room.
pub const NEGLIGIBLE: f64 = 0.03;
/// A file of up to this many bytes is shown whole, and one that the user names may be longer.
pub const SHORT_BYTES: usize = 2500;
pub const NAMED_BYTES: usize = 8000;
/// A longer test, suspect or other item is shown in part.
pub const TEST_LINES: usize = 30;
pub const SUSPECT_LINES: usize = 90;
pub const ITEM_LINES: usize = 40;
/// The lines that are shown on each side of a single line of interest.
pub const MARGIN: usize = 3;
/// A name with more definitions than this is too ambiguous to follow.
pub const MOST_NAMESAKES: usize = 3;
/// Recent changes are shown for code that is at least this relevant, in at most this many bytes.
pub const CHANGES_SHOWN: f64 = 0.2;
pub const CHANGE_BYTES: usize = 1500;
