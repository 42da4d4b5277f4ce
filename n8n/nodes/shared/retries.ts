import type { IExecuteFunctions } from 'n8n-workflow';

/** By the first input item, which n8n copies for each run of a node, and keeps between its tries. */
const runs = new WeakMap<object, Map<number, unknown>>();

/**
 * What this run of the node has done, by item index. "Retry On Fail" starts again from the first
 * item, which would count it twice, or take it for its own duplicate.
 */
export function resultsSoFar<Result>(context: IExecuteFunctions): Map<number, Result> {
	const [first] = context.getInputData();
	// Each call of a tool is new, whatever its input is.
	if (!first || !context.getNode().retryOnFail || isTool(context)) return new Map();
	const results = runs.get(first) ?? new Map<number, unknown>();
	runs.set(first, results);
	return results as Map<number, Result>;
}

/** Whether an AI agent calls the node. */
export function isTool(context: IExecuteFunctions): boolean {
	return context.getNode().type.endsWith('Tool');
}
