//! Selects the GGUF files of a repository that a tag names, such as the `Q4_K_M` in
//! `owner/repo:Q4_K_M`.

use std::collections::BTreeMap;

/// Returns the parts, in order, of the one model among `files` that `tag` names. The error says why
/// there is no such model or more than one.
pub fn select<'a>(
    files: impl IntoIterator<Item = &'a str>,
    tag: &str,
) -> Result<Vec<&'a str>, String> {
    let mut models = BTreeMap::<&str, Vec<&str>>::new();
    for file in files {
        if let Some((stem, _)) = split(file).filter(|(stem, _)| !is_auxiliary(stem)) {
            models.entry(stem).or_default().push(file);
        }
    }
    let tag = split(tag).map_or(tag, |(stem, _)| stem);
    let mut named = Vec::from_iter(models.keys().copied().filter(|stem| is_tagged(stem, tag)));
    // A file tagged `UD-` is quantised by a different recipe, so it is chosen only if there is no
    // plain file with the tag.
    let is_plain = |stem: &&str| !is_tagged(stem, &format!("UD-{tag}"));
    if named.iter().any(is_plain) {
        named.retain(is_plain);
    }
    let list = |stems: Vec<&str>| Vec::from_iter(stems.into_iter().map(last_name)).join(", ");
    match named[..] {
        [stem] => {
            let mut parts = models.remove(stem).unwrap_or_default();
            parts.sort_unstable();
            // Some repositories hold a model both whole and split.
            let whole = parts.iter().copied().find(|file| split(file) == Some((stem, 1)));
            let parts = whole.map_or(parts, |file| vec![file]);
            let is_complete = split(parts[0]) == Some((stem, parts.len()));
            is_complete.then_some(parts).ok_or(format!("some parts of {stem} are missing"))
        }
        [] if models.is_empty() => Err(format!("it has no GGUF files. Drop `:{tag}`")),
        [] => Err(format!(
            "it has no {tag}. After the colon, give the end of one of: {}",
            list(models.into_keys().collect())
        )),
        _ => Err(format!("several files are {tag}. After the colon, give one of: {}", list(named))),
    }
}

/// Splits a GGUF file's path into its stem, which has no extension or part number, and the number
/// of parts in its model.
pub fn split(file: &str) -> Option<(&str, usize)> {
    let (stem, _) = file.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("gguf"))?;
    let numbered = stem.rsplit_once("-of-").and_then(|(start, count)| {
        let (stem, _) = start.rsplit_once('-').filter(|(_, part)| part.parse::<u32>().is_ok())?;
        Some((stem, count.parse().ok()?))
    });
    Some(numbered.unwrap_or((stem, 1)))
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns whether a file holds a vision encoder or a multi-token prediction layer. Such files
/// carry the same tags as the model beside them.
fn is_auxiliary(stem: &str) -> bool {
    let name = last_name(stem).to_lowercase();
    name.contains("mmproj") || name.starts_with("mtp-")
}

fn is_tagged(stem: &str, tag: &str) -> bool {
    let stem = stem.to_lowercase();
    let before = stem.strip_suffix(&tag.to_lowercase());
    before.is_some_and(|before| before.is_empty() || before.ends_with(['-', '.', '_', '/']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_names_one_whole_model_or_says_what_there_is() {
        let files = [
            "README.md",
            "m-UD-Q4_K_M.gguf",
            "m-Q4_K_M.gguf",
            "m-UD-Q4_K_XL.gguf",
            "m.iq4_xs.GGUF",
            "mmproj-m-Q8_0.gguf",
            "Q8_0/m-Q8_0-00002-of-00002.gguf",
            "Q8_0/m-Q8_0-00001-of-00002.gguf",
            "m-Q6_K-00001-of-00002.gguf",
            "m-Q5_K-00001-of-00002.gguf",
            "m-Q5_K.gguf",
            "large-F16.gguf",
            "small-F16.gguf",
        ];
        for (tag, expected) in [
            ("q4_k_m", &files[2..3]),
            ("UD-Q4_K_M", &files[1..2]),
            ("Q4_K_XL", &files[3..4]),
            ("IQ4_XS", &files[4..5]),
            ("Q8_0", &[files[7], files[6]]),
            ("Q5_K", &files[10..11]),
            ("small-F16.gguf", &files[12..]),
        ] {
            assert_eq!(select(files, tag).as_deref(), Ok(expected), "{tag}");
        }
        for (tag, why) in
            [("Q4_XS", "m-UD-Q4_K_XL"), ("F16", "large-F16, small"), ("Q6_K", "parts")]
        {
            assert!(select(files, tag).unwrap_err().contains(why), "{tag}");
        }
    }
}
