//! Converts a unified diff in a reply to blocks. Models get the line numbers and counts wrong, which
//! a strict parser would refuse, so only the text of each hunk is used.

use super::blocks::EditBlock;

pub fn parse(reply: &str) -> Vec<EditBlock> {
    let mut blocks = Vec::new();
    let mut path = None;
    let mut hunk: Option<EditBlock> = None;
    let mut lines = reply.lines().peekable();
    while let Some(line) = lines.next() {
        if line.starts_with("--- ")
            && let Some(new) = lines.next_if(|it| it.starts_with("+++ "))
        {
            let name = new[4..].split('\t').next().unwrap_or_default().trim();
            path = Some(name.strip_prefix("b/").unwrap_or(name));
            blocks.extend(hunk.take());
        } else if line.starts_with("@@") {
            blocks.extend(hunk.replace(EditBlock {
                path: path.unwrap_or_default().into(),
                ..EditBlock::default()
            }));
        } else if let Some(block) = &mut hunk {
            match line.split_at_checked(1).unwrap_or((if line.is_empty() { " " } else { "?" }, ""))
            {
                ("-", text) => block.search.push(text.into()),
                ("+", text) => block.replace.push(text.into()),
                (" ", text) => {
                    block.search.push(text.into());
                    block.replace.push(text.into());
                }
                ("\\", _) => {}
                _ => blocks.extend(hunk.take()),
            }
        }
    }
    blocks.extend(hunk);
    for block in blocks.iter_mut().filter(|it| it.search.iter().all(|line| line.trim().is_empty()))
    {
        block.search.clear();
    }
    blocks
}
