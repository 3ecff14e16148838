// Reports the lines that each test of jest or vitest runs. It reads V8's own counters through the
// inspector, so it needs no coverage package. The probe loads it into the runner and its workers.
"use strict";
const fs = require("fs");
const Module = require("module");
const path = require("path");
const { fileURLToPath } = require("url");
const vm = require("vm");
const { threadId } = require("worker_threads");

// Tests may replace any of these.
const { now } = Date;
const { openSync, writeSync } = fs;
const { parse, stringify } = JSON;

/** After this many milliseconds, only the failing tests are traced. */
const PATIENCE = 20000;
/** Tracing a sample of the tests may take this many milliseconds, and this share of the run's time. */
const SAMPLE_TIME = 500;
const SAMPLE_SHARE = 0.03;

const settings = parse(fs.readFileSync(path.join(__dirname, "settings.json"), "utf8"));
const root = settings.root + path.sep;
const failing = new Set(settings.trace);

/** A file's path within the project, unless it lies outside or among installed packages. */
function own(name, folder) {
  const plain = name.replace(/\?.*/, "");
  const file = plain.startsWith("file:///") ? fileURLToPath(plain) : path.resolve(folder, plain);
  const isOwn = file.startsWith(root) && !/[\\/]node_modules[\\/]/.test(file.slice(root.length - 1));
  return isOwn ? file.slice(root.length) : undefined;
}

/** For each word of a script, its offset and the file and line that it was compiled from. */
function wordsOf(file, script) {
  const comment = /\/\/# sourceMappingURL=data:application\/json[^,\n]*base64,([\w+/=]+)/g;
  const inline = [...script.matchAll(comment)].pop();
  const map = inline && new Module.SourceMap(parse(Buffer.from(inline[1], "base64").toString()));
  const folder = path.dirname(root + file);
  const files = new Map(map ? map.payload.sources.map((it) => [it, it && own(it, folder)]) : []);
  const words = [];
  let start = 0;
  (inline ? script.slice(0, inline.index) : script).split("\n").forEach((text, row) => {
    for (const { index } of text.matchAll(/\w+/g)) {
      const offset = start + index;
      const entry = map && map.findEntry(row, index);
      if (!map) {
        words.push({ offset, file, line: row + 1 });
      } else if (entry.generatedLine === row && files.get(entry.originalSource)) {
        words.push({ offset, file: files.get(entry.originalSource), line: entry.originalLine + 1 });
      }
    }
    start += text.length + 1;
  });
  return words;
}

/** How many of the words start before an offset. */
function countBefore(words, offset) {
  let [low, high] = [0, words.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (words[middle].offset < offset) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Gathers the lines of the project that run between `start` and `stop`. */
class Tracer {
  constructor() {
    this.session = new (require("inspector").Session)();
    this.session.connect();
    // The debugger is only there to give the text of a script, which the runner has compiled.
    this.ask("Debugger.enable");
    this.ask("Debugger.setSkipAllPauses", { skip: true });
    this.ask("Profiler.enable");
    this.ask("Profiler.startPreciseCoverage", { callCount: true, detailed: true });
    this.words = new Map();
    this.spent = 0;
    this.report = openSync(path.join(__dirname, "reports", `${process.pid}-${threadId}-trace.probe`), "a");
  }

  /** A session on the same thread answers before `post` returns. */
  ask(method, parameters) {
    let answer;
    const start = now();
    this.session.post(method, parameters, (_, result) => (answer = result));
    this.spent += now() - start;
    return answer;
  }

  start(id) {
    this.stop();
    const elapsed = now() - Number(process.env.RESTITCH_TRACE_STARTED);
    const isLate = settings.is_sample ? this.spent > SAMPLE_TIME + SAMPLE_SHARE * elapsed : elapsed > PATIENCE;
    if (isLate && !failing.has(id.replace(root, ""))) return;
    // Taking the counts also sets them back to zero.
    this.ask("Profiler.takePreciseCoverage");
    this.running = id;
  }

  stop() {
    const id = this.running;
    if (id === undefined) return;
    this.running = undefined;
    const lines = {};
    for (const script of this.ask("Profiler.takePreciseCoverage").result) {
      for (const { file, line } of this.wordsRun(script)) {
        lines[file] = (lines[file] || new Set()).add(line);
      }
    }
    for (const file of Object.keys(lines)) lines[file] = [...lines[file]];
    writeSync(this.report, `${stringify({ trace: { id, lines } })}\n`);
  }

  wordsRun({ scriptId, url, functions }) {
    const file = /^(file:\/\/)?\//.test(url) && own(url, root);
    if (!file) return [];
    if (!this.words.has(scriptId)) {
      const source = this.ask("Debugger.getScriptSource", { scriptId });
      this.words.set(scriptId, source ? wordsOf(file, source.scriptSource) : []);
    }
    const words = this.words.get(scriptId);
    const hasRun = new Uint8Array(words.length);
    // V8 lists a block before those inside it, so the innermost count is written last.
    for (const { startOffset, endOffset, count } of functions.flatMap((it) => it.ranges)) {
      hasRun.fill(count > 0 ? 1 : 0, countBefore(words, startOffset), countBefore(words, endOffset));
    }
    return words.filter((_, at) => hasRun[at]);
  }
}

let tracer;

/** jest tells a test file's environment of each test, so the tracer listens there. */
function watchJest() {
  const { load } = Module.prototype;
  Module.prototype.load = function (file) {
    load.apply(this, arguments);
    if (!/[\\/]jest-circus[\\/](build[\\/])?runner\.js$/.test(file)) return;
    const run = this.exports.default || this.exports;
    this.exports = function (globalConfig, config, environment, runtime, testFile) {
      tracer = tracer || new Tracer();
      const { handleTestEvent } = environment;
      environment.handleTestEvent = function ({ name, test }) {
        if (name === "test_start") {
          const titles = [];
          for (let it = test; it.parent; it = it.parent) titles.unshift(it.name);
          tracer.start([testFile, ...titles].join("::"));
        } else if (name === "test_done") {
          tracer.stop();
        }
        return handleTestEvent && handleTestEvent.apply(this, arguments);
      };
      return run.apply(this, arguments);
    };
  };
}

/** A worker of vitest keeps the running test in a global, which is there before any module runs. */
function watchVitest() {
  const watched = new WeakSet();
  const watch = (state) => {
    if (!state || watched.has(state)) return;
    watched.add(state);
    tracer = tracer || new Tracer();
    let { current } = state;
    const set = (task) => {
      if (task === current) return;
      current = task;
      if (!task || task.type !== "test") return tracer.stop();
      const titles = [];
      for (let it = task; it; it = it.suite) titles.unshift(it.name);
      tracer.start([task.file.filepath, ...titles].join("::"));
    };
    Object.defineProperty(state, "current", { get: () => current, set, enumerable: true, configurable: true });
  };
  for (const name of ["runInThisContext", "runInContext"]) {
    const run = vm[name];
    vm[name] = function (code, context) {
      watch((name === "runInContext" ? context : globalThis).__vitest_worker__);
      return run.apply(this, arguments);
    };
  }
}

watchJest();
watchVitest();
