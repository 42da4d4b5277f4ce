import type {
	IExecuteFunctions,
	INodeExecutionData,
	INodeType,
	INodeTypeDescription,
} from 'n8n-workflow';
import { NodeConnectionTypes } from 'n8n-workflow';

import { numberParameter } from '../shared/items';
import { resultsSoFar } from '../shared/retries';
import { guard, isVisit, visit } from './guard';
import { keep, release, stopwatch } from './keeper';
import type { Lock } from './lock';
import { nameProperties, ttlProperty } from './properties';
import { ignoreAlwaysOutputData, lastUpdate, routeByLock, type Verdict } from './routing';

const IDLE = 0;
const RUNNING = 1;

/** Takes a lock, or finds it busy. */
export class ConcurrencyLockCheck implements INodeType {
	description: INodeTypeDescription = {
		displayName: 'Concurrency Lock Check',
		name: 'concurrencyLockCheck',
		icon: { light: 'file:../../icons/check.svg', dark: 'file:../../icons/check.dark.svg' },
		group: ['transform'],
		version: 1,
		subtitle: '={{ $parameter.limit > 1 ? $parameter.limit + " at a time" : "" }}',
		description: 'Take a lock, so that executions do not overlap',
		defaults: { name: 'Concurrency Lock Check' },
		// An agent would see only the first output.
		usableAsTool: undefined,
		inputs: [NodeConnectionTypes.Main],
		outputs: [NodeConnectionTypes.Main, NodeConnectionTypes.Main],
		outputNames: ['Idle', 'Running'],
		credentials: [{ name: 'kvApi', required: true }],
		properties: [
			{
				displayName:
					'Items leave by "Idle" if this execution got the lock, and by "Running" if it is busy',
				name: 'outputsNotice',
				type: 'notice',
				default: '',
			},
			...nameProperties,
			{
				displayName: 'Wait (Seconds)',
				name: 'waitSeconds',
				type: 'number',
				typeOptions: { minValue: 0 },
				default: 0,
				description: 'How long to queue for a busy lock. Those who wait are served in order.',
			},
			{
				displayName: 'Holders at Once',
				name: 'limit',
				type: 'number',
				typeOptions: { minValue: 1 },
				default: 1,
				description: 'How many executions may hold the lock together',
			},
			ttlProperty,
			{
				displayName: 'Renew Automatically',
				name: 'autoRenew',
				type: 'boolean',
				default: true,
				description:
					'Whether the lock stays taken for as long as the execution runs or waits. If it is lost all the same, the execution fails before its next node.',
			},
			{
				displayName: 'Release Automatically',
				name: 'autoRelease',
				type: 'boolean',
				default: true,
				description: 'Whether the lock is freed when the execution ends, by an error too',
			},
			{
				displayName: 'Ignore Lock in Test Mode',
				name: 'ignoreInTestMode',
				type: 'boolean',
				default: false,
				description:
					'Whether a test in the editor always leaves by Idle, and leaves the lock alone',
			},
		],
	};

	async execute(this: IExecuteFunctions): Promise<INodeExecutionData[][] | null> {
		ignoreAlwaysOutputData(this);
		if (isVisit(this)) {
			await visit(this);
			return null;
		}
		const check = new Check(this);
		return await routeByLock(this, 2, (lock, index) => check.take(lock, index)).catch(
			async (error: unknown) => {
				await check.undo();
				throw error;
			},
		);
	}
}

/** One run of the node. */
class Check {
	private readonly taken: Array<{ lock: Lock; lease: string }> = [];

	private readonly startedAt = Date.now();

	constructor(private readonly context: IExecuteFunctions) {}

	async take(lock: Lock, index: number): Promise<Verdict> {
		const { context } = this;
		const flag = (name: string) => Boolean(context.getNodeParameter(name, index));
		const terms = {
			ttl: numberParameter(context, 'ttl', 'TTL', index),
			limit: numberParameter(context, 'limit', 'Holders at Once', index),
			autoRenew: flag('autoRenew'),
			autoRelease: flag('autoRelease'),
			takenBy: lock.taker,
		};
		if (context.getMode() === 'manual' && flag('ignoreInTestMode')) {
			lock.grants.push({ ...terms, lease: null });
			const fields = { testMode: true, lease: null, fencingToken: null };
			return { output: IDLE, fields: { lastUpdate: lastUpdate(context), ...fields } };
		}

		// The wait is the node's, however many locks its items name.
		const allowed = numberParameter(context, 'waitSeconds', 'Wait', index);
		const wait = Math.max(Math.round(allowed * 1000 - (Date.now() - this.startedAt)), 0) / 1000;
		const age = stopwatch();
		const { lease, token, owner, reason, last_update } = await lock.acquire(terms, wait);
		if (!lease) {
			const since = lastUpdate(context, last_update ? new Date(last_update) : undefined);
			return { output: RUNNING, fields: { lastUpdate: since, lockHolder: reason ?? owner } };
		}
		const grant = { ...terms, lease };
		// This grant takes the place of one whose loss the workflow has handled.
		for (const old of lock.grants) old.unaware &&= [];
		lock.grants.push(grant);
		// After a wait, the TTL started with the reply.
		keep(lock, grant, wait > 0 ? stopwatch() : age);
		if (grant.autoRenew) guard(context);
		this.taken.push({ lock, lease });
		return {
			output: IDLE,
			fields: { lastUpdate: lastUpdate(context), lease, fencingToken: token },
		};
	}

	/** After a failure, so that "Retry On Fail" does not find its own locks in the way. */
	async undo(): Promise<void> {
		resultsSoFar(this.context).clear();
		for (const { lock } of this.taken) lock.grants.pop();
		await Promise.allSettled(this.taken.map(({ lock, lease }) => release(lock, lease)));
	}
}
