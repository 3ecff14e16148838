//! Writes unified diffs of bytes, for `git apply` and `patch -p1`. As in those tools, only `\n`
//! ends a line.

use std::ops::Range;
use std::path::Path;

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag, capture_diff_slices, group_diff_ops};

const CONTEXT: usize = 3;

/// `old` is `None` for a new file, and `new` for a deleted one.
pub fn diff(path: &Path, old: Option<&[u8]>, new: Option<&[u8]>) -> Vec<u8> {
    let [from, to] = [("a", old), ("b", new)]
        .map(|(side, text)| text.map_or(b"/dev/null".to_vec(), |_| name(side, path)));
    let [old, new] =
        [old, new].map(|text| text.unwrap_or_default().lines_with_terminator().collect::<Vec<_>>());
    let mut out = [b"--- ", &from[..], b"\n+++ ", &to, b"\n"].concat();
    for hunk in group_diff_ops(capture_diff_slices(Algorithm::Myers, &old, &new), CONTEXT) {
        let first = hunk[0];
        let last = hunk[hunk.len() - 1];
        let from = span(first.old_range().start..last.old_range().end);
        let to = span(first.new_range().start..last.new_range().end);
        out.extend(format!("@@ -{from} +{to} @@\n").bytes());
        for (tag, from, to) in hunk.iter().map(similar::DiffOp::as_tag_tuple) {
            if tag == DiffTag::Equal {
                mark(&mut out, b' ', &old[from]);
            } else {
                mark(&mut out, b'-', &old[from]);
                mark(&mut out, b'+', &new[to]);
            }
        }
    }
    out
}

/// Formats a path as git does, with C-style quoting if it has a byte that would be misread.
fn name(side: &str, path: &Path) -> Vec<u8> {
    let name = [side.as_bytes(), b"/", path.as_os_str().as_encoded_bytes()].concat();
    let escaped = |&byte: &u8| match byte {
        b'"' | b'\\' => vec![b'\\', byte],
        7..=13 => vec![b'\\', b"abtnvfr"[usize::from(byte - 7)]],
        b' '..=b'~' => vec![byte],
        _ => format!("\\{byte:03o}").into(),
    };
    let text = Vec::from_iter(name.iter().flat_map(escaped));
    let quote: &[u8] = if text == name { b"" } else { b"\"" };
    // A tab tells `patch` where a name with spaces ends.
    [quote, &text, quote, if name.contains(&b' ') { b"\t" } else { b"" }].concat()
}

fn span(lines: Range<usize>) -> String {
    format!("{},{}", lines.start + usize::from(!lines.is_empty()), lines.len())
}

fn mark(out: &mut Vec<u8>, sign: u8, lines: &[&[u8]]) {
    for line in lines {
        out.push(sign);
        out.extend(*line);
        if !line.ends_with(b"\n") {
            out.extend(b"\n\\ No newline at end of file\n");
        }
    }
}
