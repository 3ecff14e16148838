//! No damage to a good input makes a parser panic.

mod readers;

use std::path::Path;

use fastrand::Rng;

/// Changes, drops or repeats a few short stretches, mostly near the start, where headers are.
fn damaged(good: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = good.to_vec();
    for _ in 0..random.usize(1..5) {
        let reach = if random.bool() { bytes.len().min(1000) } else { bytes.len() };
        let start = random.usize(..=reach);
        let stretch = start..bytes.len().min(start + random.usize(1..9));
        match random.u8(..5) {
            0 => bytes[stretch].fill(random.choice([0, 0xff, b'9', b'\n', b'`']).unwrap()),
            1 => random.fill(&mut bytes[stretch]),
            2 => _ = bytes.drain(stretch),
            3 => _ = bytes.splice(start..start, "é\"{(\n".bytes()),
            _ => _ = bytes.splice(start..start, bytes[stretch].repeat(2)),
        }
    }
    bytes
}

/// The samples in a folder of fixtures are accepted, and then damaged.
fn survives(name: &str, read: fn(&[u8]) -> bool) {
    let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/seeds").join(name);
    for seed in seeds.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let (good, random) = (std::fs::read(&seed).unwrap(), &mut Rng::with_seed(1));
        assert!(read(&good), "{seed:?}");
        (0..200).for_each(|_| _ = read(&damaged(&good, random)));
    }
}

#[test]
fn task_files() {
    survives("task_file", readers::task_file);
}

#[test]
fn replies() {
    survives("reply", readers::reply);
}

#[test]
fn test_output() {
    survives("test_output", readers::test_output);
}

#[test]
fn gguf_metadata() {
    survives("gguf", readers::gguf);
}

#[test]
fn bundles() {
    survives("bundle", readers::bundle);
}
