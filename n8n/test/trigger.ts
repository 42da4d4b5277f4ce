import assert from 'node:assert/strict';
import { describe, it, type TestContext } from 'node:test';

import type { IDataObject, INodeExecutionData, ITriggerFunctions } from 'n8n-workflow';

import { KvStorageTrigger } from '../nodes/KvStorage/KvStorageTrigger.node';
import { commonContext, type Parameters } from './support/context';
import { until } from './support/process';
import { Serve } from './support/serve';

interface Done {
	resolve: (run: unknown) => void;
	reject: (error: unknown) => void;
}

function createDeferredPromise() {
	const done = {} as Done;
	const promise = new Promise((resolve, reject) => Object.assign(done, { resolve, reject }));
	return { ...done, promise };
}

async function startServer(test: TestContext): Promise<Serve> {
	const serve = await Serve.start();
	test.after(() => serve.kill());
	return serve;
}

/** Starts the trigger as n8n would, and gives what it emits. */
async function activate(
	test: TestContext,
	serve: Serve,
	given: Parameters = {},
	mode = 'activate',
) {
	const node = new KvStorageTrigger();
	const common = commonContext(
		node,
		{ scope: 'CLUSTER', ...given },
		{ credentials: serve.credentials, workflowId: 'w', mode: mode === 'manual' ? mode : 'trigger' },
	);
	const emitted: Array<{ json: IDataObject; done?: Done; key?: string }> = [];
	const errors: Error[] = [];
	const context = {
		...common,
		helpers: { ...common.helpers, createDeferredPromise },
		getActivationMode: () => mode,
		getNodeParameter: (name: string) => common.parameters[name],
		emit: (data: INodeExecutionData[][], _response: unknown, done?: Done, key?: string) =>
			emitted.push(...data.flat().map(({ json }) => ({ json, done, key }))),
		emitError: (error: Error) => errors.push(error),
		saveFailedExecution: (error: Error) => errors.push(error),
	};
	const response = await node.trigger.call(context as unknown as ITriggerFunctions);
	const close = async () => await response.closeFunction?.();
	test.after(close);
	const next = () => until('an event', () => emitted.shift());
	const accept = async () => {
		const { json, done } = await next();
		done?.resolve({});
		return json;
	};
	return { ...response, close, next, accept, errors, warnings: common.warnings };
}

describe('KV Storage Trigger', { concurrency: true }, () => {
	it("gives the original's events for any program's writes, and the last value on expiry", async (test) => {
		const serve = await startServer(test);
		const trigger = await activate(test, serve, {
			scope: 'WORKFLOW',
			specifier: 'a, b',
			keyPrefix: 'k',
		});
		await serve.kv('put', 'k', 'elsewhere', '--scope', 'workflow:c');
		await serve.kv('put', 'other', 'x', '--scope', 'workflow:b');
		await serve.kv('put', 'k', 'one', '--scope', 'workflow:b');
		await serve.kv('put', 'k', '2', '--scope', 'workflow:b', '--ttl', '50ms');

		const expected = [
			{ eventType: 'added', val: 'one' },
			{ eventType: 'updated', val: 2, oldVal: 'one' },
			{ eventType: 'deleted', val: 2, reason: 'expired' },
		];
		for (const fields of expected) {
			const { timestamp, expiresAt, ...event } = await trigger.accept();
			assert.deepEqual(event, { scope: 'WORKFLOW', specifier: 'b', key: 'k', ...fields });
			assert.deepEqual([typeof timestamp, typeof expiresAt], ['number', 'number']);
		}
	});

	it('repeats an event, under the same key, until n8n has accepted it', async (test) => {
		const serve = await startServer(test);
		const before = await activate(test, serve);
		await serve.kv('put', 'a', '1');
		const refused = await before.next();
		refused.done?.reject(new Error('the database is down'));
		assert.equal((await before.next()).key, refused.key);
		await before.close();
		await serve.kv('delete', 'a');

		const after = await activate(test, serve, { wrapOldValues: true }, 'init');
		const repeated = await after.next();
		assert.equal(repeated.key, refused.key);
		repeated.done?.reject({ reason: 'manual' });
		assert.deepEqual((await after.next()).json.val, [1]);
		await after.close();
		assert.equal((await (await activate(test, serve)).accept()).eventType, 'deleted');
	});

	it('never moves the checkpoint in a test', async (test) => {
		const serve = await startServer(test);
		await (await activate(test, serve)).close();
		const manual = await activate(test, serve, {}, 'manual');
		await serve.kv('put', 'a', '1');
		await manual.manualTriggerFunction?.();
		assert.equal((await manual.accept()).key, 'a');
		assert.equal((await (await activate(test, serve)).accept()).key, 'a');
	});

	it('waits out an outage, at the start of n8n too', async (test) => {
		const serve = await startServer(test);
		await (await activate(test, serve)).close();
		await serve.kill();
		await serve.kv('put', 'a', '1');
		await assert.rejects(activate(test, serve), /No answer from kv serve/);

		const trigger = await activate(test, serve, {}, 'init');
		await until('a warning', () => trigger.warnings.length);
		await serve.restart();
		const first = await trigger.next();
		await serve.kill();
		first.done?.resolve({});
		await serve.kv('put', 'b', '1');
		await serve.restart();
		assert.deepEqual(
			[first.json.key, (await trigger.accept()).key, trigger.errors],
			['a', 'b', []],
		);
	});

	it('shows lost history, and goes on only if it is told to', async (test) => {
		const serve = await startServer(test);
		await (await activate(test, serve)).close();
		await serve.kv('put', 'lost', '1');
		await serve.kv('maintain', '--drop-history');
		await assert.rejects(activate(test, serve), /missed.*kv checkpoint reset n8n-first\.w\.id/);

		const trigger = await activate(test, serve, { onLostHistory: 'continue' });
		assert.match(trigger.errors[0]?.message ?? '', /Changes were missed/);
		await serve.kv('put', 'next', '1');
		assert.equal((await trigger.accept()).key, 'next');
	});

	it('refuses the Workflow scope without a workflow', async (test) => {
		const activation = activate(test, await startServer(test), { scope: 'WORKFLOW' });
		await assert.rejects(activation, /list the workflow ids/);
	});
});

it('the trigger offers an event again if n8n never reports on it', async (test) => {
	const serve = await startServer(test);
	const turn = new AbortController();
	const timeout = test.mock.method(AbortSignal, 'timeout', () => turn.signal);
	const trigger = await activate(test, serve);
	for (const key of ['a', 'b']) await serve.kv('put', key, '1');
	const unanswered = await trigger.next();
	timeout.mock.restore();
	turn.abort();
	const again = await trigger.next();
	assert.equal(again.key, unanswered.key);
	again.done?.resolve(undefined);
	assert.equal((await trigger.accept()).key, 'b');
});
