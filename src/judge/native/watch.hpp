// Stands between a program and its tests, and prints the events that events.rs reads.
// It uses stdio, since iostream would double the time to compile.
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <type_traits>

namespace restitch {

// The overload with the highest rank that fits a type is the one that shows it.
template <int N> struct Rank : Rank<N - 1> {};
template <> struct Rank<0> {};
template <class T> void show(const T &value);

template <class T> void show(const T &value, Rank<0>) {
    if constexpr (std::is_same_v<T, bool>) fputs(value ? "true" : "false", stdout);
    else if constexpr (std::is_same_v<T, char>) printf("'%c'", value);
    else if constexpr (std::is_integral_v<T>) printf("%lld", static_cast<long long>(value));
    else if constexpr (std::is_floating_point_v<T>) printf("%.9g", static_cast<double>(value));
    else putchar('?');
}

template <class T> auto show(const T &pair, Rank<1>) -> decltype(void(pair.second)) {
    putchar('{'), show(pair.first), fputs(", ", stdout), show(pair.second), putchar('}');
}

template <class T> auto show(const T &items, Rank<2>) -> decltype(void(items.begin())) {
    const char *separator = "";
    putchar('{');
    for (const auto &item : items) fputs(separator, stdout), show(item), separator = ", ";
    putchar('}');
}

template <class T> auto show(const T &text, Rank<3>) -> decltype(void(text.c_str())) {
    putchar('"');
    for (char c : text) c == '\n' ? fputs("\\n", stdout) : putchar(c);
    putchar('"');
}

template <class T> void show(const T &value) { show(value, Rank<3>{}); }

inline void event(const char *name, unsigned line) {
    printf("\nNONCE%s %u\n", name, line);
    fflush(stdout);
}

inline void at(unsigned line) { event("at", line); }

template <class T> T got(T &&value) {
    fputs("\nNONCEgot ", stdout), show(value), putchar('\n');
    return static_cast<T &&>(value);
}

} // namespace restitch

extern "C" void __assert_fail(const char *test, const char *file, unsigned line, const char *) noexcept {
    if (file[0] == 't') restitch::event("failed", line);
    fprintf(stderr, "%s:%u: assert(%s) failed\n", file, line, test);
    _Exit(1);
}

extern "C" int __real_main(int, char **);

extern "C" int __wrap_main(int count, char **arguments) {
    int status = __real_main(count, arguments);
    restitch::event("done", 0);
    _Exit(status);
}
