/** The parts of a saved node that a migration reads. The rest passes through. */
export interface SavedNode {
	name: string;
	type: string;
	parameters?: Record<string, unknown>;
	credentials?: Record<string, unknown>;
	executeOnce?: boolean;
	alwaysOutputData?: boolean;
	continueOnFail?: boolean;
	onError?: string;
}

/** For each output of a node, where its items go. */
export type Outputs = Array<object[] | null>;

/** The parts of a saved workflow that a migration reads. */
export interface SavedWorkflow {
	name?: string;
	nodes: SavedNode[];
	connections?: Record<string, { main?: Outputs } | undefined>;
}

/** Reads one workflow or a list of them. Changes to `workflows` show in `document`. */
export function parseExport(bytes: Uint8Array): { document: unknown; workflows: SavedWorkflow[] } {
	const text = explain('it is not UTF-8 text: save it as UTF-8', () =>
		new TextDecoder('utf-8', { fatal: true }).decode(bytes),
	);
	const document = explain('it is not JSON', () => JSON.parse(text) as unknown);
	const workflows: unknown[] = Array.isArray(document) ? document : [document];
	for (const [index, workflow] of workflows.entries()) {
		const fault = faultIn(workflow);
		const which = Array.isArray(document) ? `entry ${index + 1}` : 'it';
		if (fault) throw new Error(`${which} is not a workflow that n8n exported: ${fault}`);
	}
	return { document, workflows: workflows as SavedWorkflow[] };
}

function explain<T>(fault: string, read: () => T): T {
	try {
		return read();
	} catch (cause) {
		throw new Error(`${fault} (${(cause as Error).message.replace(/\s+/g, ' ')})`, { cause });
	}
}

function isObject(value: unknown): value is Record<string, unknown> {
	return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function faultIn(workflow: unknown): string | undefined {
	if (!isObject(workflow) || !Array.isArray(workflow.nodes)) return 'it has no list of "nodes"';
	const isNode = (node: unknown) =>
		isObject(node) &&
		typeof node.name === 'string' &&
		typeof node.type === 'string' &&
		isObject(node.parameters ?? {}) &&
		isObject(node.credentials ?? {});
	const badNode = workflow.nodes.findIndex((node) => !isNode(node));
	if (badNode >= 0) return `node ${badNode + 1} needs a name, a type and a map of parameters`;

	const { connections = {} } = workflow;
	const isWiring = (wiring: unknown) => {
		const outputs = isObject(wiring) && (wiring.main ?? []);
		return Array.isArray(outputs) && outputs.every((wires) => Array.isArray(wires ?? []));
	};
	const isSound = isObject(connections) && Object.values(connections).every(isWiring);
	return isSound ? undefined : 'its "connections" are damaged';
}
