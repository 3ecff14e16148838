//! Gradle. It writes XML reports, which `junit` reads.

use std::path::Path;

use super::{Runner, UsualCommand};
use crate::text::regex;

pub const RUNNER: Runner = Runner {
    usual_command,
    result_line: Some(|| regex!(r"^(?<name>\S+ > .+) (PASSED|(?<failed>FAILED))$")),
    ..Runner::DEFAULT
};

fn usual_command(root: &Path) -> Option<UsualCommand> {
    let known = [
        ("./gradlew --offline test", "gradlew"),
        ("gradle --offline test", "build.gradle"),
        ("gradle --offline test", "build.gradle.kts"),
    ];
    known.into_iter().find(|(_, file)| root.join(file).exists())
}
