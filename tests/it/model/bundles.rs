//! Tests that a bundle unpacks to an identical model, and that a damaged one leaves nothing behind.

use std::path::Path;
use std::process::Command;

use candle_core::DType;
use tempfile::TempDir;

use super::tiny;
use crate::support::{exits, refuses};

fn run(home: &Path, line: &str) -> Command {
    let mut command = tiny::command(home);
    command.args(line.split(' '));
    command
}

/// Packs the model `tiny`, and returns the home folder that was used and the bundle.
fn packed(flags: &str) -> (TempDir, Vec<u8>) {
    let home = TempDir::new().unwrap();
    std::fs::rename(tiny::write(&tiny::config(), DType::BF16).keep(), home.path().join("tiny"))
        .unwrap();
    std::fs::write(home.path().join("tiny/LICENSE"), "Share alike.").unwrap();
    exits(0, &mut run(home.path(), format!("model pack tiny tiny.tar {flags}").trim()));
    let bundle = std::fs::read(home.path().join("tiny.tar")).unwrap();
    (home, bundle)
}

#[test]
fn an_unpacked_model_says_what_the_original_does_and_standard_tools_check_the_bundle() {
    let mut sizes = Vec::new();
    for flags in ["--quant none", "--quant q4_k"] {
        let (there, bundle) = packed(flags);
        let generate = format!("generate hi --json --max-tokens 8 --model tiny {flags}");
        let here = crate::support::tree(&[("tiny.tar", &bundle)]);
        for line in [
            "model verify tiny.tar",
            "model unpack tiny.tar",
            "model unpack tiny.tar",
            "model verify tiny",
        ] {
            exits(0, &mut run(here.path(), line));
        }
        assert_eq!(
            exits(0, &mut run(here.path(), &generate)).out,
            exits(0, &mut run(there.path(), &generate)).out
        );
        assert_eq!(
            exits(0, &mut run(here.path(), "model list --json")).json().last().unwrap()["name"],
            "tiny"
        );
        let checked = exits(
            0,
            Command::new("sh")
                .args([
                    "-ec",
                    "mkdir x; cd x; tar xf ../tiny.tar; sha256sum -c SHA256SUMS; cat LICENSE",
                ])
                .current_dir(&here),
        );
        assert!(checked.out.ends_with("Share alike."));
        std::fs::write(
            here.path().join("restitch/models/tiny/model/config.json"),
            tiny::config().to_string() + " ",
        )
        .unwrap();
        exits(1, &mut run(here.path(), "model verify tiny"));
        sizes.push(bundle.len());
    }
    assert!(sizes[1] < sizes[0] / 2);
}

#[test]
fn a_bundle_that_is_damaged_cut_off_or_reaches_outside_leaves_nothing_behind() {
    let (_, bundle) = packed("--quant q8_0");
    let with_entry = |name: &str, kind| {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_cksum();
        [&bundle[..1024], header.as_bytes(), &bundle[1024..]].concat()
    };
    let mut flipped = bundle.clone();
    flipped[bundle.len() / 2] ^= 1;
    for (bytes, why) in [
        (flipped, "does not match its digest"),
        (bundle[..bundle.len() / 2].to_vec(), "cut off"),
        (bundle[..1024].to_vec(), "no SHA256SUMS"),
        (with_entry("model/../../../../escaped", tar::EntryType::Regular), "it holds `model/../"),
        (with_entry("model/link", tar::EntryType::Symlink), "it holds `model/link`"),
        (with_entry("model/unlisted", tar::EntryType::Regular), "unlisted"),
        (bstr::ByteSlice::replace(&bundle[..], "\"format\": 1", "\"format\": 9"), "format 9"),
        (bstr::ByteSlice::replace(&bundle[..], "\"tiny\"", "\"../t\""), "bundle.json"),
        (b"plain text".repeat(100), "not a bundle"),
    ] {
        let home = crate::support::tree(&[("bad.tar", bytes)]);
        refuses(2, &mut run(home.path(), "model unpack bad.tar"), why);
        exits(1, &mut run(home.path(), "model verify bad.tar"));
        let left = ignore::WalkBuilder::new(&home).standard_filters(false).build().count();
        assert_eq!(left, 4, "only the home, the bundle and the empty restitch/models");
    }
}

#[test]
fn with_no_model_named_the_one_on_disk_is_taken_and_with_none_the_default_is_named() {
    let home = TempDir::new().unwrap();
    refuses(3, &mut run(home.path(), "generate hi"), "leaves half of");
    std::fs::create_dir_all(home.path().join("restitch/models/smollm2-135m")).unwrap();
    std::fs::rename(
        tiny::write(&tiny::config(), DType::BF16).keep(),
        home.path().join("restitch/models/smollm2-135m/model"),
    )
    .unwrap();
    refuses(
        0,
        &mut run(home.path(), "generate hi --max-tokens 1"),
        "smollm2-135m: the best on disk",
    );
}
