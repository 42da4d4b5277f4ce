import assert from 'node:assert/strict';
import { describe, it } from 'node:test';

import { migrate } from '../migrate/migrate';
import type { SavedWorkflow } from '../migrate/workflow';
import { original, runMigrate } from './support/originals';

function migrated(name: string, change?: (workflow: SavedWorkflow) => void) {
	const workflow = JSON.parse(original(name)) as SavedWorkflow;
	change?.(workflow);
	const { leftToDo } = migrate(workflow);
	const node = (wanted: string) => workflow.nodes.find((it) => it.name === wanted);
	const wires = (from: string) =>
		workflow.connections?.[from]?.main?.map((output) =>
			output?.map((it) => (it as { node: string }).node),
		);
	return { workflow, node, wires, leftToDo: leftToDo.join('\n') };
}

describe('migrate', () => {
	it("keeps the lock's behaviour", () => {
		for (const name of ['lock-2025', 'lock-2026']) {
			const { node } = migrated(name);
			assert.equal(node('Check')?.type, 'n8n-nodes-kv.concurrencyLockCheck');
			assert.deepEqual(node('Check')?.parameters, { autoRenew: false, autoRelease: false });
			assert.deepEqual(node('Keep Alive')?.parameters, { ttl: 600, ignoreExpired: true });
			assert.deepEqual(
				[node('Release')?.executeOnce, node('Release')?.credentials],
				[true, undefined],
			);
		}
		assert.deepEqual(migrated('lock-2025').wires('Release'), [['Done'], ['Done'], ['Done']]);
		assert.deepEqual(migrated('lock-2026').wires('Release'), [['Done']]);
	});

	it("keeps the 2026 version's Ignore Expired, whatever is wired", () => {
		for (const given of [{}, { ignoreExpired: false }]) {
			const { node } = migrated('lock-2026', ({ nodes, connections }) => {
				for (const it of nodes) if (it.name === 'Keep Alive') it.parameters = { ...given };
				connections?.['Keep Alive']?.main?.push([{ node: 'Busy' }]);
			});
			assert.deepEqual(node('Keep Alive')?.parameters, { ignoreExpired: true, ...given });
		}
	});

	it('never leads Taken on to the work if any node shows the 2026 version', () => {
		const { wires } = migrated('lock-2026', ({ nodes, connections }) => {
			for (const node of nodes) node.type = node.type.replace(/^@.*\./, 'CUSTOM.');
			connections?.Release?.main?.push([{ node: 'Busy' }]);
		});
		assert.deepEqual(wires('Keep Alive'), [['Stay?']]);
	});

	it('moves an error output behind the new outputs', () => {
		const { wires } = migrated('lock-2025', ({ nodes, connections }) => {
			for (const node of nodes) node.onError = 'continueErrorOutput';
			connections?.Release?.main?.push([{ node: 'Busy' }]);
		});
		assert.deepEqual(wires('Release'), [['Done'], ['Done'], ['Done'], ['Busy']]);
	});

	it('says what it cannot do', () => {
		const { leftToDo } = migrated('lock-2025', (workflow) => {
			workflow.nodes = workflow.nodes.filter(({ name }) => name !== 'Check');
			for (const node of workflow.nodes) node.continueOnFail = true;
			workflow.nodes.push({
				name: 'New',
				type: 'n8n-nodes-concurrencylock.concurrencyLock',
			});
		});
		assert.match(leftToDo, /"Release": This workflow takes no lock/);
		assert.match(leftToDo, /"Release": After an error, items now leave by the second output/);
		assert.match(leftToDo, /"New": .* Replace it by hand/);
	});

	it('prints a list of workflows, reports apart from it, and changes nothing twice', () => {
		const first = runMigrate(`\uFEFF[${original('storage')},\r\n${original('lock-2025')}]`);
		const expected = [migrated('storage').workflow, migrated('lock-2025').workflow];
		assert.deepEqual(JSON.parse(first.stdout), expected);
		assert.match(first.stderr, /"Set": is now n8n-nodes-kv.kvStorage; Execute Once is on/);
		const second = runMigrate(first.stdout);
		assert.equal(second.stdout, first.stdout);
		assert.match(second.stderr, /Nothing to migrate/);
	});

	it('refuses what is no export, and prints nothing', () => {
		const inputs = [
			['{"nodes": [', /is not JSON/],
			['[{"nodes": []}, 7]', /entry 2 is not a workflow/],
			['{"nodes": [null]}', /node 1 needs a name/],
			['{"nodes": [], "connections": {"a": {"main": 1}}}', /"connections" are damaged/],
			[Buffer.from('\uFEFF{}', 'utf16le'), /save it as UTF-8/],
		] as const;
		for (const [input, message] of inputs) {
			const { status, stdout, stderr } = runMigrate(input);
			assert.deepEqual([status, stdout], [2, '']);
			assert.match(stderr, message);
		}
	});
});
