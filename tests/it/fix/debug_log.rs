//! The debug log that `RESTITCH_LOG` switches on.

use candle_core::DType;

use super::{FEW_EDITS, unfixable_shapes};
use crate::model::tiny;
use crate::support::{exits, refuses};

#[test]
fn the_log_is_written_only_when_asked_for_and_a_bad_value_is_refused() {
    let home = tiny::write(&tiny::config(), DType::F16);
    let project = unfixable_shapes();
    let fix = || {
        let mut command = tiny::command(home.path());
        command
            .current_dir(project.path())
            .env("RESTITCH_MODEL", home.path())
            .env("PASSED_ON", "a-private-value")
            .env_remove("RESTITCH_LOG")
            .args(format!("fix {FEW_EDITS} --env PASSED_ON -- python3 -m unittest").split(' '));
        command
    };

    let on = exits(1, fix().env("RESTITCH_LOG", "debug"));
    for entry in ["command ended", "model loaded", ": request ", "generated_tokens=", ": verdict "]
    {
        assert!(on.err.contains(entry), "{entry}\n{}", on.err);
    }
    assert!(!on.err.contains("a-private-value"), "{}", on.err);
    assert!(!on.out.contains("restitch::"), "{}", on.out);

    let off = exits(1, &mut fix());
    assert!(!off.err.contains("restitch::"), "{}", off.err);

    for value in ["loud", "restitch=loud"] {
        refuses(2, fix().env("RESTITCH_LOG", value), "as in RESTITCH_LOG=debug");
    }
}
