import type {
	IExecuteFunctions,
	INodeExecutionData,
	INodeType,
	INodeTypeDescription,
} from 'n8n-workflow';
import { NodeConnectionTypes } from 'n8n-workflow';

import { numberParameter } from '../shared/items';
import { keep, renew, stopwatch } from './keeper';
import { type Grant, type Lock, ttlOf } from './lock';
import { leaseProperty, nameProperties, ttlProperty } from './properties';
import { ignoreAlwaysOutputData, lastUpdate, routeByLock } from './routing';

const OUTPUTS = { renewed: 0, bypassed: 0, expired: 1, taken: 2 };

const BY_HAND = { lease: null, limit: 1, autoRenew: false, autoRelease: false };

/** Renews a lock, and tells whether this execution still holds it. */
export class ConcurrencyLockKeepAlive implements INodeType {
	description: INodeTypeDescription = {
		displayName: 'Concurrency Lock Keep Alive',
		name: 'concurrencyLockKeepAlive',
		icon: { light: 'file:../../icons/renew.svg', dark: 'file:../../icons/renew.dark.svg' },
		group: ['transform'],
		version: 1,
		subtitle: '',
		description: 'Renew a lock, and make sure that this execution still holds it',
		defaults: { name: 'Keep Alive' },
		// An agent would see only the first output.
		usableAsTool: undefined,
		inputs: [NodeConnectionTypes.Main],
		outputs: [NodeConnectionTypes.Main, NodeConnectionTypes.Main, NodeConnectionTypes.Main],
		outputNames: ['Renewed', 'Expired', 'Taken'],
		credentials: [{ name: 'kvApi', required: true }],
		properties: [
			...nameProperties,
			ttlProperty,
			{
				displayName: 'Take Again if Expired',
				name: 'ignoreExpired',
				type: 'boolean',
				default: false,
				description:
					'Whether to take an expired lock again if it is free. Others may have held it in between.',
			},
			leaseProperty,
		],
	};

	async execute(this: IExecuteFunctions): Promise<INodeExecutionData[][]> {
		ignoreAlwaysOutputData(this);
		return await routeByLock(this, 3, async (lock, index) => {
			const grant = lock.report();
			const outcome = await keepAlive(lock, index);
			if (outcome.state === 'renewed') delete grant?.unaware;
			const fields = { lastUpdate: lastUpdate(this), lockState: outcome.state, ...outcome.fields };
			return { output: OUTPUTS[outcome.state], fields };
		});
	}
}

async function keepAlive(
	lock: Lock,
	index: number,
): Promise<{ state: keyof typeof OUTPUTS; fields?: object }> {
	const { context } = lock;
	const ttl = numberParameter(context, 'ttl', 'TTL', index);
	if (lock.givenLease) {
		// The taker's keeper counts on the lease's own TTL at most, even after it has raised it.
		const longer = ttl > (ttlOf(lock.givenLease) ?? Infinity) ? ttl : undefined;
		return { state: await renew(lock, lock.givenLease, longer) };
	}

	const mayTake = context.getNodeParameter('ignoreExpired', index);
	const known = lock.grants.at(-1);
	if (!known && !mayTake) return { state: (await lock.isHeld()) ? 'taken' : 'expired' };
	if (known?.lease === null) return { state: 'bypassed', fields: { testMode: true } };

	// Like the originals, it needs no check before it. Such a lock lasts for its TTL.
	const grant: Grant = known ?? { ...BY_HAND, ttl, takenBy: lock.taker };
	const age = stopwatch();
	// The execution that a retry copies may be about to release its lease.
	const own = lock.isOwn(grant) || !grant.autoRenew ? grant.lease : null;
	const state = own === null ? 'expired' : await renew(lock, own, ttl);
	let fields;
	if (state === 'expired' && mayTake) {
		const { lease, token } = await lock.acquire({ ...grant, ttl });
		if (!lease) return { state: 'taken' };
		grant.lease = lease;
		grant.takenBy.execution = context.getExecutionId();
		if (!known) lock.grants.push(grant);
		fields = { lease, fencingToken: token };
	} else if (state !== 'renewed') {
		return { state };
	}
	// This may be another worker than the one that took the lock, which may be gone.
	grant.ttl = ttl;
	keep(lock, grant, age);
	return { state: 'renewed', fields };
}
