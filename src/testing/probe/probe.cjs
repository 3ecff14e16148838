// Has jest, vitest, mocha and tape report each test, in whichever process turns out to run them.
// Every Node that the tests start loads this, so it uses no syntax that is newer than Node 10.
"use strict";
const fs = require("fs");
const path = require("path");

const report = (kind) => path.join(__dirname, "reports", `${process.pid}.${kind}`);

/** Makes a report, and gives a way to add to it that works whatever tests do to `fs` or to prototypes. */
function open(kind) {
  const { writeSync } = fs;
  const file = fs.openSync(report(kind), "a");
  return (text) => writeSync(file, text);
}

function claim() {
  process.env.RESTITCH_PROBE = "";
}

/** Adds flags before any `--`, and leaves an empty report, which shows if the runner never ends. */
function ask(flags) {
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags);
  open("jest");
  claim();
  // The runner's workers inherit this variable, so they trace their tests too.
  const canTrace = process.features.inspector && require("module").SourceMap;
  if (canTrace && require("./settings.json").trace) process.env.RESTITCH_TRACE_STARTED = Date.now();
}

/** Takes `--bail` out of the arguments. A test that never ran could be broken unseen. */
function dropBail(names) {
  const at = process.argv.findIndex((word) => names.includes(word.split("=")[0]));
  if (at >= 0) process.argv.splice(at, /^\d+$/.test(process.argv[at + 1]) ? 2 : 1);
  return at >= 0;
}

/** Old versions of vitest refuse `--bail`, so it is given only where the settings have it too. */
function vitestSettingsBail() {
  const files = fs.readdirSync(".").filter((name) => /^vite(st)?\.config\./.test(name));
  return files.some((name) => /\bbail\b/.test(fs.readFileSync(name, "utf8")));
}

function neverBail(suite) {
  suite.bail(false);
  suite.suites.forEach(neverBail);
}

function watchMocha() {
  const emitter = require("events").prototype;
  const { emit } = emitter;
  const write = (record) => add(`${JSON.stringify(record)}\n`);
  const outcomes = { pass: "passed", fail: "failed", pending: "skipped" };
  let runner, add;
  emitter.emit = function (event, test, error) {
    if (!runner && event === "start" && this.suite && /Runner$/.test(this.constructor.name)) {
      runner = this;
      add = open("probe");
      claim();
      neverBail(this.suite);
      write({ begin: null });
    } else if (this === runner && event === "end") {
      write({ end: {} });
    } else if (this === runner && Object.keys(outcomes).includes(event)) {
      const id = test.titlePath().join("::");
      const message = event === "fail" ? `FAIL: ${id}\n${(error && error.stack) || error}` : "";
      write({ test: { id, outcome: outcomes[event], is_test: test.type !== "hook", message } });
    }
    return emit.apply(this, arguments);
  };
}

/** tape is a library, so any script may turn out to use it. */
function watchTape() {
  const Module = require("module");
  const { load } = Module.prototype;
  Module.prototype.load = function (file) {
    if (process.env.RESTITCH_PROBE && /[\\/]tape[\\/]index\.js$/.test(file)) {
      claim();
      const add = open("tape");
      const { write } = process.stdout;
      process.stdout.write = function (text) {
        add(text);
        return write.apply(this, arguments);
      };
    }
    return load.apply(this, arguments);
  };
}

function isMainThread() {
  const hasThreads = require("module").builtinModules.includes("worker_threads");
  return !hasThreads || require("worker_threads").isMainThread;
}

if (process.env.RESTITCH_PROBE && isMainThread()) {
  const program = path.parse(process.argv[1] || "").name;
  const has = (flag) => process.argv.slice(2).some((word) => flag.test(word));
  const isOwn = has(/^(--outputFile|--json$|--version$|--help$|--listTests$|--clearCache$|list$|bench$)/);
  if (program === "jest" && !isOwn) {
    dropBail(["--bail", "-b"]);
    ask(["--bail=0", "--json", `--outputFile=${report("jest")}`]);
  } else if (program === "vitest" && !isOwn) {
    const usual = has(/^--reporter/) ? [] : ["--reporter=default"];
    const bail = dropBail(["--bail"]) || vitestSettingsBail() ? ["--bail=0"] : [];
    ask([...usual, ...bail, "--reporter=json", `--outputFile.json=${report("jest")}`]);
  } else if (/\/_?mocha(\/|$)/.test(process.argv[1] || "")) {
    watchMocha();
  } else {
    watchTape();
    // npm is a Node program too, and the shim that stepped aside for it must meet its scripts.
    process.env.PATH = [path.join(__dirname, "for-node"), process.env.PATH].join(path.delimiter);
  }
}
if (process.env.RESTITCH_TRACE_STARTED) require("./trace.cjs");
