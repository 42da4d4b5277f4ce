// As much of n8n as the nodes call. `cargo xtask n8n` tries the same nodes in the real one.
import assert from 'node:assert/strict';

import type {
	IDataObject,
	IExecuteData,
	IExecuteFunctions,
	IHttpRequestOptions,
	INode,
	INodeExecutionData,
	INodeParameters,
	INodeType,
	IRunExecutionData,
} from 'n8n-workflow';
import { NodeHelpers } from 'n8n-workflow';

import type { KvCredentials } from '../../nodes/shared/server';

/** A function stands for an expression over an item. */
export type Parameters = Record<string, unknown | ((item: IDataObject) => unknown)>;

/** Where and how a node runs. */
export interface Surroundings {
	credentials: KvCredentials;
	workflowId: string;
	mode?: 'manual' | 'trigger';
	instanceId?: string;
	/** A node gets each reply only once this is done with the URL. */
	onReply?: (url: string) => unknown;
}

async function httpRequest(request: IHttpRequestOptions): Promise<object> {
	assert.match(request.method ?? 'GET', /^(GET|POST)$/, 'a proxy may repeat this write');
	const query = new URLSearchParams(request.qs as Record<string, string>);
	const reply = await fetch(`${request.url}?${query}`, {
		method: request.method,
		headers: { ...(request.headers as Record<string, string>), Connection: 'close' },
		body: request.body as string | undefined,
		signal: request.abortSignal as AbortSignal | undefined,
	});
	const text = await reply.text();
	return { statusCode: reply.status, body: text && (JSON.parse(text) as unknown) };
}

/** What triggers and other nodes both get. Like n8n, it hides parameters and fills in defaults. */
export function commonContext(type: INodeType, given: Parameters, where: Surroundings) {
	const { description } = type;
	const node: INode = {
		id: 'id',
		name: 'Node',
		type: '',
		typeVersion: 1,
		position: [0, 0],
		parameters: {},
	};
	const shown = NodeHelpers.getNodeParameters(
		description.properties,
		given as INodeParameters,
		true,
		false,
		node,
		description,
	);
	const warnings: string[] = [];
	return {
		parameters: Object.fromEntries(
			Object.entries(shown ?? {}).map(([name, value]) => [
				name,
				name in given ? given[name] : value,
			]),
		),
		warnings,
		logger: { warn: (text: string) => warnings.push(text) },
		helpers: {
			httpRequest: (request: IHttpRequestOptions) =>
				httpRequest(request).finally(() => where.onReply?.(request.url)),
		},
		getNode: () => node,
		getMode: () => where.mode ?? 'trigger',
		getWorkflow: () => ({ id: where.workflowId }),
		getInstanceId: () => where.instanceId ?? 'first',
		getTimezone: () => 'Asia/Tokyo',
		getCredentials: () => Promise.resolve(where.credentials),
	};
}

let executions = 0;

/** One execution, in which nodes run one after the other. */
export class Execution {
	id = String(++executions);

	/** The engine's own state. */
	live = {
		resultData: { runData: {} },
		executionData: { contextData: { flow: {} }, nodeExecutionStack: [] },
	} as unknown as IRunExecutionData;

	/** What n8n's database has. */
	record?: IRunExecutionData;

	recordReads = 0;

	connections = {};

	private readonly handlers = {
		nodeExecuteAfter: [] as Array<() => unknown>,
		workflowExecuteAfter: [] as Array<() => unknown>,
	};

	private readonly cancellation = new AbortController();

	constructor(private readonly where: Surroundings) {}

	/** The nodes that are to run. */
	get stack(): IExecuteData[] {
		return this.live.executionData?.nodeExecutionStack ?? [];
	}

	/** Another run from this one's saved data, as after a Wait or in a retry. */
	async continued(how: 'resumed' | 'retried'): Promise<Execution> {
		if (how === 'resumed') this.live.waitTill = new Date();
		// The last handlers are those of `onExecutionFinish`, which come after the save.
		await this.handlers.workflowExecuteAfter[0]?.();
		const next = new Execution(this.where);
		this.record = structuredClone(this.live);
		next.live = { ...structuredClone(this.live), waitTill: undefined };
		if (how === 'resumed') next.id = this.id;
		if (how === 'resumed' && next.stack[0]) next.stack[0].node.disabled = true;
		return next;
	}

	async run(
		type: INodeType,
		given: Parameters = {},
		items: INodeExecutionData[] = [{ json: {} }],
		settings: Partial<INode> = {},
		metadata?: IExecuteData['metadata'],
	): Promise<INodeExecutionData[][]> {
		const common = commonContext(type, given, this.where);
		const expressions = new Map<unknown, string>([
			['={{ $workflow.id }}', this.where.workflowId],
			['={{ $execution.id }}', this.id],
		]);
		const context = {
			...common,
			runExecutionData: this.live,
			workflow: { connectionsBySourceNode: this.connections, nodes: {} },
			additionalData: { hooks: { handlers: this.handlers } },
			getNode: () => ({ ...common.getNode(), ...settings }),
			getNodeParameter: (name: string, index: number, fallback: unknown) => {
				const value = name in common.parameters ? common.parameters[name] : fallback;
				return typeof value === 'function'
					? value(items[index]?.json)
					: (expressions.get(value) ?? value);
			},
			getExecuteData: () => ({ node: settings, metadata }),
			getInputData: () => items,
			getContext: () => this.live.executionData?.contextData.flow,
			getExecutionId: () => this.id,
			getExecutionDataById: () => {
				this.recordReads++;
				return Promise.resolve(this.record);
			},
			getExecutionCancelSignal: () => this.cancellation.signal,
			onExecutionFinish: (handler: () => unknown) =>
				this.handlers.workflowExecuteAfter.push(handler),
			continueOnFail: () => settings.continueOnFail ?? false,
		};
		return (await type.execute?.call(
			context as unknown as IExecuteFunctions,
		)) as INodeExecutionData[][];
	}

	async finish(): Promise<void> {
		for (const handler of this.handlers.workflowExecuteAfter) await handler();
	}

	async cancel(): Promise<void> {
		this.cancellation.abort();
		await this.finish();
	}
}

/** Items with these fields. */
export function itemsOf(...all: IDataObject[]): INodeExecutionData[] {
	return all.map((json) => ({ json }));
}
