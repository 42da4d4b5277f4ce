import type { IConnections, IExecuteFunctions, IRunExecutionData, ISourceData } from 'n8n-workflow';

/** `unknown`: the execution is over, but one of its nodes may still be running out of sight. */
export type Progress = 'running' | 'ended' | 'unknown';

/** Fields of n8n's execution context that its interface leaves out. Either may go away. */
interface Engine {
	runExecutionData?: IRunExecutionData;
	workflow?: { connectionsBySourceNode: IConnections };
}

/** n8n can mark an execution as crashed without touching its data, which then never shows an end. */
const LONGEST_UNSEEN_RUN_MS = 24 * 60 * 60 * 1000;

const CANCELLATION = /ExecutionCancelledError|execution was cancell?ed/;

/** Follows an execution to its end, on whichever worker that comes. */
export class ExecutionWatch {
	private hasFinished = false;

	private endsSeen = 0;

	private lastSeenAliveAt = Date.now();

	/** `onEnd` is called if the execution ends in this process, and n8n waits for it. */
	constructor(
		private readonly context: IExecuteFunctions & Engine,
		onEnd: () => Promise<void>,
	) {
		context.onExecutionFinish?.(async () => {
			// A cancellation is reported at once, while the node in hand runs on.
			this.hasFinished = !this.isCancelled;
			if (this.hasFinished) await onEnd();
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
		const record = await context.getExecutionDataById(context.getExecutionId());
		if (new Date(record?.waitTill ?? 0).getTime() > Date.now()) this.lastSeenAliveAt = Date.now();
		if (Date.now() - this.lastSeenAliveAt > LONGEST_UNSEEN_RUN_MS) return 'unknown';
		const gone = context.getMode() === 'manual' ? 'unknown' : 'ended';
		const progress = record ? progressIn(record, context.workflow?.connectionsBySourceNode) : gone;
		// "Save execution progress" briefly shows an empty stack before a Merge node.
		this.endsSeen = progress === 'running' ? 0 : this.endsSeen + 1;
		return this.endsSeen >= 2 ? progress : 'running';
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
