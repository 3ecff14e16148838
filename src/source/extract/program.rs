//! Chooses among a reply's blocks when the answer is a whole program and not a named function.

use super::blocks::CodeBlock;
use super::{ItemKind, TopLevelItem, items, main_block, words};
use crate::source::Language;

/// The last block that is a program, with the earlier ones that it builds on.
pub fn program(blocks: &[CodeBlock], language: Language) -> Option<String> {
    let is_code = |block: &&CodeBlock| block.text.contains(['(', '=']);
    let tagged = Vec::from_iter(blocks.iter().filter(|block| !block.tag.is_empty()));
    let fenced = Vec::from_iter(blocks.iter().filter(|block| block.fenced).filter(is_code));
    if let Some(code) = among(&tagged, language).or_else(|| among(&fenced, language)) {
        return Some(code);
    }
    let bare = main_block(blocks.iter().filter(is_code))?;
    items(&bare.text, language).iter().any(|item| item.whole).then(|| bare.text.clone())
}

/// Chooses the program among `blocks`. A block that calls an earlier block's definitions is taken
/// to be example usage, and is skipped. But if it reads the input and the earlier block does not,
/// the two are joined into one program.
fn among(blocks: &[&CodeBlock], language: Language) -> Option<String> {
    let mut programs: Vec<(CodeBlock, Vec<TopLevelItem>)> = Vec::new();
    for block in blocks {
        let mut text = block.text.clone();
        let own = items(&block.text, language);
        let borrows = |name: &String| {
            own.iter().any(|item| item.calls(name)) && !own.iter().any(|item| item.binds(name))
        };
        let lends = |item: &TopLevelItem| {
            item.kind == ItemKind::Definition && item.names.iter().any(borrows)
        };
        match programs.iter().rfind(|(_, items)| items.iter().any(lends)) {
            Some((earlier, _)) if reads_input(&earlier.text) || !reads_input(&text) => continue,
            Some((earlier, _)) => text.insert_str(0, &earlier.text),
            None => {}
        }
        let items = items(&text, language);
        programs.push((CodeBlock { text, ..CodeBlock::default() }, items));
    }
    let all = programs.iter().map(|(block, _)| block);
    let readers = all.clone().filter(|block| reads_input(&block.text));
    main_block(readers).or_else(|| main_block(all)).map(|block| block.text.clone())
}

/// Whether `code` reads standard input. Test code that supplies input through `StringIO` or
/// `subprocess` also mentions stdin, but does not count.
fn reads_input(code: &str) -> bool {
    let is_among = |names: &[&str]| words(code).any(|word| names.contains(&word));
    let reads = ["input(", "open(0", "System.in", "readFileSync(0", "fmt.Scan"];
    (reads.iter().any(|sign| code.contains(sign)) || is_among(&["stdin", "Stdin", "cin", "scanf"]))
        && !is_among(&["StringIO", "subprocess"])
}
