//! The `restitch` command.

fn main() -> std::process::ExitCode {
    restitch::main()
}
