# Runs a `cargo test` command with LLVM's counters, and leaves them in $RESTITCH_COVERAGE as LCOV.
# Only the workspace's own crates get counters. Cargo keeps those builds apart from the plain ones,
# and both use the same builds of the dependencies.
tools=$(rustc --print target-libdir)/../bin
[ -x "$tools/llvm-cov" ] && mkdir -p "$CARGO_TARGET_DIR" || exit 0
wrapper=$CARGO_TARGET_DIR/rustc-with-counters raw=$RESTITCH_COVERAGE/raw
[ -x "$wrapper" ] || {
    printf '#!/bin/sh\nexec "$@" -C instrument-coverage\n' > "$wrapper" && chmod +x "$wrapper"
}
export RUSTC_WORKSPACE_WRAPPER="$wrapper" LLVM_PROFILE_FILE="$raw/%m.profraw"
"$@"
shift 2
{
    "$tools/llvm-profdata" merge -sparse "$raw"/* -o "$raw/merged" &&
        cargo test --no-run "$@" 2>&1 | sed -n 's/^ *Executable .*(\(.*\))$/\1/p' | while read -r program; do
            "$tools/llvm-cov" export -format=lcov -instr-profile="$raw/merged" "$program"
        done
} > "$RESTITCH_COVERAGE/lcov" 2> /dev/null
