import type { IDataObject, IExecuteFunctions, INodeExecutionData } from 'n8n-workflow';

import { failed, overlaid } from '../shared/items';
import { resultsSoFar } from '../shared/retries';
import { Server } from '../shared/server';
import { Lock } from './lock';

/** Where the items of one lock go, and what they gain. */
export interface Verdict {
	output: number;
	fields: IDataObject;
}

/** n8n would pass a thrown error's items to the first output, which means that the lock is held. */
const OUTPUT_FOR_ERRORS = 1;

/**
 * Calls `decide` once for each distinct lock and given lease, with the index of its first item, and
 * sends every item to the output for its lock.
 */
export async function routeByLock(
	context: IExecuteFunctions,
	outputCount: number,
	decide: (lock: Lock, index: number) => Promise<Verdict>,
): Promise<INodeExecutionData[][]> {
	const routed: Array<{ output: number; item: INodeExecutionData }> = [];
	const fail = (index: number, error: unknown) => {
		routed[index] = { output: OUTPUT_FOR_ERRORS, item: failed(context, index, error) };
	};

	const groups = new Map<string, { lock: Lock; indexes: [number, ...number[]] }>();
	let server: Server | undefined;
	for (const index of context.getInputData().keys()) {
		try {
			const lock = Lock.forItem(context, (server ??= await Server.of(context)), index);
			const key = lock.identity + lock.givenLease;
			const group = groups.get(key);
			if (group) group.indexes.push(index);
			else groups.set(key, { lock, indexes: [index] });
		} catch (error) {
			fail(index, error);
		}
	}

	const decided = resultsSoFar<Verdict>(context);
	// In one order everywhere, so that two executions never wait for each other's locks.
	for (const [, { lock, indexes }] of [...groups].sort(([a], [b]) => (a < b ? -1 : 1))) {
		try {
			const { output, fields } = decided.get(indexes[0]) ?? (await decide(lock, indexes[0]));
			decided.set(indexes[0], { output, fields });
			const executionId = context.getExecutionId();
			const all = { workflowId: lock.name, executionId, lockKey: lock.label, ...fields };
			for (const index of indexes) routed[index] = { output, item: overlaid(context, index, all) };
		} catch (error) {
			for (const index of indexes) fail(index, error);
		}
	}
	return Array.from({ length: outputCount }, (_, wanted) =>
		routed.filter(({ output }) => output === wanted).map(({ item }) => item),
	);
}

/**
 * With that setting, n8n would run what follows the first output without the lock. An error cannot
 * prevent it, since the node may be set to continue on errors.
 */
export function ignoreAlwaysOutputData(context: IExecuteFunctions): void {
	context.getExecuteData().node.alwaysOutputData = false;
}

/** A time as `yyyy/MM/dd HH:mm`, in the workflow's time zone. */
export function lastUpdate(context: IExecuteFunctions, time: Date = new Date()): string {
	const format = {
		timeZone: context.getTimezone(),
		dateStyle: 'short',
		timeStyle: 'short',
	} as const;
	// Swedish writes yyyy-MM-dd HH:mm.
	return time.toLocaleString('sv-SE', format).replaceAll('-', '/');
}
