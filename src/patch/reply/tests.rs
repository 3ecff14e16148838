use std::sync::Arc;

use super::*;
use crate::patch::FileSource;

struct Folder(Vec<SourceFile>);

impl FileSource for Folder {
    fn paths(&self) -> Vec<&Path> {
        self.0.iter().map(|it| it.path.as_path()).collect()
    }

    fn file(&self, path: &Path) -> Option<&SourceFile> {
        self.0.iter().find(|it| it.path == path)
    }

    fn may_create(&self, path: &Path) -> bool {
        path.starts_with("pkg")
    }
}

const CODE: &str = "import os\n\n\nclass A:\n    def f(self):\n        x = 1\n\n        return x\n\n\ndef g():\n    x = 1\n    return -x\n";

/// Returns the new text of each changed file. The model has seen every line of `code`.
fn read(code: &[u8], reply: &str) -> Result<Vec<bstr::BString>, EditError> {
    let file = |path: &str, text: &[u8]| SourceFile::new(path.into(), Some(text.into()), true);
    let files = vec![file("pkg/a.py", code), file("test_a.py", b"assert False\n")];
    let all = |file: &SourceFile| (file.path.clone(), (0..file.shown_lines().len()).collect());
    let shown = files.iter().map(all).collect();
    let patch = read_patch(reply, &Snapshot::new(Arc::new(Folder(files))), &shown)?;
    Ok(patch.files().into_values().flatten().map(Into::into).collect())
}

fn block(path: &str, search: &str, replace: &str) -> String {
    format!("{path}\n<<<<<<< SEARCH\n{search}=======\n{replace}>>>>>>> REPLACE\n")
}

#[test]
fn every_way_of_writing_one_edit_gives_the_same_file() {
    let plain = block("pkg/a.py", "        return x\n", "        return x + 1\n");
    for reply in [
        format!("It is off by one.\n\n{plain}"),
        format!("**`pkg/a.py`**\n```python{}```", plain.trim_start_matches("pkg/a.py")),
        plain.replace('\n', "\r\n"),
        plain.repeat(2),
        plain.replace("pkg/", ""),
        plain.replace("pkg/a.py", ""),
        format!("{plain}pkg/a.py\n<<<<<<< SEARCH\ndef g("),
        format!("{plain}{}", block("test_a.py", "assert False\n", "pass\n")),
        block("pkg/a.py", "def f(self):\n    x = 1\n    return x\n", "def f(self):\n    x = 1\n    return x + 1\n"),
        "```diff\n--- a/pkg/a.py\n+++ b/pkg/a.py\n@@ -90,1 +90,7 @@\n\n-        return x\n+        return x + 1\n```".into(),
        "```python\ndef f(self):\n    x = 1\n\n    return x + 1\n```".into(),
    ] {
        let wanted = CODE.replace("return x", "return x + 1");
        assert_eq!(read(CODE.as_bytes(), &reply), Ok(vec![wanted.into()]), "{reply}");
    }
}

#[test]
fn definitions_imports_and_files_can_be_added() {
    let reply = block("pkg/a.py", "", "def jsonkey(x):\n    return json.dumps(x)\n")
        + &block("pkg/b.py", "", "B = 1\n");
    let a = CODE.replace("os\n", "os\nimport json\n")
        + "\n\ndef jsonkey(x):\n    return json.dumps(x)\n";
    assert_eq!(read(CODE.as_bytes(), &reply), Ok(vec![a.into(), "B = 1\n".into()]));

    let whole =
        "```python\nfrom b import B\n\ndef g():\n    return h()\n\ndef h():\n    return B\n```";
    let a = CODE
        .replace("os\n", "os\nfrom b import B\n")
        .replace("x = 1\n    return -x", "return h()\n\n\ndef h():\n    return B");
    assert_eq!(read(CODE.as_bytes(), whole), Ok(vec![a.into()]));
}

#[test]
fn a_file_keeps_its_mark_line_ends_tabs_and_encoding() {
    let code = b"\xef\xbb\xbf# caf\xe9\r\ndef f():\r\n\treturn 1";
    let reply = block("pkg/a.py", "    return 1\n", "    if x:\n        return 2\n    return 1\n");
    let wanted = b"\xef\xbb\xbf# caf\xe9\r\ndef f():\r\n\tif x:\r\n\t\treturn 2\r\n\treturn 1";
    assert_eq!(read(code, &reply), Ok(vec![wanted.into()]));
}

#[test]
fn a_reply_that_cannot_be_applied_gets_a_reason() {
    let overlapping = block("pkg/a.py", "def g():\n", "def h():\n")
        + &block("pkg/a.py", "def g():\n    x = 1\n", "");
    for (reply, reason) in [
        (
            block("pkg/a.py", "def g():\n    x = 2\n", ""),
            "Did you mean these lines?\ndef g():\n    x = 1",
        ),
        (block("pkg/a.py", "x = 1\n", "x = 2\n"), "matches 2 places"),
        (block("other.py", "import os\n", ""), "no file `other.py`"),
        (block("../up.py", "", "x\n"), "may not be created"),
        (block("test_a.py", "assert False\n", ""), "may not change"),
        (block("pkg/conftest.py", "", "x\n"), "may not change"),
        (block("pkg/a.py", "import os\n", "import os\n"), "as it was"),
        (block("pkg/a.py", "import os\n", "import pytest\n"), "test runner"),
        (
            block("pkg/a.py", "    x = 1\n    return -x\n", "    # ... as before\n"),
            "in place of code",
        ),
        (overlapping, "overlaps"),
        ("pkg/a.py\n<<<<<<< SEARCH\nimport os\n".into(), "does not end"),
    ] {
        let (Err(EditError::Malformed(said)) | Err(EditError::Refused(said))) =
            read(CODE.as_bytes(), &reply)
        else {
            panic!("{reply}")
        };
        assert!(said.contains(reason), "{said}");
    }
    let quotation = "Here:\n```python\ndef g():\n    x = 1\n    return -x\n```";
    assert_eq!(read(CODE.as_bytes(), quotation), Err(EditError::NoEdits));
}

#[test]
fn prose_and_requests_are_told_apart_from_edits() {
    let edit = block("pkg/a.py", "a\n", "b\n");
    assert_eq!(
        explanation(&format!("It adds.\nSo multiply.\n\n{edit}Done.")),
        "It adds.\nSo multiply."
    );
    assert_eq!(explanation(&format!("{edit}\nIt added.")), "It added.");
    assert_eq!(show_requests("I need:\nSHOW a.py::f\n- `SHOW g`\nNo SHOW here"), ["a.py::f", "g"]);
}

#[test]
fn no_mixture_of_markers_and_code_panics() {
    let parts = [
        "pkg/a.py",
        "<<<<<<< SEARCH",
        "=======",
        ">>>>>>> REPLACE",
        "```",
        "",
        "    x = 1",
        "é\u{a0}",
        "\u{a0}x = 1",
        "def g():",
        "@@",
        "-import os",
        "--- a",
        "+++ b/pkg/a.py",
        "import sys",
        "        return x",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let patches = (0..3000).filter(|_| {
        let mut some = |most| {
            String::from_iter(
                (0..random.usize(..most))
                    .map(|_| format!("{}\n", parts[random.usize(..parts.len())])),
            )
        };
        let reply = some(8) + &block("pkg/a.py", &some(3), &some(3)) + &some(4);
        [reply, some(12)].iter().filter(|it| read(CODE.as_bytes(), it).is_ok()).count() > 0
    });
    assert!(patches.count() > 100);
}

#[test]
fn a_reply_to_the_original_code_edits_the_place_that_was_shown() {
    let code = "def f():\n    return 1\ndef g():\n    return 1\nLIMIT = 1\n";
    let file = SourceFile::new("pkg/a.py".into(), Some(code.into()), true);
    let original = Snapshot::new(Arc::new(Folder(vec![file])));
    // The failed patch has moved `f` down to the lines that `g` has in the original.
    let failed = format!("import a\nimport b\n{}", code.replace("LIMIT = 1", "LIMIT = 2"));
    let patched = original.with(&original.patch_with(Path::new("pkg/a.py"), failed.as_bytes()));
    let shown = ShownLines::from([("pkg/a.py".into(), [2, 3, 6].into())]);
    let reply = block("pkg/a.py", "    return 1\n", "    return 3\n")
        + &block("pkg/a.py", "LIMIT = 1\n", "LIMIT = 3\n");
    let files = read_patch(&reply, &patched, &shown).unwrap().files();
    let expected = "def f():\n    return 3\ndef g():\n    return 1\nLIMIT = 3\n";
    assert_eq!(Vec::from_iter(files.into_values().flatten()), [expected.as_bytes()]);
}
