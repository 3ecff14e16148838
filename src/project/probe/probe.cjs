// Has jest, vitest, mocha and tape report each test, in whichever process turns out to run them.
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
      write({ begin: null });
    } else if (this === runner && event === "end") {
      write({ end: {} });
    } else if (this === runner && Object.hasOwn(outcomes, event)) {
      const id = test.titlePath().join("::");
      const message = event === "fail" ? `FAIL: ${id}\n${error?.stack ?? error}` : "";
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

if (process.env.RESTITCH_PROBE && require("worker_threads").isMainThread) {
  const program = path.parse(process.argv[1] ?? "").name;
  const has = (flag) => process.argv.slice(2).some((word) => flag.test(word));
  const isOwn = has(/^(--outputFile|--json$|--version$|--help$|--listTests$|--clearCache$|list$|bench$)/);
  if (program === "jest" && !isOwn) {
    ask(["--json", `--outputFile=${report("jest")}`]);
  } else if (program === "vitest" && !isOwn) {
    const usual = has(/^--reporter/) ? [] : ["--reporter=default"];
    ask([...usual, "--reporter=json", `--outputFile.json=${report("jest")}`]);
  } else if (/\/_?mocha(\/|$)/.test(process.argv[1] ?? "")) {
    watchMocha();
  } else {
    watchTape();
    // npm is a Node program too, and the shim that stepped aside for it must meet its scripts.
    process.env.PATH = [path.join(__dirname, "for-node"), process.env.PATH].join(path.delimiter);
  }
}
