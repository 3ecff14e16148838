// Runs program.js and then tests.js, and prints the events that events.rs reads.
const { readFileSync, rmSync, writeSync } = require("fs");
const { inspect } = require("util");
const vm = require("vm");

const { exit } = process;
rmSync(__filename);
// Otherwise a full pipe is an error, and what console.log has queued is lost at exit.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

const event = (text) => void writeSync(1, `\nNONCE${text}\n`);
const isOurs = (line) => /watch\.js|node:/.test(line);

function fail(error) {
  const stack = String(error?.stack ?? error).split("\n").filter((line) => !isOurs(line));
  const place = stack.find((line) => /^\s+at .*(program|tests)\.js/.test(line));
  const line = place?.match(/tests\.js:(\d+)/)?.[1];
  if (line && error.name === "AssertionError") event(`failed ${line}`);
  writeSync(2, stack.slice(0, 10).join("\n"));
  exit(1);
}

const restitch = {
  at: (line) => event(`at ${line}`),
  got(_, value) {
    event(`got ${inspect(value, { depth: 6, breakLength: Infinity, compact: true })}`);
    return value;
  },
};

// console.assert only prints. The tests get one that fails.
const strictConsole = Object.create(console, {
  assert: {
    value(holds) {
      if (!holds) fail(Object.assign(new Error(), { name: "AssertionError" }));
    },
  },
});

let program;
try {
  program = new vm.Script(readFileSync("program.js", "utf8"), { filename: "program.js" });
} catch (error) {
  event("syntax");
  fail(error);
}

try {
  const source = `(console, restitch) => {${readFileSync("tests.js", "utf8")}\n}`;
  const tests = vm.runInThisContext(source, { filename: "tests.js" });
  const exports = {};
  Object.assign(globalThis, { require, exports, module: { exports } });
  program.runInThisContext();
  tests(strictConsole, restitch);
} catch (error) {
  fail(error);
}
event("done");
exit(0);
