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

#[cfg(test)]
mod tests {
    use super::clip;

    #[test]
    fn long_text_is_cut_in_the_middle_between_characters() {
        assert_eq!(clip("äöü", 3), "äöü");
        assert_eq!(clip("äbcdefgü", 3), "äb [... 5 characters cut ...] ü");
    }
}
