// n8n has no interface by which one node can stop another. So the guard puts entries for the Check
// node on the engine's stack of nodes to run. Such a visit puts nothing out, and leaves no trace
// unless it fails.
import type { IExecuteData, IExecuteFunctions, INode, IRunExecutionData } from 'n8n-workflow';

import { Server } from '../shared/server';
import { confirm, isKept } from './keeper';
import { type Grant, grantsOf, Lock } from './lock';
import type { Engine } from './progress';

/** What a stack entry of the guard's has in its metadata. It is saved with the execution. */
interface Visit {
	/** The node that is held back until the locks are confirmed. Without it, the visit only guards. */
	before?: string;
	/** The entry that parked the execution, and the filter that n8n had then. */
	parked?: { entry: IExecuteData; filter?: string[] };
}

/** These tell the workflow of a loss by their outputs. */
const REPORTERS = /\.concurrencyLock(KeepAlive|Release)$/;

/** The stacks that are guarded. An execution has a new one wherever it resumes or is retried. */
const guarded = new WeakSet<IExecuteData[]>();

/** From now on, no node of the execution starts unless its automatically renewed locks are held. */
export function guard(context: IExecuteFunctions & Engine): void {
	const live = context.runExecutionData;
	const stack = live?.executionData?.nodeExecutionStack;
	const { nodeExecuteAfter, workflowExecuteAfter } = context.additionalData?.hooks?.handlers ?? {};
	if (!live || !stack || !nodeExecuteAfter || !workflowExecuteAfter) {
		context.logger.warn('This version of n8n cannot stop an execution that has lost its lock');
		return;
	}
	if (guarded.has(stack)) return;
	guarded.add(stack);
	const it = new Guard(context, live, stack);
	Object.defineProperty(stack, 'shift', { value: () => it.next() });
	// Ahead of the handlers that save the execution.
	nodeExecuteAfter.unshift(() => it.prepareSave(false));
	workflowExecuteAfter.unshift(() => it.prepareSave(Boolean(live.waitTill)));
}

/** Whether this run of the Check node is the guard's. */
export function isVisit(context: IExecuteFunctions): boolean {
	return visitOf(context.getExecuteData()) !== undefined;
}

/** Makes the guard's run of the Check node. It throws if a lock that the node took is lost. */
export async function visit(context: IExecuteFunctions & Engine): Promise<void> {
	const { before, parked } = visitOf(context.getExecuteData()) ?? {};
	if (parked && context.runExecutionData) unpark(context.runExecutionData, parked);
	guard(context);
	if (before === undefined) return;
	const { name } = context.getNode();
	const due = doubtful(context, before).filter(({ takenBy }) => takenBy.node === name);
	const server = await Server.of(context);
	for (const grant of due) await confirm(new Lock(context, server, grant.takenBy), grant, before);
}

class Guard {
	constructor(
		private readonly context: IExecuteFunctions & Engine,
		private readonly live: IRunExecutionData,
		private readonly stack: IExecuteData[],
	) {}

	/** The entry that the engine runs next. */
	next(): IExecuteData | undefined {
		this.dropVisits();
		const [entry] = this.stack;
		// A node that resumes is disabled, or only passes on its sub-workflow's error.
		if (entry && !entry.node.disabled && !entry.metadata?.resumeError) {
			const { name, type } = entry.node;
			const [grant] = REPORTERS.test(type) ? [] : doubtful(this.context, name);
			if (grant) return this.entryFor(grant, { before: name });
		}
		return Array.prototype.shift.call(this.stack) as IExecuteData | undefined;
	}

	/** Sees to it that whoever goes on from the saved execution starts with a visit. */
	prepareSave(isParked: boolean): void {
		this.dropVisits();
		const [entry] = this.stack;
		const grant = grantsOf(this.context).find(isGuarded);
		if (!entry || !grant) return;
		if (!isParked) return void this.stack.unshift(this.entryFor(grant, {}));

		// n8n resumes the first entry, and would run its successors before the second. The filter
		// makes it skip that entry, which the visit then puts back. Saving keeps the two one object.
		const start = (this.live.startData ??= {});
		const parked = { entry, filter: start.runNodeFilter };
		this.stack.splice(1, 0, this.entryFor(grant, { parked }));
		start.runNodeFilter = [grant.takenBy.node];
	}

	private dropVisits(): void {
		for (let index = this.stack.length - 1; index >= 0; index--) {
			if (visitOf(this.stack[index])) this.stack.splice(index, 1);
		}
	}

	private entryFor(grant: Grant, kvVisit: Visit): IExecuteData {
		const { context } = this;
		const name = grant.takenBy.node;
		const node: INode = {
			// A retry may use a newer workflow, which lacks the node.
			...(context.workflow?.nodes[name] ?? context.getNode()),
			disabled: false,
			retryOnFail: false,
			continueOnFail: false,
			onError: 'stopWorkflow',
		};
		grant.takenBy.node = node.name;
		// As resumed, the node is not shown as running in the editor.
		const metadata = { kvVisit, nodeWasResumed: true };
		return { node, data: { main: [[{ json: {} }]] }, source: null, metadata };
	}
}

function visitOf(entry?: IExecuteData): Visit | undefined {
	return (entry?.metadata as { kvVisit?: Visit } | undefined)?.kvVisit;
}

function unpark(live: IRunExecutionData, { entry, filter }: NonNullable<Visit['parked']>): void {
	// Without the filter, n8n has run the entry.
	if (!live.startData?.runNodeFilter) return;
	live.startData.runNodeFilter = filter;
	live.executionData?.nodeExecutionStack.unshift(entry);
	// In skipping the entry, n8n dropped the note by which it redacts a sub-workflow's output.
	if (
		entry.metadata?.waitingChildExecutionIds &&
		live.executionData?.runtimeData?.executedByUserId
	) {
		entry.metadata.dynamicCredentialsUsage = { usedDynamicCredentials: true };
	}
}

function isGuarded(grant: Grant): grant is Grant & { lease: string } {
	return grant.autoRenew && grant.lease !== null;
}

/** The grants that `node` relies on, and for which no keeper of this run vouches. */
function doubtful(context: IExecuteFunctions, node: string): Array<Grant & { lease: string }> {
	return grantsOf(context)
		.filter(isGuarded)
		.filter((grant) => (grant.unaware?.includes(node) ?? true) && !isKept(grant));
}
