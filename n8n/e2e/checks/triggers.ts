import assert from 'node:assert/strict';

import { until } from '../../test/support/process';
import { outputOf } from '../api';
import type { Checks } from '../bench';
import { chain, ours } from '../workflows';

const trigger = (keyPrefix: string) =>
	ours('Trigger', 'kvStorageTrigger', { scope: 'CLUSTER', keyPrefix });

/** The trigger, with writes from another program. */
export const triggers: Checks = {
	'trigger: it misses nothing through restarts of n8n and of kv serve': async ({
		api,
		n8n,
		serve,
	}) => {
		const id = await api.publish(chain('restarts', trigger('restarts.')));
		let written = 0;
		const write = async () => {
			for (const last = written + 5; written < last; written++)
				await serve.kv('incr', 'restarts.n');
		};
		await write();
		await serve.kill();
		await write();
		await serve.restart();
		await write();
		await n8n.stopMain('SIGTERM');
		await write();
		await n8n.startMain();
		await write();
		await Promise.all([n8n.stopMain('SIGKILL'), serve.kill()]);
		await write();
		await n8n.startMain();
		await serve.restart();

		const runs = await api.finished(id, written);
		const counts = Array.from({ length: written }, (_, index) => index + 1);
		assert.deepEqual(
			runs.map((run) => outputOf(run, 'Trigger')?.val),
			counts,
		);
	},

	'trigger: lost history is an error that names the way on': async ({ api, serve }) => {
		const { id, versionId } = await api.create(chain('lost', trigger('lost.')));
		await api.activate(id, versionId);
		await api.unpublish(id);
		await serve.kv('put', 'lost.first', 'x');
		await serve.kv('maintain', '--drop-history');
		const error = (await api.activate(id, versionId)) ?? '';
		const [, command] = /Changes were missed.*"kv (checkpoint reset \S+)"/.exec(error) ?? [];
		assert.ok(command, error);

		await serve.kv(...command.split(' '));
		assert.equal(await api.activate(id, versionId), undefined);
		await serve.kv('put', 'lost.second', 'x');
		const keys = (await api.finished(id, 1)).map((run) => outputOf(run, 'Trigger')?.key);
		assert.deepEqual(keys, ['lost.second']);
	},

	'trigger: a test in the editor gets an event, and saves no checkpoint': async ({
		api,
		serve,
	}) => {
		const { id } = await api.create(chain('manual', trigger('manual.')));
		await api.rest('POST', `workflows/${id}/run`, { triggerToStartFrom: { name: 'Trigger' } });
		await until('the test to end', async () => {
			await serve.kv('put', 'manual.key', 'x');
			return (await api.executions(id))[0]?.status === 'success';
		});
		const [run] = await api.finished(id, 1);
		assert.equal(run && outputOf(run, 'Trigger')?.key, 'manual.key');
		assert.ok(!(await serve.kv('checkpoint', 'list')).includes(id));
	},
};
