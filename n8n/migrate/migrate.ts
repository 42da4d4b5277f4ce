import type { Outputs, SavedNode, SavedWorkflow } from './workflow';

/** What a migration did to one workflow, and what it could not do. */
export interface Report {
	changed: string[];
	leftToDo: string[];
}

/** One of the originals' nodes, while it is being changed. */
interface Migration {
	node: SavedNode;
	parameters: Record<string, unknown>;
	outputs: Outputs;
	/** The lock's 2025 version has one output on Keep Alive and Release, and no owners. */
	is2025: boolean;
	hasCheck: boolean;
	changed: (text: string) => void;
	leftToDo: (text: string) => void;
}

/** A package on npm with or without a scope, or n8n's folder of custom nodes. */
const ORIGINAL_TYPE =
	/^(@[^/]+\/)?(?:n8n-nodes-kv-storage|(?:n8n-nodes-)?concurrencylock|CUSTOM)\.((?:kvStorage|concurrencyLock)\w*)$/;

const LOCK_STEPS = [executeOnce, leaveRedis, errorsLeaveSecond];

const STEPS: Record<string, Array<(migration: Migration) => void>> = {
	kvStorage: [executeOnce, storage],
	kvStorageTrigger: [trigger],
	concurrencyLockCheck: [...LOCK_STEPS, guardFirstOutput, check],
	concurrencyLockKeepAlive: [...LOCK_STEPS, guardFirstOutput, keepAlive, joinOutputs],
	concurrencyLockRelease: [...LOCK_STEPS, joinOutputs],
};

/** Changes the originals' nodes in `workflow` to this package's, so that they behave as before. */
export function migrate(workflow: SavedWorkflow): Report {
	const report: Report = { changed: [], leftToDo: [] };
	const hasCheck = workflow.nodes.some(({ type }) => type.endsWith('.concurrencyLockCheck'));
	const is2025 = !workflow.nodes.some((node) => shows2026(node, outputsOf(workflow, node)));
	for (const node of workflow.nodes) {
		const [, , kind] = ORIGINAL_TYPE.exec(node.type) ?? [];
		if (kind === undefined) continue;
		const about = (text: string) => `${JSON.stringify(node.name)}: ${text}`;
		const steps = STEPS[kind];
		if (!steps) {
			report.leftToDo.push(about(`${node.type} has no counterpart. Replace it by hand.`));
			continue;
		}
		node.type = `n8n-nodes-kv.${kind}`;
		const changes = [`is now ${node.type}`];
		const migration: Migration = {
			node,
			parameters: (node.parameters ??= {}),
			outputs: outputsOf(workflow, node),
			is2025,
			hasCheck,
			changed: (text) => changes.push(text),
			leftToDo: (text) => report.leftToDo.push(about(text)),
		};
		for (const step of steps) step(migration);
		report.changed.push(about(`${changes.join('; ')}.`));
	}
	if (report.changed.length > 0) {
		report.leftToDo.push('Choose a KV API credential in each changed node.');
	}
	return report;
}

function outputsOf(workflow: SavedWorkflow, node: SavedNode): Outputs {
	return workflow.connections?.[node.name]?.main ?? [];
}

/** An n8n has one version of the lock, so what one node shows holds for all. */
function shows2026({ type, parameters, onError }: SavedNode, outputs: Outputs): boolean {
	const [, npmScope, kind] = ORIGINAL_TYPE.exec(type) ?? [];
	if (!kind?.startsWith('concurrencyLock')) return false;
	const outputsIn2025 =
		(kind === 'concurrencyLockCheck' ? 2 : 1) + (onError === 'continueErrorOutput' ? 1 : 0);
	const hasLaterParameter = ['redisDb', 'ignoreExpired'].some((name) => name in (parameters ?? {}));
	return npmScope !== undefined || hasLaterParameter || outputs.length > outputsIn2025;
}

function executeOnce({ node, changed }: Migration): void {
	if (node.executeOnce) return;
	node.executeOnce = true;
	changed('Execute Once is on, since the original read only the first item');
}

function storage({ parameters, leftToDo }: Migration): void {
	leftToDo(
		'If it is to handle every item, as some builds of the original do, switch Execute Once off.',
	);
	if (parameters.expire === false) {
		leftToDo("Values in n8n's memory are not copied. Set those that must last again.");
	}
	if (parameters.operation === 'incrementValue' && parameters.scope === 'EXECUTION') {
		leftToDo('Each execution now has its own count. To go on sharing one, use the Instance scope.');
	}
}

function trigger({ parameters, changed, leftToDo }: Migration): void {
	parameters.wrapOldValues = true;
	changed('Old Values as Lists is on');
	leftToDo(
		'After an increment, the count is now in val, not val[0], and the old one in oldVal[0].',
	);
	leftToDo('It now also gets the changes that were made while the workflow was unpublished.');
}

function leaveRedis({ node, parameters, changed, leftToDo }: Migration): void {
	if (node.credentials?.redis) changed('the Redis credential is gone');
	delete node.credentials;
	if (parameters.redisDb) {
		leftToDo('There is no Redis Database now. If it kept two locks apart, use two namespaces.');
	}
	delete parameters.redisDb;
}

/** Nothing may leave by the first output without the lock. */
function guardFirstOutput({ node, changed }: Migration): void {
	if (node.alwaysOutputData) changed('Always Output Data is off, since it defeated the lock');
	delete node.alwaysOutputData;
}

function errorsLeaveSecond({ node, leftToDo }: Migration): void {
	if (node.onError ? node.onError === 'continueRegularOutput' : node.continueOnFail) {
		leftToDo('After an error, items now leave by the second output, not the first.');
	}
}

function check({ parameters, changed, leftToDo }: Migration): void {
	parameters.autoRenew = false;
	parameters.autoRelease = false;
	changed('automatic renewal and release are off, as the original had neither');
	leftToDo('Switch those on, unless the lock is meant to stay taken after the execution.');
	leftToDo('The old and the new lock do not exclude each other: stop the old workflow first.');
}

/** The 2025 version always did that, and the 2026 version does by default. */
function keepAlive({ parameters, changed }: Migration): void {
	if ('ignoreExpired' in parameters) return;
	parameters.ignoreExpired = true;
	changed('Take Again if Expired is on');
}

function joinOutputs({ outputs, is2025, hasCheck, changed, leftToDo }: Migration): void {
	if (!is2025) return;
	const [next, ...errorOutput] = outputs;
	if (outputs.length > 0) {
		const copies = [0, 1, 2].map(() => structuredClone(next ?? []));
		outputs.splice(0, outputs.length, ...copies, ...errorOutput);
		changed('all three outputs lead where its one output did');
	}
	leftToDo(
		hasCheck
			? "It no longer touches another execution's lock. Wire its third output to handle that."
			: 'This workflow takes no lock. Give it the Lease from the check, or it changes nothing.',
	);
}
