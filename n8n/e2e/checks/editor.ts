import assert from 'node:assert/strict';
import { join } from 'node:path';

import { chromium, type Page } from 'playwright-core';

import { temporaryFolder } from '../../test/support/process';
import { type Bench, type Checks, example } from '../bench';
import { locate, setting } from '../programs';
import { chain, ours } from '../workflows';

const PATIENCE_MS = 120_000;

/** Each node, and a label that its form must show. */
const NODES = [
	[ours('KV Storage Trigger', 'kvStorageTrigger', { scope: 'INSTANCE' }), 'Key Prefix'],
	[ours('Concurrency Lock Check', 'concurrencyLockCheck'), 'Holders at Once'],
	[ours('KV Storage', 'kvStorage', { operation: 'setValue', key: 'state' }), 'TTL (Seconds)'],
	[ours('Keep Alive', 'concurrencyLockKeepAlive'), 'Take Again if Expired'],
	[ours('Release Lock', 'concurrencyLockRelease'), 'Lock Name'],
] as const;

const EXAMPLES = [
	'no-overlap',
	'tenant-limit',
	'deduplicate',
	'rate-limit',
	'token-refresh',
	'on-expiry',
];

async function withEditor({ api }: Bench, look: (page: Page) => Promise<void>): Promise<void> {
	const { path, env } = locate('chromium');
	const browser = await chromium.launch({
		executablePath: path,
		env: { ...env, HOME: temporaryFolder() },
	});
	try {
		const page = await browser.newPage({
			baseURL: api.url,
			viewport: { width: 1400, height: 900 },
		});
		page.setDefaultTimeout(PATIENCE_MS);
		await page.route(
			(url) => url.origin !== api.url,
			(route) => route.abort(),
		);
		await page.goto('/signin');
		await page.fill('input[type=email]', api.owner.email);
		await page.fill('input[type=password]', api.owner.password);
		await page.keyboard.press('Enter');
		await page.waitForURL((url) => url.pathname !== '/signin');
		await look(page);
	} finally {
		await browser.close();
	}
}

async function photograph(page: Page, name: string): Promise<void> {
	await page.screenshot({
		path: join(setting('KV_N8N_OUTPUT'), `${name}.png`),
		animations: 'disabled',
	});
}

/** Opens a workflow, and checks that our icons load and that no node has a warning. */
async function open(page: Page, id: string, name: string): Promise<void> {
	await page.goto(`/workflow/${id}`);
	const icon = page.locator('[data-test-id=canvas-node] img[src*=n8n-nodes-kv]');
	await icon.first().waitFor();
	for (const image of await icon.all()) {
		await image.evaluate((it: { decode: () => Promise<void> }) => it.decode());
	}
	await photograph(page, name);
	assert.equal(await page.locator('[data-test-id=node-issues]').count(), 0, name);
}

/** The editor, in a real browser. The screenshots go to `target/n8n`. */
export const editor: Checks = {
	"editor: the credential's connection test": async ({ api, serve }) => {
		assert.equal(await api.testCredential(serve.credentials), 'OK');
		assert.equal(await api.testCredential({ ...serve.credentials, token: 'wrong' }), 'Error');
		const url = `${api.url}/page`;
		assert.equal(await api.testCredential({ ...serve.credentials, url }), 'Error');
	},

	'editor: every node and example opens': (bench) =>
		withEditor(bench, async (page) => {
			const { id } = await bench.api.create(chain('All nodes', ...NODES.map(([node]) => node)));
			await open(page, id, 'nodes');
			for (const [{ name, type }, label] of NODES) {
				await page.locator(`[data-test-id=canvas-node][data-node-name="${name}"]`).dblclick();
				await page.getByText(label, { exact: true }).waitFor();
				await photograph(page, type);
				await page.keyboard.press('Escape');
				await page.getByText(label, { exact: true }).waitFor({ state: 'hidden' });
			}
			for (const name of EXAMPLES) {
				await open(page, (await bench.api.create(example(bench, name))).id, name);
			}
		}),
};
