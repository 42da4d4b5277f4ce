import assert from 'node:assert/strict';
import { after, before, describe, it } from 'node:test';

import type {
	IDataObject,
	IExecuteData,
	IExecuteFunctions,
	INodeExecutionData,
	IRunExecutionData,
} from 'n8n-workflow';

import { ConcurrencyLockCheck } from '../nodes/ConcurrencyLock/ConcurrencyLockCheck.node';
import { ConcurrencyLockKeepAlive } from '../nodes/ConcurrencyLock/ConcurrencyLockKeepAlive.node';
import { ConcurrencyLockRelease } from '../nodes/ConcurrencyLock/ConcurrencyLockRelease.node';
import { ExecutionWatch, progressIn } from '../nodes/ConcurrencyLock/progress';
import { Execution, itemsOf, type Surroundings } from './support/context';
import { freePort, until } from './support/process';
import { Serve } from './support/serve';

const check = new ConcurrencyLockCheck();
const keepAlive = new ConcurrencyLockKeepAlive();
const release = new ConcurrencyLockRelease();

const BY_HAND = { autoRenew: false, autoRelease: false };
/** Longer than any wait of a test, so that a lock which comes free was released. */
const HOUR = 3600;

/** How many items left by each output. */
const counts = async (outputs: Promise<INodeExecutionData[][]>) =>
	(await outputs).map((items) => items.length);

const record = (resultData: object, stack: object[] = [], waitTill?: Date) =>
	({
		resultData: { runData: {}, ...resultData },
		executionData: { nodeExecutionStack: stack },
		waitTill,
	}) as unknown as IRunExecutionData;

/** Queues nodes, each of which has its name for a type. */
const queue = (execution: Execution, ...names: string[]) =>
	execution.stack.push(
		...names.map((name) => ({ node: { name, type: `kv.${name}` } }) as IExecuteData),
	);

/** Like n8n's engine, gives the name of the next node to run that is not the guard's. */
async function nextNode(execution: Execution): Promise<string | undefined> {
	const entry = execution.stack.shift();
	if (!entry) return undefined;
	if (execution.live.startData?.runNodeFilter?.includes(entry.node.name) ?? true) {
		if (!entry.metadata) return entry.node.name;
		assert.equal(await execution.run(check, {}, undefined, entry.node, entry.metadata), null);
	}
	return await nextNode(execution);
}

describe('the lock nodes', { concurrency: true }, () => {
	let serve: Serve;
	const started: Execution[] = [];
	before(async () => (serve = await Serve.start()));
	after(async () => {
		for (const execution of started) await execution.finish();
		await serve.kill();
	});

	const start = (workflowId: string, where: Partial<Surroundings> = {}) => {
		const execution = new Execution({ credentials: serve.credentials, workflowId, ...where });
		started.push(execution);
		return execution;
	};

	it("let one of many through, with both originals' fields, and release at the end", async () => {
		const executions = Array.from({ length: 10 }, () => start('one'));
		const items = itemsOf({ token: 'own' });
		const outputs = await Promise.all(executions.map((it) => it.run(check, {}, items)));
		const winners = outputs.flatMap(([idle]) => idle ?? []);
		assert.equal(winners.length, 1);
		const { lastUpdate, lease, fencingToken, executionId, ...rest } = winners[0]?.json ?? {};
		assert.deepEqual(rest, { token: 'own', workflowId: 'one', lockKey: 'executions:one' });
		assert.match(`${lastUpdate} ${fencingToken} ${lease}`, /^\d{4}\/\d\d\/\d\d \d\d:\d\d \d+ l1\./);
		const busy = outputs.flatMap(([, running]) => running ?? []);
		assert.equal(busy.length, 9);
		assert.equal(busy[0]?.json.lockHolder, `n8n workflow one execution ${executionId}`);

		await executions.find(({ id }) => id === executionId)?.finish();
		assert.equal((await serve.lock('one')).held, false);
	});

	it('take one lock for each distinct name, and keep the order of items', async () => {
		await start('b').run(check);
		const items = itemsOf({ n: 'c' }, { n: 'b' }, { n: 7 }, { n: 'c' });
		const outputs = await start('w').run(check, { workflowId: (it: IDataObject) => it.n }, items);
		const paired = outputs.map((output) => output.map(({ pairedItem }) => pairedItem));
		assert.deepEqual(paired, [[{ item: 0 }, { item: 2 }, { item: 3 }], [{ item: 1 }]]);
	});

	it('admit the limit, queue the rest, and leave the queue on a cancellation', async () => {
		const [first, second, third, fourth] = [start('q'), start('q'), start('q'), start('q')];
		const queued = (count: number) =>
			until('a waiter', async () => (await serve.lock('q')).waiters === count);
		const parameters = { limit: 2, waitSeconds: 200 };
		await first.run(check, parameters);
		await second.run(check, parameters);
		const cancelled = assert.rejects(third.run(check, parameters));
		await queued(1);
		const admitted = counts(fourth.run(check, parameters));
		await queued(2);
		await third.cancel();
		await cancelled;
		await queued(1);
		await first.finish();
		assert.deepEqual(await admitted, [1, 0]);
	});

	it('tell renewed and released from expired and taken', async () => {
		const [first, second] = [start('ends'), start('ends')];
		await first.run(check, BY_HAND);
		assert.deepEqual(await counts(first.run(keepAlive)), [1, 0, 0]);
		await serve.kv('lock', 'break', 'ends');
		assert.deepEqual(await counts(first.run(keepAlive)), [0, 1, 0]);
		assert.deepEqual(await counts(second.run(release)), [0, 1, 0]);
		await second.run(check, BY_HAND);
		assert.deepEqual(await counts(first.run(keepAlive, { ignoreExpired: true })), [0, 0, 1]);
		assert.deepEqual(await counts(start('ends').run(release)), [0, 0, 1]);
		assert.deepEqual(await counts(second.run(release)), [1, 0, 0]);
		assert.deepEqual(await counts(first.run(keepAlive, { ignoreExpired: true })), [1, 0, 0]);
		assert.deepEqual(await counts(first.run(release)), [1, 0, 0]);
	});

	it('can leave a lock for another execution to release', async () => {
		const first = start('later');
		const [idle] = await first.run(check, { autoRelease: false });
		await first.finish();
		const lease = idle?.[0]?.json.lease;
		assert.deepEqual(await counts(start('other').run(release, { lease })), [1, 0, 0]);
	});

	it('leave the lock alone in a test that ignores it', async () => {
		await start('test').run(check);
		const test = start('test', { mode: 'manual' });
		const [idle] = await test.run(check, { ignoreInTestMode: true });
		assert.equal(idle?.[0]?.json.testMode, true);
		assert.deepEqual(await counts(test.run(release)), [1, 0, 0]);
		assert.deepEqual(await counts(start('test').run(check, { ignoreInTestMode: true })), [0, 1]);
	});

	it('never give Idle without the lock', async () => {
		const credentials = { ...serve.credentials, url: `http://127.0.0.1:${await freePort()}` };
		const cutOff = start('w', { credentials });
		await assert.rejects(cutOff.run(check), /No answer from kv serve/);
		const [idle, running] = await cutOff.run(check, {}, undefined, { continueOnFail: true });
		assert.deepEqual(idle, []);
		assert.match(running?.[0]?.error?.message ?? '', /No answer from kv serve/);
		for (const node of [check, keepAlive]) {
			const settings = { continueOnFail: true, alwaysOutputData: true };
			await cutOff.run(node, { workflowId: () => undefined }, undefined, settings);
			assert.equal(settings.alwaysOutputData, false);
		}
	});

	it('release each lease that they are given', async () => {
		const leases = [];
		for (const workflowId of ['given-1', 'given-2']) {
			const [idle] = await start(workflowId).run(check, BY_HAND);
			leases.push({ lease: idle?.[0]?.json.lease });
		}
		const lease = (item: IDataObject) => item.lease;
		const outputs = start('other').run(release, { lease }, itemsOf(...leases, ...leases));
		assert.deepEqual(await counts(outputs), [4, 0, 0]);
		for (const name of ['given-1', 'given-2']) assert.equal((await serve.lock(name)).held, false);
	});

	it('release at the end a lock that only another execution renewed', async () => {
		const parent = start('lent');
		const [idle] = await parent.run(check, { ttl: 4, autoRenew: false });
		const lease = idle?.[0]?.json.lease;
		const renewal = start('child').run(keepAlive, { lease, ttl: HOUR });
		assert.deepEqual(await counts(renewal), [1, 0, 0]);
		await start('lent-clock').run(check, { ...BY_HAND, ttl: 5 });
		await serve.freed('lent-clock');
		await parent.finish();
		assert.equal((await serve.lock('lent')).held, false);
	});

	it('take a free lock in Keep Alive if it is told to, as the originals do', async () => {
		const [first, second] = [start('unchecked'), start('unchecked')];
		assert.deepEqual(await counts(first.run(keepAlive, { ignoreExpired: true })), [1, 0, 0]);
		assert.deepEqual(await counts(second.run(keepAlive, { ignoreExpired: true })), [0, 0, 1]);
		assert.deepEqual(await counts(first.run(release)), [1, 0, 0]);
	});

	it('wait once, however many locks are busy', async () => {
		const items = itemsOf(...Array.from({ length: 20 }, (_, n) => ({ n: `busy-${n}` })));
		const workflowId = (item: IDataObject) => item.n;
		await start('w').run(check, { ...BY_HAND, workflowId }, items);
		const began = performance.now();
		const outputs = start('w').run(check, { workflowId, waitSeconds: 2 }, items);
		assert.deepEqual(await counts(outputs), [0, 20]);
		const seconds = (performance.now() - began) / 1000;
		assert.ok(seconds >= 1.9 && seconds < 20 * 2, `${seconds}`);
	});

	it('do not find their own lock in the way of a retry', async () => {
		// n8n tries a node again if its first item has a field of this name.
		const [execution, items] = [start('retried'), itemsOf({ error: 'of an earlier node' })];
		const attempt = () => counts(execution.run(check, {}, items, { retryOnFail: true }));
		assert.deepEqual([await attempt(), await attempt()], Array(2).fill([1, 0]));
	});

	it('give back what a failed check had taken, and take it again in a retry', async () => {
		const items = itemsOf({ n: 'undone' }, { n: 'zero' });
		const attempt = (ttl: (item: IDataObject) => number) =>
			start('w').run(check, { workflowId: (it: IDataObject) => it.n, ttl }, items, {
				retryOnFail: true,
			});
		await assert.rejects(
			attempt(({ n }) => (n === 'zero' ? 0 : HOUR)),
			/ttl/i,
		);
		assert.equal((await serve.lock('undone')).held, false);
		await attempt(() => HOUR);
		assert.equal((await serve.lock('undone')).held, true);
	});

	it("read a parked execution's record once for all of its locks", async () => {
		const execution = start('w');
		const items = itemsOf(...Array.from({ length: 10 }, (_, n) => ({ n: `shared-${n}` })));
		await execution.run(check, { workflowId: (it: IDataObject) => it.n, ttl: HOUR }, items);
		execution.live.waitTill = new Date();
		execution.record = record({});
		for (const { json } of items) await serve.freed(json.n as string);
		assert.ok(execution.recordReads < items.length, `${execution.recordReads}`);
	});

	it('renew through a cancellation, until the node in hand returns', async () => {
		const execution = start('cancel');
		await execution.run(check, { ttl: 9 });
		await execution.cancel();
		await serve.renewed('cancel', 0);
		await execution.run(keepAlive, { ttl: HOUR });
		execution.live.resultData.error = record({ error: {} }).resultData.error;
		await serve.freed('cancel');
	});

	it('follow a parked execution to its end', async () => {
		const execution = start('parked');
		await execution.run(check, { ttl: 9 });
		execution.live.waitTill = new Date();
		execution.record = record({}, [], new Date());
		await serve.renewed('parked', 0);
		await execution.run(keepAlive, { ttl: HOUR });
		execution.record = record({});
		await serve.freed('parked');
	});

	/** Waits until the guard no longer lets a node start unasked. */
	const doubted = (execution: Execution) =>
		until('a doubt', () => {
			queue(execution, 'Probe');
			const entry = execution.stack.shift();
			execution.stack.length = 0;
			return entry?.node.name !== 'Probe';
		});

	it('stop an execution that has lost its lock, but for what Keep Alive has told', async () => {
		const execution = start('lost');
		await execution.run(check, { ttl: 3 });
		await serve.kv('lock', 'break', 'lost');
		await doubted(execution);
		queue(execution, 'Sibling');
		await assert.rejects(nextNode(execution), /"executions:lost" was lost/);

		queue(execution, 'concurrencyLockKeepAlive');
		execution.stack.reverse();
		assert.equal(await nextNode(execution), 'concurrencyLockKeepAlive');
		assert.deepEqual(await counts(execution.run(keepAlive)), [0, 1, 0]);
		queue(execution, 'On Expired');
		execution.stack.reverse();
		assert.equal(await nextNode(execution), 'On Expired');
		await assert.rejects(nextNode(execution), /was lost/);
		await execution.run(keepAlive, { ignoreExpired: true });
		assert.equal(await nextNode(execution), 'Sibling');
	});

	it('stop an execution that cannot renew its lock', async (test) => {
		const own = await Serve.start();
		test.after(() => own.kill());
		const execution = start('outage', { credentials: own.credentials });
		await execution.run(check, { ttl: 2 });
		await own.kill();
		await doubted(execution);
		queue(execution, 'Next');
		await assert.rejects(nextNode(execution), /could not be renewed: No answer/);
	});

	it('do not take a release by an execution that was given the lease for a loss', async () => {
		const parent = start('proxy');
		const [idle] = await parent.run(check);
		await start('child').run(release, { lease: idle?.[0]?.json.lease });
		queue(parent, 'Next');
		assert.equal(await nextNode(parent), 'Next');
	});

	it('wait for the outcome of a release by lease that is under way', async () => {
		let hasLooked = false;
		const parent = start('race', { onReply: (url) => (hasLooked ||= url.endsWith('/keys')) });
		const [idle] = await parent.run(check, { ttl: HOUR });
		let next;
		const onReply = async (url: string) => {
			if (!url.endsWith('/release')) return;
			queue(parent, 'Next');
			await parent.run(keepAlive);
			next = nextNode(parent).catch((error: unknown) => error);
			await until('a look at the notes', () => hasLooked);
		};
		await start('child', { onReply }).run(release, { lease: idle?.[0]?.json.lease });
		assert.equal(await next, 'Next');
	});

	it('do not let a release by lease hide a loss', async () => {
		const parent = start('late');
		const [idle] = await parent.run(check);
		await serve.kv('lock', 'break', 'late');
		await start('child').run(release, { lease: idle?.[0]?.json.lease });
		queue(parent, 'Next');
		await assert.rejects(nextNode(parent), /was lost/);
	});

	it('stop the queued branches as soon as Keep Alive has seen a loss', async () => {
		for (const name of ['seen-own', 'seen-given']) {
			const execution = start(name);
			const [idle] = await execution.run(check, { ttl: HOUR });
			await serve.kv('lock', 'break', name);
			queue(execution, 'Sibling');
			const lease = name === 'seen-given' ? idle?.[0]?.json.lease : '';
			assert.deepEqual(await counts(execution.run(keepAlive, { lease })), [0, 1, 0]);
			await assert.rejects(nextNode(execution), /was lost/);
		}
	});

	it('renew a given lease for no less than its own TTL', async () => {
		const [idle] = await start('long').run(check, { ttl: HOUR });
		const lease = idle?.[0]?.json.lease;
		for (const ttl of [120, 2 * HOUR]) {
			const began = Date.now();
			assert.deepEqual(await counts(start('child').run(keepAlive, { lease, ttl })), [1, 0, 0]);
			const [holder] = (await serve.lock('long')).holders;
			const seconds = (Date.parse(holder?.expires_at ?? '') - began) / 1000;
			assert.ok(seconds > Math.max(ttl, HOUR) - 1, `${seconds}`);
		}
	});

	it('go on renewing as often after a raise of the TTL, which a given lease can undo', async () => {
		const parent = start('raised');
		const [idle] = await parent.run(check, { ttl: 9 });
		await parent.run(keepAlive, { ttl: HOUR });
		await start('child').run(keepAlive, { lease: idle?.[0]?.json.lease, ttl: 1 });
		await until('the raised TTL to be back', async () => {
			const [holder] = (await serve.lock('raised')).holders;
			assert.ok(holder, 'the lock was lost');
			return Date.parse(holder.expires_at) > Date.now() + (HOUR / 2) * 1000;
		});
	});

	it('confirm the lock after a park, and take over its release', async () => {
		for (const name of ['resumed-held', 'resumed-lost']) {
			const first = start(name);
			await first.run(check, { ttl: HOUR });
			queue(first, 'Wait', 'Next');
			const resumed = await first.continued('resumed');
			started.push(resumed);
			if (name === 'resumed-lost') await serve.kv('lock', 'break', name);
			assert.equal(await nextNode(resumed), 'Wait');
			if (name === 'resumed-lost') await assert.rejects(nextNode(resumed), /was lost/);
			else assert.equal(await nextNode(resumed), 'Next');
			await resumed.finish();
			assert.equal((await serve.lock(name)).held, false);
		}
	});

	it('refuse the retry of an execution that failed with a lock, and no other', async () => {
		const failed = start('retry');
		await failed.run(check);
		queue(failed, 'Failed');
		const retry = await failed.continued('retried');
		await assert.rejects(nextNode(retry), /ended with the execution that is retried/);
		assert.deepEqual(await counts(retry.run(keepAlive)), [0, 1, 0]);
		await failed.run(release);
		assert.equal(await nextNode(await failed.continued('retried')), 'Failed');
	});

	it('read the end of an execution from its record', () => {
		const connections = { Wait: { main: [[{ node: 'Slow', type: 'main' as const, index: 0 }]] } };
		const Wait = [{ source: [], data: { main: [[{ json: {} }]] } }];
		const Slow = [{ source: [{ previousNode: 'Wait' }] }];
		const progress = (resultData: object, stack?: object[]) =>
			progressIn(record(resultData, stack), connections);
		const parked = { Wait: [{ ...Wait[0], executionStatus: 'waiting' }] };
		assert.equal(progress({ runData: parked }, [{ node: { name: 'Wait' } }]), 'running');
		assert.equal(progress({ runData: { Wait } }, [{ node: { name: 'Wait' } }]), 'unknown');
		assert.equal(progress({ runData: { Wait, Slow } }), 'ended');
		assert.equal(progress({ error: { message: 'Order cancelled' } }), 'ended');
		assert.equal(progressIn({ ...record({}), executionData: undefined }), 'running');
		assert.equal(progress({ error: { name: 'ManualExecutionCancelledError' } }), 'unknown');
		assert.equal(progress({ runData: { Wait } }), 'unknown');
		assert.equal(progress({ runData: { Wait } }, [{ node: { name: 'Sibling' } }]), 'unknown');
	});
});

describe('the watch on an execution that has parked', () => {
	const watchOn = (getExecutionDataById: () => Promise<IRunExecutionData>) =>
		ExecutionWatch.of({
			getContext: () => ({}),
			getExecutionCancelSignal: () => undefined,
			getExecutionDataById,
			getExecutionId: () => '1',
			getMode: () => 'webhook',
		} as unknown as IExecuteFunctions);

	it('gives up after a day if it has resumed and shows no end', async (test) => {
		test.mock.timers.enable({ apis: ['Date'] });
		const watch = watchOn(() => Promise.resolve(record({}, [{ node: { name: 'Wait' } }])));
		test.mock.timers.tick(23 * HOUR * 1000);
		assert.equal(await watch.progress(), 'running');
		test.mock.timers.tick(2 * HOUR * 1000);
		assert.equal(await watch.progress(), 'unknown');
	});

	it('looks about every ten seconds during a long park', async (test) => {
		test.mock.timers.enable({ apis: ['Date'] });
		const read = test.mock.fn(() => Promise.resolve(record({}, [], new Date('3000-01-01'))));
		const watch = watchOn(read);
		for (let second = 0; second < HOUR; second++) {
			assert.equal(await watch.progress(), 'running');
			test.mock.timers.tick(1000);
		}
		const looks = read.mock.callCount();
		assert.ok(looks >= HOUR / 10 && looks < HOUR / 8, `${looks}`);
	});
});
