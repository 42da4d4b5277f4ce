import { createHash } from 'node:crypto';

import type { IDataObject, INodeExecutionData, IRun, ITriggerFunctions } from 'n8n-workflow';
import { NodeOperationError, sleep } from 'n8n-workflow';

import { deploymentOf, KvError, messageOf, type Server } from '../shared/server';

/** The events of one write or transaction, and the place after them. */
interface Changes {
	events: Array<{ id: string; data: IDataObject }>;
	cursor: string;
}

const POLL_SECONDS = 20;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 5000;
/** In queue mode, n8n can miss the end of an execution, and then never reports it. */
const LONGEST_TURN_MS = 120_000;

/** A trigger node's hold on the store's events. The server keeps its place. */
export class Subscription {
	private readonly closing = new AbortController();

	/** A test has none: n8n reports all of its events as handled, and runs only the first. */
	private readonly checkpoint?: string;

	// Read once, since n8n evaluates no expression after `trigger()` has returned.
	private readonly filter: IDataObject;

	private readonly survivesLoss: boolean;

	private readonly wrapsOldValues: boolean;

	private pending: Changes['events'] = [];

	/** The place after `pending`. Sending it moves the checkpoint there. */
	private after?: string;

	constructor(
		private readonly context: ITriggerFunctions,
		private readonly server: Server,
	) {
		const instance = deploymentOf(context);
		const scope = context.getNodeParameter('scope');
		this.filter = {
			instance,
			scope,
			specifier: scope === 'WORKFLOW' ? context.getNodeParameter('specifier', '') : undefined,
			eventType: context.getNodeParameter('eventType'),
			keyPrefix: context.getNodeParameter('keyPrefix', ''),
		};
		this.survivesLoss = context.getNodeParameter('onLostHistory', 'stop') === 'continue';
		this.wrapsOldValues = Boolean(context.getNodeParameter('wrapOldValues', false));
		if (context.getMode() !== 'manual') {
			// A place in some scopes is none in others, so a change of scopes starts afresh.
			const scopes = digest([scope, this.filter.specifier]).slice(0, 8);
			this.checkpoint = [instance, context.getWorkflow().id, context.getNode().id, scopes].join(
				'.',
			);
		}
	}

	/** Fixes the place from which nothing is missed, or throws what is wrong. */
	async open(): Promise<void> {
		// A workflow that was active before has its checkpoint, so it can wait for the server.
		const resumes = ['init', 'leadershipChange'].includes(this.context.getActivationMode());
		await this.fetch(0).catch((error: unknown) => {
			if (!(resumes && isOutage(error))) throw error;
		});
	}

	/** Stops. What has not been accepted yet comes again next time. */
	close(): void {
		this.closing.abort();
	}

	/** Waits for one event, for a test in the editor. */
	async emitFirst(): Promise<void> {
		while (this.isOpen && this.pending.length === 0) {
			await this.persist(() => this.fetch(POLL_SECONDS), isOutage);
		}
		const first = this.pending.slice(0, 1).map(({ data }) => this.item(data));
		this.context.emit(first.length > 0 ? [first] : []);
	}

	/** Starts an execution for each event, one after the other, until it is closed. */
	async emitAll(): Promise<void> {
		while (this.isOpen) {
			for (const event of this.pending.splice(0)) {
				await this.persist(
					() => this.execute(event),
					() => true,
				);
			}
			await this.persist(() => this.fetch(POLL_SECONDS), isOutage);
		}
	}

	private get isOpen(): boolean {
		return !this.closing.signal.aborted;
	}

	private item(data: IDataObject): INodeExecutionData {
		const old = data.eventType === 'deleted' ? 'val' : 'oldVal';
		return { json: this.wrapsOldValues && old in data ? { ...data, [old]: [data[old]] } : data };
	}

	private async fetch(wait: number): Promise<void> {
		const { checkpoint, after } = this;
		const body = { ...this.filter, checkpoint, after, wait };
		const request = { body, waitSeconds: wait, signal: this.closing.signal };
		const changes = await this.server
			.send<Changes>('POST', 'tasks/kv_storage_trigger', request)
			.catch((error: unknown) => this.recover(error));
		if (!changes) return await this.fetch(0);
		this.pending = changes.events;
		// With nothing to confirm, the checkpoint leads, so that `kv checkpoint skip` takes effect.
		this.after = checkpoint === undefined || this.pending.length > 0 ? changes.cursor : undefined;
	}

	/** Starts afresh after lost history if the node says so, and throws every other error. */
	private async recover(cause: unknown): Promise<undefined> {
		const { checkpoint, context } = this;
		if (!(cause instanceof KvError) || cause.kind !== 'lagged' || !checkpoint) throw cause;
		const lost = 'Changes were missed, because the store no longer has them';
		const options = { description: cause.message };
		if (!this.survivesLoss) {
			const advice = `set "If Events Are Lost" to go on, or run "kv checkpoint reset ${checkpoint}", and publish again`;
			throw new NodeOperationError(
				context.getNode(),
				`${lost}. To accept that, ${advice}`,
				options,
			);
		}
		const removal = { body: { cursor: null } };
		await this.server.send('POST', `checkpoints/${encodeURIComponent(checkpoint)}`, removal);
		context.saveFailedExecution(new NodeOperationError(context.getNode(), lost, options));
		this.after = undefined;
		return undefined;
	}

	/** Returns once n8n has run the event's execution, parked it, or found that it has one. */
	private async execute(event: Changes['events'][number]): Promise<void> {
		const overdue = new Promise<true>((resolve) =>
			AbortSignal.timeout(LONGEST_TURN_MS).addEventListener('abort', () => resolve(true)),
		);
		// Offering it again is how to learn that n8n has accepted it: a duplicate is answered at once.
		if ((await Promise.race([this.offer(event), overdue])) && this.isOpen)
			await this.execute(event);
	}

	private async offer({ id, data }: Changes['events'][number]): Promise<void> {
		const done = this.context.helpers.createDeferredPromise<IRun>();
		// n8n compares these keys across workflows, so they include the checkpoint's name.
		this.context.emit([[this.item(data)]], undefined, done, digest([this.checkpoint, id]));
		await done.promise.catch((error: { reason?: string }) => {
			// An execution that someone stopped, or that timed out, has had its turn.
			if (error.reason !== 'manual' && error.reason !== 'timeout') throw error as Error;
		});
	}

	/** Repeats `attempt` until it works, fails for good, or the subscription is closed. */
	private async persist(
		attempt: () => Promise<void>,
		mayPass: (error: unknown) => boolean,
	): Promise<void> {
		for (let pause = FIRST_PAUSE_MS; this.isOpen; pause = Math.min(pause * 2, LONGEST_PAUSE_MS)) {
			const failure = await attempt().then(
				() => undefined,
				(error: unknown) => ({ error }),
			);
			if (!failure || !this.isOpen) return;
			if (!mayPass(failure.error)) throw failure.error;
			if (pause === FIRST_PAUSE_MS) {
				const { name } = this.context.getNode();
				this.context.logger.warn(`"${name}" keeps trying: ${messageOf(failure.error)}`);
			}
			await sleep(pause);
		}
	}
}

function isOutage(error: unknown): boolean {
	return error instanceof KvError && error.isOutage;
}

function digest(parts: unknown[]): string {
	return createHash('sha256').update(JSON.stringify(parts)).digest('hex');
}
