import type {
	IExecuteFunctions,
	INodeExecutionData,
	INodeType,
	INodeTypeDescription,
} from 'n8n-workflow';
import { NodeConnectionTypes } from 'n8n-workflow';

import { release } from './keeper';
import type { Lock } from './lock';
import { leaseProperty, nameProperties } from './properties';
import { routeByLock } from './routing';

const OUTPUTS = { released: 0, bypassed: 0, expired: 1, not_owned: 2 };

/** Frees a lock before the execution ends. */
export class ConcurrencyLockRelease implements INodeType {
	description: INodeTypeDescription = {
		displayName: 'Concurrency Lock Release',
		name: 'concurrencyLockRelease',
		icon: { light: 'file:../../icons/release.svg', dark: 'file:../../icons/release.dark.svg' },
		group: ['transform'],
		version: 1,
		subtitle: '',
		description: 'Free a lock now, before the execution ends',
		defaults: { name: 'Release Lock' },
		// An agent would see only the first output.
		usableAsTool: undefined,
		inputs: [NodeConnectionTypes.Main],
		outputs: [NodeConnectionTypes.Main, NodeConnectionTypes.Main, NodeConnectionTypes.Main],
		outputNames: ['Released', 'Expired', 'Not Owned'],
		credentials: [{ name: 'kvApi', required: true }],
		properties: [...nameProperties, leaseProperty],
	};

	async execute(this: IExecuteFunctions): Promise<INodeExecutionData[][]> {
		return await routeByLock(this, 3, async (lock) => {
			const lockState = await end(lock);
			const fields = {
				lastUpdate: null,
				lockState,
				...(lockState === 'bypassed' && { testMode: true }),
			};
			return { output: OUTPUTS[lockState], fields };
		});
	}
}

async function end(lock: Lock): Promise<keyof typeof OUTPUTS> {
	lock.report();
	const { givenLease } = lock;
	if (givenLease) return await lock.releaseByProxy(givenLease, () => release(lock, givenLease));
	const grant = lock.grants.at(-1);
	if (!grant) return (await lock.isHeld()) ? 'not_owned' : 'expired';
	const state = grant.lease === null ? 'bypassed' : await release(lock, grant.lease);
	lock.grants.pop();
	return state;
}
