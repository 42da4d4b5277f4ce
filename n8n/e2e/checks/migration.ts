import assert from 'node:assert/strict';

import type { IDataObject } from 'n8n-workflow';

import { original, runMigrate } from '../../test/support/originals';
import { outputOf, type Workflow } from '../api';
import type { Bench, Checks } from '../bench';

const items = [{ city: 'Oslo' }, { city: 'Lima' }];
const MINUTE = /^\d{4}\/\d\d\/\d\d \d\d:\d\d$/;

function publishMigrated({ api, n8n }: Bench, name: string): Promise<string> {
	return api.publish(JSON.parse(runMigrate(original(name), n8n.packageFolder).stdout) as Workflow);
}

/** Runs a lock workflow to its end, then so that it keeps the lock, then into that lock. */
async function lockOutputs(bench: Bench, name: string) {
	const id = await publishMigrated(bench, name);
	const replies = [];
	for (const stay of [false, true, false])
		replies.push(await bench.api.call(name, { items, stay }));
	assert.equal(replies[0]?.json.length, 1);
	const [whole, stayed, busy] = await bench.api.finished(id, 3);
	assert.ok(whole && stayed && busy);
	assert.ok(outputOf(stayed, 'Keep Alive') && !outputOf(busy, 'Keep Alive'));
	const outputs = ['Check', 'Keep Alive', 'Done'].map((node) => outputOf(whole, node));
	const ids = [whole.id, whole.id, whole.id, busy.id];
	return { id, ids, outputs: [...outputs, outputOf(busy, 'Busy')] as IDataObject[] };
}

/** The expected outputs are those that the originals' source gives. */
export const migration: Checks = {
	'migrated: KV Storage and its trigger': async (bench) => {
		const id = await publishMigrated(bench, 'storage');
		assert.deepEqual((await bench.api.call('storage', { items })).json, [{ val: ['Oslo'] }]);
		const [call, deletion] = await bench.api.finished(id, 2);
		assert.ok(call && deletion);
		assert.deepEqual(outputOf(call, 'Count'), { val: [1] });
		const { eventType, scope, specifier, key, val } = outputOf(deletion, 'Deleted') ?? {};
		assert.deepEqual(
			{ eventType, scope, specifier, key, val },
			{ eventType: 'deleted', scope: 'INSTANCE', specifier: 'N8N', key: 'old.city', val: ['Oslo'] },
		);
		await bench.api.unpublish(id);
	},

	"migrated: the lock's 2025 version": async (bench) => {
		const { id, outputs } = await lockOutputs(bench, 'lock-2025');
		assert.deepEqual(
			outputs.map(({ workflowId }) => workflowId),
			Array(4).fill(id),
		);
		const times = outputs.map(({ lastUpdate }) => lastUpdate && MINUTE.test(`${lastUpdate}`));
		assert.deepEqual(times, [true, true, null, true]);
	},

	"migrated: the lock's 2026 version": async (bench) => {
		const { id, ids, outputs } = await lockOutputs(bench, 'lock-2026');
		assert.deepEqual(
			outputs.map(({ workflowId, executionId, lockKey }) => [workflowId, executionId, lockKey]),
			ids.map((executionId) => [id, executionId, `executions:${id}`]),
		);
	},
};
