//! Shortens long text for a prompt or a message, keeping both ends.

/// `text` if it has at most `max_chars` characters; otherwise that many of them, from its start and
/// its end, around a note that says how many were cut.
pub fn clip(text: &str, max_chars: usize) -> String {
    let length = text.chars().count();
    if length <= max_chars {
        return text.to_owned();
    }
    let kept = max_chars.div_ceil(2);
    let cut = length - max_chars;
    let offset = |chars| text.char_indices().nth(chars).map_or(text.len(), |(at, _)| at);
    format!(
        "{} [... {cut} characters cut ...] {}",
        &text[..offset(kept)],
        &text[offset(kept + cut)..]
    )
}

/// `text` up to the end of its last whole sentence, or all of it if it has none.
pub fn whole_sentences(text: &str) -> &str {
    let ends = crate::text::regex!(r"[^\d\s][.!?](\s|$)").find_iter(text);
    ends.last().map_or(text, |end| &text[..end.end()]).trim()
}

#[cfg(test)]
mod tests {
    use super::{clip, whole_sentences};

    #[test]
    fn an_unfinished_sentence_is_dropped() {
        assert_eq!(whole_sentences("It adds. So a.b is\n2. Then"), "It adds.");
        assert_eq!(whole_sentences("It adds"), "It adds");
    }

    #[test]
    fn long_text_is_cut_in_the_middle_between_characters() {
        assert_eq!(clip("äöü", 3), "äöü");
        assert_eq!(clip("äbcdefgü", 3), "äb [... 5 characters cut ...] ü");
    }
}
