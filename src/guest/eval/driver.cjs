// Runs JavaScript cells for hutch-guest; interpreter.h has the protocol. It must run on Node 18.
//
// Cells go through the inspector's REPL mode, as a browser's console does. That gives top-level
// await, and lets a `const` be declared again.
/* global isTyped */
'use strict';
const fs = require('node:fs');
const inspector = require('node:inspector');
const net = require('node:net');
const util = require('node:util');
const vm = require('node:vm');
const { Worker } = require('node:worker_threads');

const CONTROL = 9;
const [FORMAT, IS_VALUE, ERROR_NAME, ERROR_VALUE, TRACEBACK] = [128, 129, 130, 131, 132];
const MAX_JSON = 1 << 20;
const REPR_METHODS = {
  _repr_html_: 'text/html',
  _repr_markdown_: 'text/markdown',
  _repr_svg_: 'image/svg+xml',
  _repr_latex_: 'text/latex',
  _repr_png_: 'image/png',
  _repr_jpeg_: 'image/jpeg',
};

// Shared with the watchdog: the running cell's serial number or 0; whether the main thread is writing
// a record; whether the watchdog wants to end its work; and a word that never changes, to sleep on.
const [RUNNING, WRITING, ENDING, NEVER] = [0, 1, 2, 3];
const shared = new Int32Array(new SharedArrayBuffer(16));

/** Runs in a worker, since a cell may never let the main thread see a signal. */
function watchdog() {
  const { Session } = require('node:inspector');
  const { runInThisContext } = require('node:vm');
  const { parentPort, workerData } = require('node:worker_threads');
  const { shared, RUNNING, WRITING, ENDING, NEVER } = workerData;

  // A worker gets no signals, but SIGINT ends its innermost script that has breakOnSigint.
  const untilSigint = (task) => {
    globalThis.task = task;
    try {
      runInThisContext('task()', { breakOnSigint: true });
    } catch {
      // That was the signal.
    }
  };
  const interrupt = () => {
    const cell = Atomics.load(shared, RUNNING);
    while (cell) {
      parentPort.postMessage(cell);
      Atomics.wait(shared, RUNNING, cell, 100);
      if (Atomics.load(shared, RUNNING) !== cell) return;
      Atomics.store(shared, ENDING, 1);
      Atomics.wait(shared, WRITING, 1, 100);
      if (!Atomics.load(shared, WRITING) && Atomics.load(shared, RUNNING) === cell) {
        const session = new Session();
        session.connectToMainThread();
        session.post('Runtime.terminateExecution');
        session.disconnect();
      }
      Atomics.store(shared, ENDING, 0);
    }
  };
  const watch = () => {
    Atomics.store(shared, ENDING, 0);
    parentPort.postMessage(0);
    for (;;) {
      untilSigint(() => Atomics.wait(shared, NEVER, 0));
      interrupt();
    }
  };
  // With no such script running, the signal would end the process.
  untilSigint(() => {
    for (;;) untilSigint(watch);
  });
}

/** Repeats a call on a descriptor that may be non-blocking. */
function retry(call) {
  for (let pause = 0.02; ; pause = Math.min(pause * 2, 5)) {
    try {
      return call();
    } catch (error) {
      if (error.code !== 'EAGAIN' && error.code !== 'EINTR') throw error;
      Atomics.wait(shared, NEVER, 0, pause);
    }
  }
}

function writeAll(fd, bytes) {
  for (let done = 0; done < bytes.length; ) done += retry(() => fs.writeSync(fd, bytes, done));
}

/** The watchdog must not end the main thread's work in the middle of a record. */
function undisturbed(task) {
  const setWriting = (value) => {
    Atomics.store(shared, WRITING, value);
    Atomics.notify(shared, WRITING);
  };
  for (setWriting(1); Atomics.load(shared, ENDING); setWriting(1)) {
    setWriting(0);
    while (Atomics.load(shared, ENDING)) Atomics.wait(shared, NEVER, 0, 1);
  }
  try {
    task();
  } finally {
    setWriting(0);
  }
}

let cell; // the one that is running
let serial = 0;
let lastStream = 0;

/** Waits until the guest has passed on `records`, and all the output before them. */
function send(...records) {
  if (!cell) return;
  undisturbed(() => {
    writeAll(CONTROL, Buffer.concat([...records, Buffer.from('s00000000')]));
    retry(() => fs.readSync(CONTROL, Buffer.alloc(1)));
  });
}

/** A stream's own write() queues, and would stay stuck if the watchdog ended it halfway. */
function makeDirect(stream) {
  stream._handle?.setBlocking?.(true);
  stream.write = (data, encoding, callback) => {
    if (lastStream && lastStream !== stream.fd) send();
    lastStream = stream.fd;
    const isText = typeof data === 'string';
    writeAll(stream.fd, isText ? Buffer.from(data, typeof encoding === 'string' ? encoding : 'utf8') : data);
    const done = callback ?? encoding;
    if (typeof done === 'function') process.nextTick(done);
    return true;
  };
}

function report(fields) {
  const body = Buffer.concat(
    fields.flatMap(([tag, ...parts]) => {
      const value = Buffer.concat(parts.map((part) => Buffer.from(part)));
      const header = Buffer.alloc(6);
      header.writeUInt16LE(tag);
      header.writeUInt32LE(value.length, 2);
      return [header, value];
    }),
  );
  return Buffer.concat([Buffer.from(`r${body.length.toString(16).padStart(8, '0')}`), body]);
}

/** A format that fails is left out, and the others still show. */
function attempt(task) {
  try {
    return task();
  } catch {
    return undefined;
  }
}

function formatsOf(value) {
  const formats = { 'text/plain': util.inspect(value, { depth: 4 }) };
  if (value === null || typeof value !== 'object' || util.types.isProxy(value)) return formats;
  if (value instanceof Uint8Array) {
    const start = Buffer.from(value.subarray(0, 4)).toString('latin1');
    if (start === '\x89PNG') formats['image/png'] = value;
    if (start.startsWith('\xff\xd8\xff')) formats['image/jpeg'] = value;
  } else if (Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype) {
    const json = attempt(() => JSON.stringify(value));
    if (json?.length <= MAX_JSON) formats['application/json'] = json;
  }
  for (const [name, type] of Object.entries(REPR_METHODS)) {
    formats[type] ??= attempt(() => value[name]?.());
  }
  return { ...formats, ...attempt(() => value[Symbol.for('Jupyter.display')]?.()) };
}

function displayReport(formats, isValue) {
  const fields = isValue ? [[IS_VALUE]] : [];
  for (const [type, given] of Object.entries(formats)) {
    let content = given;
    if (typeof given !== 'string') {
      if (!(given instanceof Uint8Array)) {
        content = type.endsWith('json') ? attempt(() => JSON.stringify(given)) : undefined;
      }
    } else if (/^image\/(?!.*\+xml$)|^application\/pdf$/.test(type)) {
      content = Buffer.from(given, 'base64');
    }
    if (content !== undefined) fields.push([FORMAT, `${type}\0`, content]);
  }
  return report(fields);
}

function errorReport(error) {
  const isError = util.types.isNativeError(error) || attempt(() => error instanceof Error);
  const text = attempt(() => util.inspect(error)) ?? '';
  const isOurs = /^\s+at .*(<hutch>|node:inspector|node:internal\/(?:timers|process)).*?( \{)?$/;
  const lines = text.split('\n').map((line) => line.replace(isOurs, '\0$2'));
  return report([
    [ERROR_NAME, (isError && attempt(() => String(error.name))) || 'Error'],
    [ERROR_VALUE, attempt(() => String(isError ? error.message : error)) ?? text],
    [TRACEBACK, `${lines.join('\n').replaceAll('\n\0', '')}\n`],
  ]);
}

const compiles = (code) => attempt(() => new vm.Script(`async () => {${code}\n}`));

/** As a statement, `{ a: 1 }` would be a block. */
function wrapObject(code) {
  const isBraced = code.trimStart().startsWith('{') && code.trimEnd().endsWith('}');
  return isBraced && compiles(`(${code})`) ? `(${code})` : code;
}

const STATIC_IMPORT = /\bimport\s*(?:([\w$*{][\w$\s,*{}]*?)\s*from\s*)?(['"][^'"\n]+['"])/;
const IMPORT = new RegExp(`${STATIC_IMPORT.source}|(?<![.\\w$])import(?=\\s*\\()`, 'g');
const LOAD = 'globalThis[Symbol.for("hutch.import")]';

function rewriteImport([text, clause, specifier]) {
  if (!specifier) return LOAD;
  const loaded = `await ${LOAD}(${specifier})`;
  const bindings = [
    clause?.match(/^[\w$]+/)?.[0].replace(/.+/, '{ default: $& }'),
    clause?.match(/\*\s*as\s+([\w$]+)/)?.[1],
    clause?.match(/\{[^]*\}/)?.[0].replace(/\s+as\s+/g, ': ').replaceAll('\n', ' '),
  ].filter(Boolean);
  const declared = bindings.map((binding) => `${binding} = ${loaded}`).join(', ');
  return `${declared ? `const ${declared}` : `void ${loaded}`};${text.replace(/[^\n]/g, '')}`;
}

/** A script can have no import statement, and this kind of script no import() either. */
function rewriteImports(code) {
  const matches = [...code.matchAll(IMPORT)];
  const replace = (replacement) => {
    let index = 0;
    return code.replace(IMPORT, () => replacement(matches[index++]));
  };
  // V8 tells which are code: a `#` is a syntax error there, but not in a string or a comment.
  const masked = (suspect) =>
    replace((match) => (match === suspect ? '# ' : '') + (match[2] ? ';' : 'i'));
  if (!matches.length || !compiles(masked())) return code;
  return replace((match) => (compiles(masked(match)) ? match[0] : rewriteImport(match)));
}

/** Node's own way, from 22.13. Only some versions can translate enums and the like. */
function stripWithNode(code) {
  const { stripTypeScriptTypes: strip } = require('node:module');
  const { emitWarning } = process;
  process.emitWarning = () => {}; // that it is experimental
  try {
    return attempt(() => strip(code)) ?? attempt(() => strip(code, { mode: 'transform' })) ?? strip(code);
  } finally {
    process.emitWarning = emitWarning;
  }
}

/** The package `typescript`, from the cwd or from beside Node. */
function findCompiler() {
  const paths = [process.cwd(), `${process.execPath}/../../lib`, '/usr/local/lib'];
  const compiler = attempt(() => require(require.resolve('typescript', { paths })));
  return compiler?.transpileModule ? compiler : undefined;
}

function stripWithCompiler(compiler, code) {
  const compilerOptions = { target: 'es2022', module: 'esnext', moduleDetection: 'force', verbatimModuleSyntax: true };
  const output = compiler.transpileModule(code, { compilerOptions, reportDiagnostics: true });
  const problem = output.diagnostics.find(({ file }) => file);
  if (problem) throw new SyntaxError(compiler.flattenDiagnosticMessageText(problem.messageText, '\n'));
  return output.outputText.replace(/^"use strict";\n|^export \{\};$/gm, '');
}

const nodeStrips = () => 'stripTypeScriptTypes' in require('node:module');

function stripTypes(code) {
  const stripped = attempt(() => stripWithNode(code));
  const compiler = stripped === undefined && findCompiler();
  return stripped ?? (compiler ? stripWithCompiler(compiler, code) : stripWithNode(code));
}

/** Sets a cell's cwd and variables, and adds to `undo` what puts them back. */
function enter(fields, undo) {
  for (const field of fields) {
    if (field[0] === 'e') {
      const name = field.slice(1, field.indexOf('='));
      const before = process.env[name];
      undo.unshift(() => (before === undefined ? delete process.env[name] : (process.env[name] = before)));
      process.env[name] = field.slice(name.length + 2);
    } else if (field[0] === 'd') {
      const before = attempt(() => process.cwd());
      undo.unshift(() => process.chdir(before));
      process.chdir(field.slice(1));
    }
  }
}

function finish(ended, ...records) {
  if (cell !== ended) return;
  undisturbed(() => {
    ended.undo.forEach(attempt);
    writeAll(CONTROL, Buffer.concat([...records, Buffer.from('d00000000')]));
    cell = undefined;
    Atomics.store(shared, RUNNING, 0);
    Atomics.notify(shared, RUNNING);
  });
}

const session = new inspector.Session();

/** The value behind one of the inspector's descriptions. */
function unwrap({ objectId, value, unserializableValue }) {
  if (unserializableValue) return vm.runInThisContext(unserializableValue);
  if (!objectId) return value;
  const key = Symbol.for('hutch.value');
  session.post('Runtime.callFunctionOn', {
    objectId,
    arguments: [{ objectId }],
    functionDeclaration: 'function (value) { globalThis[Symbol.for("hutch.value")] = value; }',
  });
  session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' });
  const found = globalThis[key];
  delete globalThis[key];
  return found;
}

function conclude(ended, { result, exceptionDetails: thrown }) {
  try {
    const value = unwrap(thrown?.exception ?? result);
    if (thrown) {
      if (value instanceof SyntaxError && !thrown.stackTrace && !value.stack.includes('<cell')) {
        value.stack += `\n    at ${ended.name}:${thrown.lineNumber + 1}:${thrown.columnNumber + 1}`;
      }
      finish(ended, errorReport(value));
    } else if (value === undefined) {
      finish(ended);
    } else {
      finish(ended, displayReport(formatsOf(value), true));
    }
  } catch (error) {
    finish(ended, errorReport(error));
  }
}

function run(fields) {
  const field = (letter) => fields.find((text) => text[0] === letter)?.slice(1) ?? '';
  const started = (cell = { serial: ++serial, name: `<cell-${field('n')}>`, undo: [] });
  lastStream = 0;
  Atomics.store(shared, RUNNING, started.serial);
  writeAll(CONTROL, Buffer.from('b00000000'));
  let code = field('c');
  try {
    enter(fields, started.undo);
    if (isTyped && code) code = stripTypes(wrapObject(code));
  } catch (error) {
    finish(started, errorReport(error));
    return;
  }
  const expression = `${wrapObject(rewriteImports(code))}\n//# sourceURL=${started.name}`;
  const options = { expression, replMode: true, awaitPromise: true, objectGroup: 'cell' };
  session.post('Runtime.evaluate', options, (failure, answer) => {
    // It fails if it was ended or can never settle, and an interrupt then finishes the cell.
    if (!failure) setImmediate(conclude, started, answer);
  });
}

function serve() {
  let pending = [];
  new net.Socket({ fd: CONTROL, readable: true, writable: false })
    .on('end', () => process.exit())
    .on('data', (data) => {
      pending.push(data);
      if (data.at(-1) !== 0) return;
      const text = Buffer.concat(pending).toString();
      if (!text.endsWith('\0\0')) return;
      pending = [];
      setImmediate(run, text.trimStart().split('\0')); // so that the stream is never ended halfway
    });
}

function main() {
  if (isTyped && !nodeStrips() && !findCompiler()) {
    fs.writeSync(2, "it needs Node 22.13 or later, or the package: npm install -g typescript\n");
    process.exit(1);
  }
  process.execArgv = []; // or a fork() would run the loader
  makeDirect(process.stdout);
  makeDirect(process.stderr);
  globalThis.display = (value, { raw = false } = {}) =>
    send(displayReport(raw ? value : formatsOf(value), false));
  // As in Node's own REPL, an error in the background costs no state.
  process.on('uncaughtException', (error) => console.error('Uncaught', error));
  // A listener for SIGINT, as servers add, would take the signal from the watchdog.
  for (const listener of process.listeners('newListener')) {
    process.off('newListener', listener);
    process.on('newListener', (name, ...rest) => name === 'SIGINT' || listener(name, ...rest));
  }
  session.connect();

  const workerData = { shared, RUNNING, WRITING, ENDING, NEVER };
  const options = { eval: true, workerData, execArgv: [], env: {}, stdout: true, stderr: true };
  new Worker(`(${watchdog})()`, options).once('message', serve).on('message', (interrupted) => {
    if (cell?.serial !== interrupted) return;
    const text = 'the cell was interrupted';
    const fields = [[ERROR_NAME, 'Interrupted'], [ERROR_VALUE, text], [TRACEBACK, `Interrupted: ${text}\n`]];
    finish(cell, report(fields));
  });
}

main();
