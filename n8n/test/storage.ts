import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { after, before, describe, it } from 'node:test';

import type { IDataObject, NodeOperationError } from 'n8n-workflow';

import { KvStorage } from '../nodes/KvStorage/KvStorage.node';
import { Execution, itemsOf, type Parameters, type Surroundings } from './support/context';
import { freePort } from './support/process';
import { Serve } from './support/serve';

describe('KV Storage', () => {
	const node = new KvStorage();
	let serve: Serve;
	before(async () => (serve = await Serve.start()));
	after(() => serve.kill());

	const start = (workflowId: string, where: Partial<Surroundings> = {}) =>
		new Execution({ credentials: serve.credentials, workflowId, ...where });
	const output = async (execution: Execution, parameters: Parameters) =>
		(await execution.run(node, parameters))[0]?.[0]?.json;

	it("has the original's defaults and outputs", async () => {
		const run = (parameters: Parameters) => output(start('old'), parameters);
		const scope = { scope: 'WORKFLOW', specifier: 'old' };
		assert.deepEqual(await run({ key: 'a' }), {});
		assert.deepEqual(await run({ operation: 'setValue', key: 'a', val: '5' }), { val: ['5'] });
		assert.deepEqual(await run({ key: 'a' }), { val: ['5'] });
		assert.deepEqual(await run({ operation: 'incrementValue', key: 'a' }), { val: [6] });
		assert.deepEqual(await run({ operation: 'listAllScopeKeys' }), { keys: ['a'], ...scope });
		const listed = { entries: { a: [6] }, ...scope };
		assert.deepEqual(await run({ operation: 'listAllKeyValues' }), listed);

		const everything = await run({ operation: 'listAllKeyValuesInAllScopes' });
		const { expiresAt, ...rest } = everything?.['WORKFLOW-old'] as IDataObject;
		assert.deepEqual(rest, listed);
		assert.equal(typeof expiresAt, 'number');
	});

	it('keeps text as text, and objects as they were', async () => {
		const values = [
			'',
			'007',
			'={{env.HOME}}',
			'{"a":1}',
			{ z: 1, constructor: [null], a: 0.1 },
			1e21,
		];
		for (const val of values) {
			await output(start('text'), { operation: 'setValue', key: '../{{k}}', val, expire: false });
			const read = await output(start('text'), { key: '../{{k}}' });
			assert.equal(JSON.stringify(read), JSON.stringify({ val: [val] }));
		}
	});

	it('handles and pairs every item, and can keep its fields and files', async () => {
		const binary = { file: { data: '', mimeType: 'text/plain' } };
		const items = [...itemsOf({ id: 1 }, { id: 2 }), { json: { id: 1 }, binary }];
		const key = (item: IDataObject) => item.id;
		const parameters = { operation: 'setIfAbsent', key, val: 'x', includeInput: true };
		assert.deepEqual(await start('many').run(node, parameters, items), [
			[
				{ json: { id: 1, val: ['x'], created: true }, pairedItem: { item: 0 } },
				{ json: { id: 2, val: ['x'], created: true }, pairedItem: { item: 1 } },
				{ json: { id: 1, val: ['x'], created: false }, binary, pairedItem: { item: 2 } },
			],
		]);
	});

	it("does not pass an input's val off as that of an absent key", async () => {
		const items = itemsOf({ id: 1, val: ['earlier'] });
		const [results] = await start('absent').run(node, { key: 'k', includeInput: true }, items);
		assert.deepEqual(results?.[0]?.json, { id: 1 });
	});

	it('goes on from the failed item in a retry', async () => {
		const items = itemsOf({ id: 'a' }, {});
		const attempt = async (fallback?: string, input = items) => {
			const key = (item: IDataObject) => item.id ?? fallback;
			const parameters = { operation: 'setIfAbsent', key };
			const [results] = await start('retry').run(node, parameters, input, { retryOnFail: true });
			return results?.map(({ json }) => json.created);
		};
		await assert.rejects(attempt(), /"Key" is not text/);
		assert.deepEqual(await attempt('b'), [true, true]);
		assert.deepEqual(await attempt('b', structuredClone(items)), [false, false]);
	});

	it('does not repeat a write whose reply was lost, but one that was never sent', async (test) => {
		let sent = 0;
		const lossy = createServer(async (request, response) => {
			const Authorization = request.headers.authorization ?? '';
			const headers = { Authorization, 'Content-Type': 'application/json' };
			const body = await text(request);
			await fetch(serve.credentials.url + request.url, { method: 'POST', headers, body });
			sent++;
			response.destroy();
		}).listen(0, '127.0.0.1');
		test.after(() => lossy.close());
		await once(lossy, 'listening');
		const losing = `http://127.0.0.1:${(lossy.address() as AddressInfo).port}`;
		const refusing = `http://127.0.0.1:${await freePort()}`;

		const tries = (operation: string, type = '', items = itemsOf({})) => {
			return async (url = serve.credentials.url) => {
				const execution = start('lossy', { credentials: { ...serve.credentials, url } });
				const settings = { retryOnFail: true, type };
				return (await execution.run(node, { operation, key: 'n' }, items, settings))[0]?.[0]?.json;
			};
		};
		const increment = tries('incrementValue');
		await assert.rejects(increment(refusing), /No answer/);
		await assert.rejects(increment(losing), { description: /may have been applied/ });
		await assert.rejects(increment(), { description: /may have been applied/ });
		assert.equal(sent, 1);

		const read = tries('getValue');
		await assert.rejects(read(losing), /No answer/);
		assert.deepEqual(await read(), { val: [1] });
		assert.equal((await tries('incrementValue', 'kvStorageTool')(losing))?.outcome, 'unknown');
	});

	it('deletes, steps and limits', async () => {
		const run = (parameters: Parameters) => output(start('new'), { key: 'k', ...parameters });
		assert.deepEqual(await run({ operation: 'incrementValue', by: -4 }), { val: [-4] });
		assert.deepEqual(await run({ operation: 'deleteValue' }), { deleted: true });
		const call = { operation: 'rateLimit', maxCalls: 1, window: 3600 };
		assert.deepEqual(await run(call), { allowed: true, remaining: 0, retryAfter: 0 });
		assert.equal((await run(call))?.allowed, false);
	});

	it('shares the Instance scope within one n8n, and the Cluster scope with every program', async () => {
		const count = (scope: string, instanceId: string) =>
			output(start('any', { instanceId }), { operation: 'incrementValue', scope, key: 'n' });
		assert.deepEqual(await count('INSTANCE', 'a'), { val: [1] });
		assert.deepEqual(await count('INSTANCE', 'a'), { val: [2] });
		assert.deepEqual(await count('INSTANCE', 'b'), { val: [1] });
		assert.deepEqual(await count('EXECUTION', 'a'), { val: [1] });
		assert.deepEqual(await count('EXECUTION', 'a'), { val: [1] });
		await serve.kv('incr', 'n');
		assert.deepEqual(await count('CLUSTER', 'b'), { val: [2] });
	});

	it("names a bad item's index, or goes on past it", async () => {
		const items = itemsOf({ id: 'a' }, {}, { id: 'c' });
		const parameters = { operation: 'incrementValue', key: (item: IDataObject) => item.id };
		await assert.rejects(start('bad').run(node, parameters, items), (error: NodeOperationError) => {
			assert.equal(error.message, '"Key" is not text or a number');
			return error.context.itemIndex === 1;
		});
		const [results] = await start('bad').run(node, parameters, items, { continueOnFail: true });
		assert.deepEqual(
			results?.map(({ json }) => json),
			[{ val: [2] }, { error: '"Key" is not text or a number' }, { val: [1] }],
		);
	});

	it('says what is wrong with the credential, and never shows the token', async () => {
		const faults = [
			[{ token: 'not-the-right-token' }, /token that kv serve accepts/],
			[{ url: `http://127.0.0.1:${await freePort()}` }, /kv serve is running/],
			[{ url: 'localhost:7379' }, /Write it like/],
			[{ url: `${serve.credentials.url}#` }, /Write it like/],
		] as const;
		for (const [change, advice] of faults) {
			const credentials = { ...serve.credentials, ...change };
			await assert.rejects(
				output(start('w', { credentials }), { key: 'k' }),
				(error: NodeOperationError) => {
					assert.match(error.description ?? '', advice);
					return !JSON.stringify(error).includes(credentials.token);
				},
			);
		}
	});
});
