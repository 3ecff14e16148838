# Runs a `cargo test` command with LLVM's counters, and leaves them in $RESTITCH_COVERAGE as LCOV.
# The build has a folder of its own, so that the plain one stays as it is.
set -u
tools=$(rustc --print target-libdir)/../bin
[ -x "$tools/llvm-cov" ] || exit 0
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-target}/coverage" RUSTFLAGS="${RUSTFLAGS-} -C instrument-coverage"
export LLVM_PROFILE_FILE="$RESTITCH_COVERAGE/raw/%p.profraw"
"$@" > "$RESTITCH_COVERAGE/log" 2>&1
"$tools/llvm-profdata" merge -sparse "$RESTITCH_COVERAGE"/raw/* -o "$RESTITCH_COVERAGE/raw/merged" || exit 0
sed -n 's/^ *Running .*(\(.*\))$/\1/p' "$RESTITCH_COVERAGE/log" | while read -r program; do
    "$tools/llvm-cov" export -format=lcov -instr-profile="$RESTITCH_COVERAGE/raw/merged" "$program"
done > "$RESTITCH_COVERAGE/lcov"
rm "$RESTITCH_COVERAGE/log"
