import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';

import type { INodeParameters } from 'n8n-workflow';

import { until } from '../../test/support/process';
import { mostAtOnce, outputOf, type Run } from '../api';
import { atOnce, type Bench, type Checks } from '../bench';
import { chain, Gate, ours, stock, webhook } from '../workflows';

const SHORT_TTL = 6;
/** Longer than any wait of a check, so that a lock which comes free was released. */
const LONG_TTL = 3600;

const park = () => stock('Park', 'wait', 1.1, { resume: 'webhook' });
const next = () => stock('Next', 'noOp', 1, {});
const check = (parameters: INodeParameters) => ours('Check', 'concurrencyLockCheck', parameters);

/** Starts an execution that holds the lock in a step which lasts until it is answered. */
async function hold({ api }: Bench, name: string, ttl: number) {
	const gate = await Gate.open();
	const id = await api.publish(chain(name, webhook(name), check({ ttl }), gate.step('Slow')));
	await api.call(name);
	return { id, visitor: await gate.next() };
}

/** Starts an execution that takes the lock and parks. Resumed, it stands in a slow step. */
async function holdParked(
	{ api }: Bench,
	name: string,
	ttl: number,
	...last: Array<ReturnType<typeof ours>>
) {
	const gate = await Gate.open();
	const steps = [
		webhook(name),
		check({ ttl }),
		gate.step('Before'),
		park(),
		gate.step('After'),
		...last,
	];
	const id = await api.publish(chain(name, ...steps));
	await api.call(name);
	const { answer, resumeUrl } = await gate.next();
	answer();
	await until('it to park', async () => (await api.executions(id))[0]?.status === 'waiting');
	const resume = async () => {
		assert.ok((await fetch(resumeUrl)).ok);
		return await gate.next();
	};
	return { id, resume, resumeUrl };
}

function assertStopped(run: Run | undefined, cause: RegExp, before = 'Next'): void {
	assert.equal(run?.status, 'error');
	assert.match(run.data.resultData.error?.message ?? '', cause);
	assert.equal(outputOf(run, before), undefined);
}

/** The life of a lock, with its defaults but for the TTL. */
export const locks: Checks = {
	'lock: 50 calls at once give no overlap, and a count of 50': async ({ api, n8n, serve }) => {
		const val = '={{ ($json.val?.[0] ?? 0) + 1 }}';
		const workflow = chain(
			'fifty',
			webhook('fifty', 'lastNode'),
			ours('Count', 'kvStorage', { operation: 'incrementValue', key: 'calls', expire: false }),
			check({ waitSeconds: 200 }),
			ours('Read', 'kvStorage', { key: 'sum' }),
			stock('Dawdle', 'wait', 1.1, { amount: 0.05 }),
			ours('Write', 'kvStorage', { operation: 'setValue', key: 'sum', val, expire: false }),
		);
		const id = await api.publish(workflow);
		await atOnce(50, () => api.call('fifty'));
		const runs = await api.finished(id, 50);
		assert.equal(mostAtOnce(runs, 'Read', 'Write'), 1);
		assert.ok(mostAtOnce(runs, 'Check') > 1);
		assert.equal(n8n.workersThatRan(runs.map((run) => run.id)), 2);
		for (const key of ['calls', 'sum']) {
			assert.equal(await serve.kv('get', key, '--scope', `workflow:${id}`), '50');
		}
	},

	'lock: it outlasts a slow step and a restart of kv serve': async (bench) => {
		const { id, visitor } = await hold(bench, 'slow', 2 * SHORT_TTL);
		await bench.serve.restart();
		await bench.serve.renewed(id, 4 * SHORT_TTL);
		visitor.answer();
		await bench.serve.freed(id);
	},

	'lock: it outlasts a parked Wait, and Release finds it afterwards': async (bench) => {
		const release = ours('Release', 'concurrencyLockRelease');
		const { id, resume } = await holdParked(bench, 'parked', SHORT_TTL, release);
		await bench.serve.renewed(id, 2 * SHORT_TTL);
		const visitor = await resume();
		await bench.serve.renewed(id, 2 * SHORT_TTL);
		visitor.answer();
		const [run] = await bench.api.finished(id, 1);
		assert.equal(run && outputOf(run, 'Release')?.lockState, 'released');
	},

	'lock: it is freed after a success and a failure, parked or not': async (bench) => {
		for (const [status, outcome] of [
			[200, 'success'],
			[500, 'error'],
		] as const) {
			const parked = await holdParked(bench, `parked-${outcome}`, LONG_TTL);
			const resumed = { id: parked.id, visitor: await parked.resume() };
			for (const { id, visitor } of [resumed, await hold(bench, outcome, LONG_TTL)]) {
				assert.ok((await bench.serve.lock(id)).held);
				visitor.answer(status);
				await bench.serve.freed(id);
				assert.equal((await bench.api.finished(id, 1))[0]?.status, outcome);
			}
		}
	},

	'lock: after a cancellation it is kept while the node runs, and then freed': async (bench) => {
		const { api, serve } = bench;
		const [short, long] = [
			await hold(bench, 'cancel', SHORT_TTL),
			await hold(bench, 'cancel-long', LONG_TTL),
		];
		for (const { visitor } of [short, long])
			await api.rest('POST', `executions/${visitor.executionId}/stop`);
		await serve.renewed(short.id, 2 * SHORT_TTL);
		for (const { id, visitor } of [short, long]) {
			assert.ok(visitor.isWaiting() && (await serve.lock(id)).held);
			visitor.answer();
			await serve.freed(id);
		}
	},

	'lock: after a cancellation at a parked Wait it is left to expire': async (bench) => {
		const { api, serve } = bench;
		const { id } = await holdParked(bench, 'cancel-parked', SHORT_TTL);
		await api.rest('POST', `executions/${(await api.executions(id))[0]?.id}/stop`);
		await serve.freed(id);
		const key = `held.${id.length}.${id}`;
		const scope = 'namespace:kv.lock.executions';
		const history = await serve.kv('history', key, '--scope', scope, '--json');
		assert.doesNotMatch(history, /"kind":"deleted"/);
		assert.match(history, /"kind":"added"/);
	},

	'lock: after a cancellation past a parked Wait it is kept while the node runs': async (bench) => {
		const { api, serve } = bench;
		const { id, resume } = await holdParked(bench, 'cancel-resumed', SHORT_TTL);
		const visitor = await resume();
		await api.rest('POST', `executions/${visitor.executionId}/stop`);
		await serve.renewed(id, 2 * SHORT_TTL);
		visitor.answer();
		await serve.freed(id);
	},

	'lock: a loss stops the next node, unless that is a Keep Alive': async ({ api, serve }) => {
		const careless = { ...next(), onError: 'continueRegularOutput' as const };
		const runs = [];
		for (const last of [careless, ours('Next', 'concurrencyLockKeepAlive')]) {
			const [gate, name] = [await Gate.open(), `lost-${randomUUID()}`];
			const first = { ...check({ ttl: SHORT_TTL }), onError: careless.onError };
			const id = await api.publish(chain(name, webhook(name), first, gate.step('Slow'), last));
			await api.call(name);
			const visitor = await gate.next();
			await serve.kv('lock', 'break', id);
			// The next holder's lock runs out later than the broken one would have.
			await serve.kv('lock', 'check', id, '--ttl', `${SHORT_TTL}s`);
			await serve.freed(id);
			visitor.answer();
			runs.push(...(await api.finished(id, 1)));
		}
		assertStopped(runs[0], /was lost/);
		assert.equal(runs[1] && outputOf(runs[1], 'Next')?.lockState, 'expired');
	},

	'lock: a parked execution whose worker is killed goes on only with it': async (bench) => {
		const { api, n8n, serve } = bench;
		const held = await holdParked(bench, 'orphan-held', LONG_TTL, next());
		const lost = await holdParked(bench, 'orphan-lost', SHORT_TTL, next());
		await n8n.killWorkers();
		await Promise.all([serve.freed(lost.id), n8n.startWorkers()]);

		assert.ok((await fetch(lost.resumeUrl)).ok);
		assertStopped((await api.finished(lost.id, 1))[0], /was lost/, 'After');
		(await held.resume()).answer();
		await serve.freed(held.id);
		const [run] = await api.finished(held.id, 1);
		assert.equal(run?.status, 'success');
		const tasks = Object.values(run.data.resultData.runData).map(({ length }) => length);
		assert.deepEqual(tasks, Array(6).fill(1));
	},

	'lock: a parked sub-workflow and a timed Wait resume with their items': async (bench) => {
		const { api, serve } = bench;
		const gate = await Gate.open();
		const called = stock('Called', 'executeWorkflowTrigger', 1.1, { inputSource: 'passthrough' });
		// n8n parks only for more than 65 seconds.
		const timed = stock('Park', 'wait', 1.1, { amount: 66, unit: 'seconds' });
		const count = ours('Count', 'kvStorage', { operation: 'incrementValue', key: 'n' });
		const own = check({ ttl: LONG_TTL });
		const child = await api.publish(chain('child', called, own, timed, count));
		const workflowId = { __rl: true, mode: 'id', value: child };
		const call = stock('Call', 'executeWorkflow', 1.2, { workflowId });
		const id = await api.publish(chain('parent', webhook('parent'), own, call, gate.step('After')));
		await api.call('parent');
		const visitor = await gate.next();
		assert.ok((await serve.lock(id)).held);
		visitor.answer();
		const [run] = await api.finished(id, 1);
		assert.deepEqual(run && outputOf(run, 'Call'), { val: [1] });
		for (const name of [child, id]) await serve.freed(name);
	},

	'lock: a retry does not run the failed node without it': async (bench) => {
		const { api } = bench;
		const parked = await holdParked(bench, 'retried-parked', LONG_TTL);
		const resumed = { id: parked.id, visitor: await parked.resume(), node: 'After' };
		const plain = { ...(await hold(bench, 'retried', LONG_TTL)), node: 'Slow' };
		for (const { id, visitor, node } of [resumed, plain]) {
			visitor.answer(500);
			await api.finished(id, 1);
			for (const [index, loadWorkflow] of [false, true].entries()) {
				const last = (await api.executions(id)).at(-1);
				await api.rest('POST', `executions/${last?.id}/retry`, { loadWorkflow });
				assertStopped((await api.finished(id, index + 2)).at(-1), /is retried/, node);
			}
		}
	},

	'lock: it is freed after another worker has resumed it and is killed': async (bench) => {
		const { n8n, serve } = bench;
		// The queue chooses the worker.
		const id = await until('another worker to resume an execution', async () => {
			const { id, resume } = await holdParked(bench, `moved-${randomUUID()}`, SHORT_TTL);
			const visitor = await resume();
			if (await n8n.killWorkerThatResumed(visitor.executionId)) return id;
			return void visitor.answer();
		});
		assert.ok((await serve.lock(id)).held);
		await serve.freed(id);
		await n8n.killWorkers();
		await n8n.startWorkers();
	},

	'lock: it is freed after its worker is killed': async (bench) => {
		const { id } = await hold(bench, 'killed', SHORT_TTL);
		await bench.n8n.killWorkers();
		const { holders } = await bench.serve.lock(id);
		await Promise.all([bench.serve.freed(id), bench.n8n.startWorkers()]);
		assert.equal(holders.length, 1);
	},

	'lock: an unreachable store never leads to Idle': async ({ api, serve }) => {
		const ids = [];
		await serve.kill();
		for (const onError of [
			'stopWorkflow',
			'continueRegularOutput',
			'continueErrorOutput',
		] as const) {
			const careless = { ...check({}), onError, alwaysOutputData: true };
			ids.push(await api.publish(chain(onError, webhook(onError), careless, next())));
			await api.call(onError);
		}
		const runs = (await Promise.all(ids.map((id) => api.finished(id, 1)))).flat();
		await serve.restart();
		assert.deepEqual(
			runs.map((run) => outputOf(run, 'Next')),
			Array(3).fill(undefined),
		);
		assert.match(runs[0]?.data.resultData.error?.message ?? '', /No answer from kv serve/);
		const counts = runs
			.slice(1)
			.map((run) => run.data.resultData.runData.Check?.[0]?.data?.main?.map((it) => it?.length));
		assert.deepEqual(counts, [
			[0, 1],
			[0, 0, 1],
		]);
	},
};
