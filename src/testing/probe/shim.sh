#!/bin/sh
# Stands on PATH before the program that it is named after, and asks it for every test's result.
name=${0##*/} probe=${0%/*/*} rest=:$PATH:
# A version manager may look the name up again, and must not find this.
while :; do
    case $rest in
    *":${0%/*}:"*) rest=${rest%%":${0%/*}:"*}:${rest#*":${0%/*}:"} ;;
    *) break ;;
    esac
done
rest=${rest#:}
PATH=${rest%:}
[ -n "${RESTITCH_PROBE-}" ] || exec "$name" "$@"

words=" $* "
has() {
    case $words in *" $1"[" ="]*) ;; *) return 1 ;; esac
}

case $name in
cargo)
    # The first failing crate may not be the faulty one, and a quiet run names no test.
    command=
    for word; do
        shift
        case $command:$word in
        *test:-q | *test:--quiet | :-q | :--quiet) continue ;;
        test:--fail-fast | test:--ff | test:--no-fail-fast | test:--nff | test:--max-fail=*) continue ;;
        test:--max-fail) command=count && continue ;;
        count:*) command=test && continue ;;
        esac
        set -- "$@" "$word"
        case $command:$word in
        :[-+]*) ;;
        :test | :t | nextest:run | nextest:r)
            set -- "$@" --no-fail-fast
            if [ "$command" = nextest ]; then
                : > "$probe/reports/$$.xml"
                printf "[profile.default.junit]\npath = '''%s'''\nstore-success-output = true\n" \
                    "$probe/reports/$$.xml" > "$probe/$$.toml"
                set -- "$@" --tool-config-file "restitch:$probe/$$.toml"
            fi
            command=test RESTITCH_PROBE=
            ;;
        :*) command=$word ;;
        esac
    done
    ;;
go)
    # `-C` must stay first, so the flag goes last, where only `-args` takes it for the tests' own.
    if has test && { [ "$1" = test ] || [ "${1%%=*}" = -C ]; }; then
        RESTITCH_PROBE=
        if has -args; then
            set -- "$@" -test.v -test.failfast=false
        else
            set -- "$@" -v -failfast=false
        fi
        # Go would otherwise answer a repeated run from its cache of results.
        export GOFLAGS="${GOFLAGS-} -count=1"
    fi
    ;;
node)
    if has --test && [ "${1#-}" != "$1" ]; then
        # Reporters and destinations are paired in order, and a lone reporter needs none.
        RESTITCH_PROBE= words="$words${NODE_OPTIONS-} "
        has --test-reporter || set -- --test-reporter=tap "$@"
        has --test-reporter-destination || set -- --test-reporter-destination=stdout "$@"
        set -- --test-reporter=tap "--test-reporter-destination=$probe/reports/$$.tap" "$@"
    fi
    ;;
*)
    export PYTHONPATH="$probe${PYTHONPATH:+:$PYTHONPATH}"
    ;;
esac
exec "$name" "$@"
