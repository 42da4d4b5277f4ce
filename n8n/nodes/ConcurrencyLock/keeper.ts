import type { IExecuteFunctions } from 'n8n-workflow';
import { NodeOperationError, sleep } from 'n8n-workflow';

import { KvError, messageOf } from '../shared/server';
import type { Grant, Lock } from './lock';
import { ExecutionWatch } from './progress';

const LONGEST_ROUND_MS = 1000;

const OUTAGE_PAUSE_MS = 500;

/** The part of a TTL for which a renewal is trusted. The rest allows for clocks that differ. */
const TRUSTED = 0.9;

/** The keepers of this process, by lease. */
const keepers = new Map<string, Keeper>();

/** Gives the milliseconds since now. Only the wall clock counts time spent suspended. */
export function stopwatch(): () => number {
	const [steady, wall] = [performance.now(), Date.now()];
	return () => Math.max(performance.now() - steady, Date.now() - wall);
}

/**
 * Renews and releases a grant in the background, as far as the grant asks for that. `age` runs from
 * the start of its TTL.
 */
export function keep(lock: Lock, grant: Grant, age: () => number): void {
	if (grant.lease === null || !(grant.autoRenew || grant.autoRelease)) return;
	const keeper = new Keeper(lock, grant, grant.lease, age);
	keepers.set(grant.lease, keeper);
	void keeper.run();
}

/** Whether a keeper has renewed this very grant so lately that it cannot have expired. */
export function isKept(grant: Grant): boolean {
	return grant.lease !== null && (keepers.get(grant.lease)?.vouchesFor(grant) ?? false);
}

/** Renews a lease now. If it has ended, its keeper goes, and so no longer vouches for it. */
export async function renew(lock: Lock, lease: string, ttl?: number): ReturnType<Lock['renew']> {
	const state = await lock.renew(lease, ttl);
	if (state !== 'renewed') keepers.delete(lease);
	return state;
}

/** Releases a lease now. A keeper on another worker notices by itself. */
export async function release(lock: Lock, lease: string): ReturnType<Lock['release']> {
	const state = await lock.release(lease);
	keepers.delete(lease);
	return state;
}

/** Renews a grant and keeps it from here on, or throws so that the node `next` does not run. */
export async function confirm(
	lock: Lock,
	grant: Grant & { lease: string },
	next: string,
): Promise<void> {
	const { context, label } = lock;
	const stopped = (cause: string, advice: string) =>
		new NodeOperationError(context.getNode(), `The lock "${label}" ${cause}`, {
			description: `"${next}" was not run, since another execution may have had the lock. ${advice}`,
		});

	const held = await waitingOutOutage(context, grant, async () => {
		const age = stopwatch();
		if (lock.isOwn(grant) && (await renew(lock, grant.lease, grant.ttl)) === 'renewed') {
			keep(lock, grant, age);
			return true;
		}
		if (!(await lock.wasReleasedByProxy(grant.lease))) return false;
		grant.autoRenew = false;
		return true;
	}).catch((error: unknown) => {
		const advice = 'Check that kv serve is running, or give the lock a longer TTL.';
		throw stopped(`could not be renewed: ${messageOf(error)}`, advice);
	});
	if (held) return;
	throw lock.isOwn(grant)
		? stopped('was lost', 'To handle a loss in the workflow, put a Keep Alive before that node.')
		: stopped('ended with the execution that is retried', 'Run the workflow from its start.');
}

/** Another worker may have renewed the lock until now, so only a whole TTL settles it. */
async function waitingOutOutage(
	context: IExecuteFunctions,
	grant: Grant,
	attempt: () => Promise<boolean>,
): Promise<boolean> {
	const waited = stopwatch();
	const again = async (error: unknown): Promise<boolean> => {
		const isOver = waited() >= grant.ttl * 1000 || context.getExecutionCancelSignal()?.aborted;
		if (isOver || !(error instanceof KvError && error.isOutage)) throw error;
		await sleep(OUTAGE_PAUSE_MS);
		return await attempt().catch(again);
	};
	return await attempt().catch(again);
}

class Keeper {
	private readonly execution: ExecutionWatch;

	private readonly ttlMs: number;

	private hasWarned = false;

	private hasEnded = false;

	constructor(
		private readonly lock: Lock,
		private readonly grant: Grant,
		private readonly lease: string,
		private age: () => number,
	) {
		grant.shortestTtl = Math.min(grant.ttl, grant.shortestTtl ?? Infinity);
		this.ttlMs = grant.shortestTtl * 1000;
		this.execution = ExecutionWatch.of(lock.context);
		this.execution.onEnd(() => this.attempt(() => this.finish()));
	}

	/** Two loops, so that a slow database never holds up a renewal. */
	async run(): Promise<void> {
		await Promise.all([this.repeat(() => this.renew()), this.repeat(() => this.follow())]);
	}

	vouchesFor(grant: Grant): boolean {
		return grant === this.grant && this.age() < this.ttlMs * TRUSTED;
	}

	private get isInCharge(): boolean {
		return keepers.get(this.lease) === this;
	}

	private stop(): void {
		if (this.isInCharge) keepers.delete(this.lease);
	}

	private async repeat(step: () => Promise<void>): Promise<void> {
		while (this.isInCharge) {
			await sleep(Math.min(LONGEST_ROUND_MS, this.ttlMs / 6));
			await this.attempt(step);
		}
	}

	private async attempt(step: () => Promise<void>): Promise<void> {
		if (!this.isInCharge) return;
		await step().catch((error: unknown) => {
			if (!this.hasWarned) this.warn(`cannot be looked after for now: ${messageOf(error)}`);
			this.hasWarned = true;
		});
	}

	private async renew(): Promise<void> {
		if (this.hasEnded && this.age() >= this.grant.ttl * 1000) return this.stop();
		if (!this.grant.autoRenew || this.hasEnded || this.age() < this.ttlMs / 3) return;
		const age = stopwatch();
		const state = await this.lock.renew(this.lease, this.grant.ttl);
		this.hasWarned = false;
		this.age = age;
		if (state === 'renewed') return;
		if (this.isInCharge && !this.hasEnded) {
			this.warn(`is no longer held (${state}): it was lost, or released on another worker`);
		}
		keepers.delete(this.lease);
	}

	private async follow(): Promise<void> {
		const progress = this.hasEnded ? 'ended' : await this.execution.progress();
		if (progress === 'ended') await this.finish();
		if (progress !== 'unknown') return;
		// A node may still be running, and gets a whole TTL in which to end.
		this.stop();
		if (this.grant.autoRenew) await this.lock.renew(this.lease, this.grant.ttl);
	}

	/** If the release fails, the next round tries again, until the TTL has done the job. */
	private async finish(): Promise<void> {
		this.hasEnded = true;
		if (this.grant.autoRelease) await this.lock.release(this.lease);
		this.stop();
	}

	private warn(text: string): void {
		const { context, label } = this.lock;
		context.logger.warn(`The lock "${label}" of execution ${context.getExecutionId()} ${text}`);
	}
}
