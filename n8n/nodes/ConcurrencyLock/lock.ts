import type { IExecuteFunctions } from 'n8n-workflow';

import { textParameter } from '../shared/items';
import type { Server } from '../shared/server';

/** How an execution holds a lock. It is saved with the execution, and so moves between workers. */
export interface Grant {
	/** Null if a test bypassed the lock. */
	lease: string | null;
	ttl: number;
	limit: number;
	autoRenew: boolean;
	autoRelease: boolean;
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

	/** The lock that the node's parameters name for the item at `index`. */
	constructor(
		readonly context: IExecuteFunctions,
		private readonly server: Server,
		index: number,
	) {
		this.namespace = textParameter(context, 'namespace', 'Namespace', index);
		this.name = textParameter(context, 'workflowId', 'Lock Name', index);
		this.givenLease = textParameter(context, 'lease', 'Lease', index).trim();
		this.identity = JSON.stringify([server.address, this.namespace, this.name]);
	}

	/** The name for people. Two locks can share it, since either part may have a colon. */
	get label(): string {
		return `${this.namespace}:${this.name}`;
	}

	/** This execution's grants of the lock, oldest first. Changes to the list are kept. */
	get grants(): Grant[] {
		const flow = this.context.getContext('flow') as { kvLocks?: Record<string, Grant[]> };
		return ((flow.kvLocks ??= {})[this.identity] ??= []);
	}

	/** Asks for the lock, in its queue for up to `wait` seconds. */
	async acquire({ ttl, limit }: Omit<Grant, 'lease'>, wait = 0): Promise<Acquisition> {
		const { context, namespace, name } = this;
		const owner = `n8n workflow ${context.getWorkflow().id} execution ${context.getExecutionId()}`;
		return await this.server.send<Acquisition>('POST', 'locks/acquire', {
			body: { namespace, name, ttl, limit, owner, wait: wait === 0 ? undefined : wait },
			waitSeconds: wait,
			// Hanging up leaves the queue. Without a wait, it could only lose a grant.
			signal: wait > 0 ? context.getExecutionCancelSignal() : undefined,
		});
	}

	/** Restarts a lease's TTL. */
	async renew(lease: string, ttl: number): Promise<'renewed' | 'expired' | 'taken'> {
		return await this.change('renew', { lease, ttl });
	}

	/** Ends a lease. Repeating it is harmless. */
	async release(lease: string): Promise<'released' | 'expired' | 'not_owned'> {
		return await this.change('release', { lease });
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
