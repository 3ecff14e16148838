//! A check of SEARCH/REPLACE replies that shares no code with the engine's grammar.

use std::collections::HashSet;

use restitch::EditableFile;

/// Panics unless `reply` is blocks that can be applied to `files`. Returns the number of blocks.
pub fn check_blocks(files: &[EditableFile], reply: &str) -> usize {
    let whole = format!("{}\n", reply.trim_end_matches('\n'));
    assert!(!reply.ends_with("\n\n\n"), "{reply:?}");
    let mut lines = whole.split_inclusive('\n').peekable();
    let mut used = HashSet::new();
    let mut appended = HashSet::new();
    let mut blocks = 0;
    while let Some(path) = lines.next() {
        let file = files.iter().find(|file| format!("{}\n", file.path) == path).expect(reply);
        assert_eq!(lines.next(), Some("<<<<<<< SEARCH\n"), "{reply:?}");
        let search = Vec::from_iter(lines.by_ref().take_while(|&line| line != "=======\n"));
        loop {
            match lines.next().expect(reply) {
                ">>>>>>> REPLACE\n" => break,
                line => assert!(
                    line != "=======\n"
                        && !line.starts_with("<<<<<<<")
                        && !line.starts_with(">>>>"),
                    "{reply:?}"
                ),
            }
        }
        lines.next_if_eq(&"\n");
        blocks += 1;
        if search.is_empty() {
            assert!(appended.insert(path), "{reply:?}");
            continue;
        }
        assert!(!search.concat().trim().is_empty(), "{reply:?}");

        // Each match is listed with its lines, and with whether it cannot be made longer.
        let mut matches = Vec::new();
        for (number, excerpt) in file.excerpts.iter().enumerate() {
            let shown = Vec::from_iter(excerpt.split_inclusive('\n'));
            for at in (0..shown.len()).filter(|&at| shown[at..].starts_with(&search)) {
                let end = at + search.len();
                let is_longest = shown.get(end).is_none_or(|&line| line == "=======\n")
                    || used.contains(&(path, number, end));
                matches.push((Vec::from_iter((at..end).map(|at| (path, number, at))), is_longest));
            }
        }
        let chosen = matches.iter().find(|(place, is_longest)| {
            place.iter().all(|line| !used.contains(line)) && (matches.len() == 1 || *is_longest)
        });
        used.extend(chosen.unwrap_or_else(|| panic!("{reply:?} for {file:?}")).0.iter().copied());
    }
    blocks
}
