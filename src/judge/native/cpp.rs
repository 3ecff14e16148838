//! C++: the program and its tests are one translation unit, and the linker wraps the tests' `main`.

use super::{BuildRequest, Recipe, command, events};

pub fn recipe(request: &BuildRequest<'_, '_>) -> Recipe {
    let mut compile = command("g++ -std=c++17 -w -fmax-errors=3 -o program main.cpp");
    let mut source = format!("#line 1 \"program.cpp\"\n{}\n", request.code);
    if let Some(tests) = request.tests {
        let opening = |line| format!("restitch::got((restitch::at({line}), ");
        let tests = events::watch_calls(request, tests, opening, "))");
        let watch = include_str!("watch.hpp").replace("NONCE", request.nonce);
        // The program may have a `main` of its own, and may have switched assertions off.
        source = format!(
            "#define main program_main\n{source}#undef main\n{watch}#line 1 \"tests.cpp\"\n{tests}\n"
        );
        compile.push("-Wl,--wrap=main".into());
    }
    if source.contains("<openssl/") {
        compile.push("-lcrypto".into());
    }
    Recipe {
        files: vec![("main.cpp".into(), source)],
        compile,
        run: command("./program"),
        ..Recipe::default()
    }
}
