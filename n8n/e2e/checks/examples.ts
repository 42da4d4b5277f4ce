import assert from 'node:assert/strict';

import { mostAtOnce, outputOf } from '../api';
import { atOnce, type Checks, example } from '../bench';

/** Each example, imported as it is shipped. */
export const examples: Checks = {
	'example: no overlapping runs': async (bench) => {
		const { api, serve } = bench;
		const id = await api.publish(example(bench, 'no-overlap'));
		await atOnce(8, () => api.call('no-overlap'));
		await api.unpublish(id);
		const runs = await api.finished(id, 8);
		assert.equal(mostAtOnce(runs, 'Your Work'), 1);
		assert.ok(runs.some((run) => outputOf(run, 'Skip This Run')));
		await serve.freed(id);
	},

	'example: at most two at once for each tenant': async (bench) => {
		const { api } = bench;
		const id = await api.publish(example(bench, 'tenant-limit'));
		const calls = ['a', 'b'].map((tenant) => atOnce(5, () => api.call('tenant-limit', { tenant })));
		const statuses = (await Promise.all(calls)).flat().map(({ status }) => status);
		assert.deepEqual(statuses, Array(10).fill(200));
		const runs = await api.finished(id, 10);
		for (const tenant of ['a', 'b']) {
			const own = runs.filter((run) => outputOf(run, 'Take a Place')?.workflowId === tenant);
			assert.equal(mostAtOnce(own, 'Your Work'), 2);
		}
		assert.ok(mostAtOnce(runs, 'Your Work') > 2);
	},

	'example: webhook deduplication': async (bench) => {
		await bench.api.publish(example(bench, 'deduplicate'));
		for (const id of ['evt-1', 2]) {
			const replies = await atOnce(8, () => bench.api.call('deduplicate', { id }));
			const duplicates = replies.map(({ json }) => json.duplicate).sort();
			assert.deepEqual(duplicates, [false, ...Array(7).fill(true)]);
		}
		assert.equal((await bench.api.call('deduplicate', {})).status, 500);
	},

	'example: a rate limit': async (bench) => {
		const { api } = bench;
		await api.publish(example(bench, 'rate-limit'));
		const replies = await atOnce(13, () => api.call('rate-limit', { user: 'u1' }));
		const remaining = replies
			.filter(({ status }) => status === 200)
			.map(({ json }) => json.remaining);
		assert.deepEqual(remaining.sort(), [...Array(10).keys()]);
		const refused = replies.filter(({ status }) => status === 429);
		assert.equal(refused.length, 3);
		assert.match(refused[0]?.headers.get('Retry-After') ?? '', /^[1-9]\d?$/);
		assert.equal((await api.call('rate-limit', { user: 'u2' })).status, 200);
	},

	'example: one token refresh at a time': async (bench) => {
		const { api } = bench;
		const id = await api.publish(example(bench, 'token-refresh'));
		const replies = await atOnce(12, () => api.call('token-refresh'));
		const refreshes = (await api.finished(id, 12)).filter((run) =>
			outputOf(run, 'Get a New Token'),
		);
		const tokens = new Set(replies.map(({ json }) => json.used));
		assert.deepEqual(
			[...tokens],
			refreshes.map((run) => `token-from-execution-${run.id}`),
		);
		assert.equal(tokens.size, 1);
	},

	'example: reacting to an expiry': async (bench) => {
		const { api } = bench;
		const id = await api.publish(example(bench, 'on-expiry'));
		for (const text of ['hello', 'anyone there?'])
			await api.call('on-expiry', { chat: 'c1', text });
		const events = (await api.finished(id, 3)).map((run) => outputOf(run, 'Your Work'));
		assert.deepEqual(
			events
				.filter((event) => event !== undefined)
				.map(({ key, val, reason }) => ({ key, val, reason })),
			[{ key: 'chat.c1', val: 'anyone there?', reason: 'expired' }],
		);
	},
};
