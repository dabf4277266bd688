// Does each step that compare.py names on stdin, and prints how many milliseconds it took.
import assert from 'node:assert/strict';
import { createInterface } from 'node:readline';

import { Sandbox } from '../../tests/fixtures/e2b/node_modules/e2b/dist/index.mjs';

let sandbox;
const steps = {
  command: () => sandbox.commands.run('true'),
  kill: () => sandbox.kill(),
  async create() {
    sandbox = await Sandbox.create();
    await steps.command();
  },
  async output(bytes) {
    const { stdout } = await sandbox.commands.run(`head -c ${bytes} /dev/zero`);
    assert.equal(stdout.length, Number(bytes));
  },
};

for await (const line of createInterface(process.stdin)) {
  const [step, argument] = line.split(' ');
  const start = performance.now();
  await steps[step](argument);
  console.log(performance.now() - start, sandbox.sandboxId);
}
