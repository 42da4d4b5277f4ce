import type {
	IConnections,
	IExecuteFunctions,
	INodes,
	IRunExecutionData,
	ISourceData,
} from 'n8n-workflow';

/** `unknown`: the execution is over, but one of its nodes may still be running out of sight. */
export type Progress = 'running' | 'ended' | 'unknown';

/** Fields of n8n's execution context that its interface leaves out. Any may go away. */
export interface Engine {
	runExecutionData?: IRunExecutionData;
	workflow?: { connectionsBySourceNode: IConnections; nodes: INodes };
	additionalData?: { hooks?: { handlers?: Partial<Record<string, Array<() => unknown>>> } };
}

/** n8n can mark an execution as crashed without touching its data, which then never shows an end. */
const LONGEST_UNSEEN_RUN_MS = 24 * 60 * 60 * 1000;

const CANCELLATION = /ExecutionCancelledError|execution was cancell?ed/;

/** Each look reads all of an execution's data, so a long park is looked at ever less often. */
const LOOK_PAUSE_MS = { shortest: 500, longest: 10_000, perMsParked: 0.05 };

/** By the execution's `flow` context, which is a new object wherever the execution resumes. */
const watches = new WeakMap<object, ExecutionWatch>();

/** Follows an execution to its end, on whichever worker that comes. */
export class ExecutionWatch {
	private hasFinished = false;

	private endsSeen = 0;

	private lastSeenAliveAt = Date.now();

	private parkedSince?: number;

	private look?: { progress: Promise<Progress>; staleAt: number };

	private constructor(private readonly context: IExecuteFunctions & Engine) {}

	/** The one watch that all locks of the node's execution share. */
	static of(context: IExecuteFunctions): ExecutionWatch {
		const flow = context.getContext('flow');
		const watch = watches.get(flow) ?? new ExecutionWatch(context);
		watches.set(flow, watch);
		return watch;
	}

	/** `handler` is called if the execution ends in this process, and n8n waits for it. */
	onEnd(handler: () => Promise<void>): void {
		this.context.onExecutionFinish?.(async () => {
			// A cancellation is reported at once, while the node in hand runs on.
			this.hasFinished = !this.isCancelled;
			if (this.hasFinished) await handler();
		});
	}

	/** How far the execution is now. */
	async progress(): Promise<Progress> {
		const { context } = this;
		const live = context.runExecutionData;
		if (this.hasFinished) return 'ended';
		if (this.isCancelled) {
			// The engine notes the cancellation as an error once the node has returned.
			return live ? (live.resultData.error ? 'ended' : 'running') : 'unknown';
		}
		if (live && !live.waitTill && context.onExecutionFinish) {
			this.lastSeenAliveAt = Date.now();
			return 'running';
		}

		// A parked execution resumes anywhere, without our handler. Only its record tells.
		if (!this.look || Date.now() >= this.look.staleAt) {
			const look = { progress: this.readRecord(), staleAt: Infinity };
			look.progress = look.progress.finally(() => (look.staleAt = Date.now() + this.pauseMs));
			this.look = look;
		}
		return await this.look.progress;
	}

	private async readRecord(): Promise<Progress> {
		const { context } = this;
		const record = await context.getExecutionDataById(context.getExecutionId());
		const now = Date.now();
		const isParked = new Date(record?.waitTill ?? 0).getTime() > now;
		this.parkedSince = isParked ? (this.parkedSince ?? now) : undefined;
		if (isParked) this.lastSeenAliveAt = now;
		if (now - this.lastSeenAliveAt > LONGEST_UNSEEN_RUN_MS) return 'unknown';
		const gone = context.getMode() === 'manual' ? 'unknown' : 'ended';
		const progress = record ? progressIn(record, context.workflow?.connectionsBySourceNode) : gone;
		// "Save execution progress" briefly shows an empty stack before a Merge node.
		this.endsSeen = progress === 'running' ? 0 : this.endsSeen + 1;
		return this.endsSeen >= 2 ? progress : 'running';
	}

	private get pauseMs(): number {
		const { shortest, longest, perMsParked } = LOOK_PAUSE_MS;
		const parkedMs = Date.now() - (this.parkedSince ?? Date.now());
		return Math.min(shortest + parkedMs * perMsParked, longest);
	}

	private get isCancelled(): boolean {
		return this.context.getExecutionCancelSignal()?.aborted ?? false;
	}
}

/** n8n gives a node the data of a saved execution, but not its status. */
export function progressIn(record: IRunExecutionData, connections: IConnections = {}): Progress {
	const { error } = record.resultData;
	if (error) return CANCELLATION.test(`${error.name} ${error.message}`) ? 'unknown' : 'ended';
	if (record.waitTill) return 'running';
	if (wasSavedMidNode(record, connections)) return 'unknown';
	return record.executionData?.nodeExecutionStack.length === 0 ? 'ended' : 'running';
}

/**
 * A cancelled worker saves the execution with no error, and without the node that it is running.
 * That shows as items which were sent to a node that has neither run nor is queued.
 */
function wasSavedMidNode(record: IRunExecutionData, connections: IConnections): boolean {
	const { runData } = record.resultData;
	const { nodeExecutionStack = [], waitingExecution = {} } = record.executionData ?? {};
	const queued = (node: string) => nodeExecutionStack.filter((entry) => entry.node.name === node);
	const sourcesOf = (node: string): Array<ISourceData | null> => [
		...(runData[node] ?? []).flatMap((task) => task.source),
		...queued(node).flatMap((entry) => entry.source?.main ?? []),
	];
	return Object.entries(runData).some(([sender, tasks]) => {
		// A Wait that is about to resume has its items, and has not sent them yet.
		if (tasks.at(-1)?.executionStatus === 'waiting') return false;
		const arrivedAt = (node: string) =>
			node in waitingExecution ||
			sourcesOf(node).some(
				(from) => from?.previousNode === sender && (from.previousNodeRun ?? 0) === tasks.length - 1,
			);
		return (tasks.at(-1)?.data?.main ?? []).some(
			(items, output) =>
				items?.length && connections[sender]?.main?.[output]?.some(({ node }) => !arrivedAt(node)),
		);
	});
}
