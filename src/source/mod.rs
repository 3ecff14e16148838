//! Source code as text: languages, outlines, code extraction, splicing and diffs. No I/O.
