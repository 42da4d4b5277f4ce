import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';

import type { INodeParameters } from 'n8n-workflow';

import { until } from '../../test/support/process';
import { mostAtOnce, outputOf } from '../api';
import { atOnce, type Bench, type Checks } from '../bench';
import { chain, Gate, ours, stock, webhook } from '../workflows';

const SHORT_TTL = 6;
/** Longer than any wait of a check, so that a lock which comes free was released. */
const LONG_TTL = 3600;

const park = () => stock('Park', 'wait', 1.1, { resume: 'webhook' });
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
	return { id, resume };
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

	'lock: after a cancellation past a parked Wait it is left to expire': async (bench) => {
		const { api, serve } = bench;
		for (const resumes of [false, true]) {
			const { id, resume } = await holdParked(bench, `cancel-${resumes}`, SHORT_TTL);
			const visitor = resumes ? await resume() : undefined;
			await api.rest('POST', `executions/${(await api.executions(id))[0]?.id}/stop`);
			await serve.freed(id);
			const key = `held.${id.length}.${id}`;
			const history = await serve.kv(
				'history',
				key,
				'--scope',
				'namespace:kv.lock.executions',
				'--json',
			);
			assert.doesNotMatch(history, /"kind":"deleted"/);
			assert.match(history, /"kind":"added"/);
			visitor?.answer();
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
		const next = stock('Next', 'noOp', 1, {});
		const ids = [];
		await serve.kill();
		for (const onError of [
			'stopWorkflow',
			'continueRegularOutput',
			'continueErrorOutput',
		] as const) {
			const careless = { ...check({}), onError, alwaysOutputData: true };
			ids.push(await api.publish(chain(onError, webhook(onError), careless, next)));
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
