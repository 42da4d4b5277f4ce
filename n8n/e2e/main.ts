// The checks of `cargo xtask n8n`. They share one n8n, and so run one after the other.
import { mkdirSync } from 'node:fs';
import { after, before, describe, it } from 'node:test';

import { stopAll } from '../test/support/process';
import { Serve } from '../test/support/serve';
import { Api } from './api';
import type { Bench } from './bench';
import { editor } from './checks/editor';
import { examples } from './checks/examples';
import { items } from './checks/items';
import { locks } from './checks/locks';
import { migration } from './checks/migration';
import { tool } from './checks/tool';
import { triggers } from './checks/triggers';
import { Deployment } from './deployment';
import { setting } from './programs';

const [filter = ''] = process.argv.slice(2);
const checks = Object.entries({
	...examples,
	...migration,
	...items,
	...tool,
	...locks,
	...triggers,
	...editor,
}).filter(([name]) => name.includes(filter));
if (checks.length === 0) throw new Error(`no check's name contains "${filter}"`);

describe('in n8n, in queue mode with two workers', () => {
	let bench: Bench;
	before(async () => {
		mkdirSync(setting('KV_N8N_OUTPUT'), { recursive: true });
		const [serve, n8n] = await Promise.all([Serve.start(), Deployment.start()]);
		bench = { serve, n8n, api: new Api(n8n.url) };
		await bench.api.setUp(serve.credentials);
	});
	after(async () => {
		await bench?.n8n.stop();
		await stopAll();
	});

	for (const [name, check] of checks) it(name, () => check(bench));
});
