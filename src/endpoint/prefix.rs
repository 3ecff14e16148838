//! Recovers the continuation of a reply's prefix from servers that mishandle it. Some take the
//! prefix for a finished turn and answer afresh, and some trim the whitespace at the start of what
//! they write. Recovery is possible when the prefix ends inside a code block.

use crate::generation::Request;
use crate::text::regex;

/// The code block that a reply's prefix has opened and not closed.
pub struct OpenBlock<'a> {
    fence: &'a str,
    /// The code that the prefix has written in it.
    code: &'a str,
}

impl<'a> OpenBlock<'a> {
    pub fn of(prefix: &'a str) -> Option<Self> {
        blocks(prefix).1
    }

    /// Returns whether `text`, which a stop string may have cut short, could be the start of a fresh
    /// answer: a sentence that leads up to code, or the opening of a code block.
    pub fn may_restart(&self, text: &str) -> bool {
        is_introduction(text) || self.fresh_block(text).is_some()
    }

    /// If `text` is a fresh answer, returns what follows the line that opens its first code block.
    /// In a true continuation, the first fence closes a block and so names no language.
    pub fn fresh_block<'t>(&self, text: &'t str) -> Option<&'t str> {
        let (before, after) = text.split_once(self.fence)?;
        let (tag, block) = after.split_once('\n')?;
        let starts_line = before.is_empty() || before.ends_with('\n');
        let opens = regex!(r"^\w[\w+#-]*\s*$").is_match(tag)
            || (is_introduction(before) && before.trim_end().ends_with(':'));
        (starts_line && opens).then_some(block)
    }

    /// Returns the part of a fresh answer's code block that follows the prefix's code. Returns
    /// `None` if the block does not repeat that code, since it then continues something else.
    pub fn rest_of<'t>(&self, block: &'t str) -> Option<&'t str> {
        let after_line = || Some(block.split_once(&format!("\n{}", self.code))?.1);
        block.strip_prefix(self.code).or_else(after_line)
    }

    /// Returns whether `text` can only follow the prefix after whitespace, and lacks it. That is so
    /// if the prefix ends with a line that opens a body.
    pub fn shows_trimming(&self, text: &str) -> bool {
        self.code.ends_with([':', '{']) && text.starts_with(char::is_alphabetic)
    }

    /// Returns the whitespace that a server has trimmed from the start of `text`. The block is a new
    /// version of the last code that was shown, so that code has the whitespace in the same place.
    pub fn lost_whitespace(&self, request: &Request, text: &str) -> Option<String> {
        let turns = request.prompt.turns();
        let shown = blocks(&request.reply_prefix).0.or(blocks(turns.last()?.text()).0)?;
        let after = shown.split_once(self.code)?.1;
        let gap = &after[..after.len() - after.trim_start().len()];
        // If the later lines are not indented that far, the model itself left the margin out.
        let mut later = text.lines().skip(1).filter(|line| !line.trim().is_empty());
        let fits = !self.code.is_empty() || later.all(|line| line.starts_with(gap));
        (fits && !text.is_empty()).then(|| gap.into())
    }
}

/// Returns the code of the last closed block in `text`, and the block that is open at its end.
fn blocks(text: &str) -> (Option<&str>, Option<OpenBlock<'_>>) {
    let mut closed = None;
    let mut open: Option<OpenBlock<'_>> = None;
    let mut rest = text;
    for line in text.split_inclusive('\n') {
        let after = &rest[line.len()..];
        let fence = &line[..line.len() - line.trim_start_matches('`').len()];
        if let Some(block) = open.take_if(|block| line.trim_end() == block.fence) {
            closed = Some(&block.code[..block.code.len() - rest.len()]);
        } else if open.is_none() && fence.len() >= 3 {
            open = Some(OpenBlock { fence, code: after });
        }
        rest = after;
    }
    (closed, open)
}

/// Returns whether `text` starts and ends like prose, as in "Here is the corrected code:".
fn is_introduction(text: &str) -> bool {
    regex!(r"^[A-Z][a-z']*[,!]? \S+ \w").is_match(text) && text.trim_end().ends_with([':', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generation::{Prompt, Turn};

    #[test]
    fn a_continuation_is_never_taken_for_a_fresh_answer() {
        let block = OpenBlock::of("Was:\n```py\nx\n```\nNow:\n````py\ndef f():").unwrap();
        for text in [
            "\n    return 1\n````\n\nUse it so:\n````py\nf()\n",
            "\n    '''\n```py\nf()\n```\n'''",
            "````\n\nThat is all.",
        ] {
            assert_eq!(block.fresh_block(text), None, "{text}");
        }
        let fresh = block.fresh_block("````py\nimport os\ndef f():\n    pass").unwrap();
        assert_eq!(block.rest_of(fresh), Some("\n    pass"));
        assert_eq!(block.rest_of("def g():\n    pass"), None);
    }

    #[test]
    fn a_margin_is_restored_only_if_the_later_lines_have_it() {
        let mut request = Request::new(Prompt::Chat(vec![Turn::User("Fix it.".into())]));
        request.reply_prefix = "```py\n        x = 1\n```\nReplace it with:\n```py\n".into();
        let block = OpenBlock::of(&request.reply_prefix).unwrap();
        let lost = |text| block.lost_whitespace(&request, text);
        assert_eq!(lost("x = 2\n        y = 3").as_deref(), Some("        "));
        assert_eq!(lost("if y:\n    x = 2"), None);
    }
}
