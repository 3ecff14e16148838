//! Repairs the `median` example through the library: `cargo run --release --example repair`.

use restitch::{Cancel, Engine, Fix, ModelOptions, Watcher};

fn main() -> restitch::Result<()> {
    restitch::supervise_if_asked();
    let mut engine = Engine::load(&ModelOptions::new("smollm2-1.7b"), &Watcher::default())?;
    let fix = Fix::new("examples/median", ["python3", "-m", "unittest"]);
    let fixed = fix.run(&mut engine, &Cancel::default())?;
    match fixed.diff {
        Some(diff) => print!("{}", String::from_utf8_lossy(&diff)),
        None => eprintln!("not fixed"),
    }
    eprintln!("{} tokens generated", fixed.cost.generated_tokens);
    Ok(())
}
