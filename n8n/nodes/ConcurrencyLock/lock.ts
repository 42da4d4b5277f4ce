import { createHash, randomUUID } from 'node:crypto';

import type { IExecuteFunctions } from 'n8n-workflow';
import { sleep } from 'n8n-workflow';

import { textParameter } from '../shared/items';
import type { Server } from '../shared/server';
import type { Engine } from './progress';

/** Has a key for each lease that was released by a node that was given it, or is being released. */
const RELEASED = { scope: 'namespace:kv.n8n.released' };

const SETTLING_PAUSE_MS = 100;

/** What names a lock. */
export interface LockName {
	namespace: string;
	name: string;
}

/** How an execution holds a lock. It is saved with the execution, and so moves between workers. */
export interface Grant {
	/** Null if a test bypassed the lock. */
	lease: string | null;
	ttl: number;
	limit: number;
	autoRenew: boolean;
	autoRelease: boolean;
	/** A retry has a copy of the grant, and another execution ID. */
	takenBy: LockName & { node: string; execution: string };
	/** The worker that had the execution before it parked may go on renewing with an earlier TTL. */
	shortestTtl?: number;
	/** Once a node's output has told of a loss: the nodes that were queued, and so were not told. */
	unaware?: string[];
}

function grantsByLock(context: IExecuteFunctions): Record<string, Grant[]> {
	const flow = context.getContext('flow') as { kvLocks?: Record<string, Grant[]> };
	return (flow.kvLocks ??= {});
}

/** The execution's grants of all locks. */
export function grantsOf(context: IExecuteFunctions): Grant[] {
	return Object.values(grantsByLock(context)).flat();
}

/** The seconds for which a lease was taken, if its format is a known one. */
export function ttlOf(lease: string): number | undefined {
	const [version, , , , , , millis] = lease.split('.');
	return version === 'l1' ? Number(millis) / 1000 : undefined;
}

/** The server's answer to a request for a lock. */
export interface Acquisition {
	state: 'idle' | 'running';
	lease?: string;
	token?: string;
	owner?: string;
	last_update?: string;
	reason?: string;
}

/** One named lock, as one execution sees it. */
export class Lock {
	readonly namespace: string;

	readonly name: string;

	/** The lease that the node was given, for a lock that another execution took. */
	readonly givenLease: string;

	/** Equal for the same lock, and different for any other. */
	readonly identity: string;

	constructor(
		readonly context: IExecuteFunctions & Engine,
		private readonly server: Server,
		{ namespace, name }: LockName,
		givenLease = '',
	) {
		this.namespace = namespace;
		this.name = name;
		this.givenLease = givenLease;
		this.identity = JSON.stringify([server.address, namespace, name]);
	}

	/** The lock that the node's parameters name for the item at `index`. */
	static forItem(context: IExecuteFunctions, server: Server, index: number): Lock {
		const namespace = textParameter(context, 'namespace', 'Namespace', index);
		const name = textParameter(context, 'workflowId', 'Lock Name', index);
		const lease = textParameter(context, 'lease', 'Lease', index).trim();
		return new Lock(context, server, { namespace, name }, lease);
	}

	/** The name for people. Two locks can share it, since either part may have a colon. */
	get label(): string {
		return `${this.namespace}:${this.name}`;
	}

	/** This execution's grants of the lock, oldest first. Changes to the list are kept. */
	get grants(): Grant[] {
		return (grantsByLock(this.context)[this.identity] ??= []);
	}

	/** For a grant that this node takes. */
	get taker(): Grant['takenBy'] {
		const { context, namespace, name } = this;
		return { namespace, name, node: context.getNode().name, execution: context.getExecutionId() };
	}

	/** Whether this execution took the grant, and not the one that it retries. */
	isOwn(grant: Grant): boolean {
		return grant.takenBy.execution === this.context.getExecutionId();
	}

	/** Lets what follows this node run without the lock, since its output tells how that stands. */
	report(): Grant | undefined {
		const { context, givenLease } = this;
		const grant = givenLease
			? grantsOf(context).find(({ lease }) => lease === givenLease)
			: this.grants.at(-1);
		const queued = context.runExecutionData?.executionData?.nodeExecutionStack ?? [];
		if (grant) grant.unaware = queued.map(({ node }) => node.name);
		return grant;
	}

	/** Asks for the lock, in its queue for up to `wait` seconds. */
	async acquire({ ttl, limit }: Pick<Grant, 'ttl' | 'limit'>, wait = 0): Promise<Acquisition> {
		const { context, namespace, name } = this;
		const owner = `n8n workflow ${context.getWorkflow().id} execution ${context.getExecutionId()}`;
		return await this.server.send<Acquisition>('POST', 'locks/acquire', {
			body: { namespace, name, ttl, limit, owner, wait: wait === 0 ? undefined : wait },
			waitSeconds: wait,
			// Hanging up leaves the queue. Without a wait, it could only lose a grant.
			signal: wait > 0 ? context.getExecutionCancelSignal() : undefined,
		});
	}

	/** Restarts a lease's TTL, by default the one with which it was taken. */
	async renew(lease: string, ttl?: number): Promise<'renewed' | 'expired' | 'taken'> {
		return await this.change('renew', { lease, ttl });
	}

	/** Ends a lease. Repeating it is harmless. */
	async release(lease: string): Promise<'released' | 'expired' | 'not_owned'> {
		return await this.change('release', { lease });
	}

	/**
	 * Runs `release`, and tells the execution that took the lease, on whichever worker, that its end
	 * is no loss. A first note has that execution wait for the outcome.
	 */
	async releaseByProxy(
		lease: string,
		release: () => ReturnType<Lock['release']>,
	): ReturnType<Lock['release']> {
		// The lock is freed either way. Without the notes, its taker stops as after a loss.
		const note = (writes: object[]) =>
			this.server.send('POST', 'txn', { query: RELEASED, body: { writes } }).catch(() => {});
		const pending = `${digest(lease)}.${randomUUID()}`;
		// It outlasts the timeouts of all three requests.
		await note([{ op: 'put', key: pending, value: '', ttl: '1m' }]);
		const outcome: object[] = [{ op: 'delete', key: pending }];
		try {
			const state = await release();
			if (state === 'released') {
				outcome.push({ op: 'put', key: digest(lease), value: '', ttl: '24h' });
			}
			return state;
		} finally {
			await note(outcome);
		}
	}

	/** Whether a node that was given the lease has released it within the last day. */
	async wasReleasedByProxy(lease: string): Promise<boolean> {
		const keys = async (prefix: string) => {
			const query = { ...RELEASED, prefix };
			const { items } = await this.server.send<{ items: Array<{ key: string }> }>('GET', 'keys', {
				query,
			});
			return items.map(({ key }) => key);
		};
		const key = digest(lease);
		while ((await keys(`${key}.`)).length > 0) await sleep(SETTLING_PAUSE_MS);
		return (await keys(key)).includes(key);
	}

	/** Whether anyone holds the lock. */
	async isHeld(): Promise<boolean> {
		const query = { namespace: this.namespace, name: this.name };
		return (await this.server.send<{ held: boolean }>('GET', 'locks/status', { query })).held;
	}

	private async change<State>(action: string, body: object): Promise<State> {
		return (await this.server.send<{ state: State }>('POST', `locks/${action}`, { body })).state;
	}
}

function digest(lease: string): string {
	return createHash('sha256').update(lease).digest('hex');
}
