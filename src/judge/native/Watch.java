import java.io.PrintStream;
import java.util.Arrays;
import java.util.List;

/** Runs the tests' Main, and prints the events that events.rs reads. */
final class Watch {
    private static final PrintStream OUT = System.out;

    public static void main(String[] arguments) throws Throwable {
        try {
            Main.main(arguments);
        } catch (AssertionError error) {
            StackTraceElement[] trace = error.getStackTrace();
            if (trace.length > 0 && "Tests.java".equals(trace[0].getFileName())) {
                // A line that only throws says less than that of the last call.
                event("failed", "");
            }
            throw error;
        }
        event("done", "");
        Runtime.getRuntime().halt(0);
    }

    private static void event(String name, Object value) {
        // A builder, since the first `+` of strings costs a JVM tens of milliseconds.
        OUT.println(new StringBuilder("\nNONCE").append(name).append(' ').append(value));
        OUT.flush();
    }

    static boolean anyFailed(List<Boolean> results) {
        if (results.contains(false)) event("nth", results.indexOf(false));
        return results.contains(false);
    }

    static int at(int line) {
        event("at", line);
        return line;
    }

    static <T> T got(int line, T value) {
        String shown = Arrays.deepToString(new Object[] {value}).replace("\n", "\\n");
        shown = shown.substring(1, shown.length() - 1);
        event("got", value instanceof String ? "\"".concat(shown).concat("\"") : shown);
        return value;
    }

    // Without these a primitive would be boxed, and `==` would compare references.
    static boolean got(int line, boolean value) { return got(line, (Boolean) value); }
    static char got(int line, char value) { return got(line, (Character) value); }
    static int got(int line, int value) { return got(line, (Integer) value); }
    static long got(int line, long value) { return got(line, (Long) value); }
    static float got(int line, float value) { return got(line, (Float) value); }
    static double got(int line, double value) { return got(line, (Double) value); }
}
