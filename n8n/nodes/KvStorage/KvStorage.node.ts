import type {
	IDataObject,
	IExecuteFunctions,
	INodeExecutionData,
	INodeType,
	INodeTypeDescription,
} from 'n8n-workflow';
import { NodeConnectionTypes, NodeOperationError } from 'n8n-workflow';

import { failed, numberParameter, overlaid, textParameter } from '../shared/items';
import { isTool, resultsSoFar } from '../shared/retries';
import { deploymentOf, KvError, Server } from '../shared/server';
import { KEYED, storageProperties, STORING, TIMED, WRITING } from './properties';

const IN_DOUBT = 'The write is not sent again, since it may have been applied.';

/** Reads and writes values, once for each item. */
export class KvStorage implements INodeType {
	description: INodeTypeDescription = {
		displayName: 'KV Storage',
		name: 'kvStorage',
		icon: { light: 'file:../../icons/storage.svg', dark: 'file:../../icons/storage.dark.svg' },
		group: ['transform'],
		version: 1,
		subtitle: '={{ $parameter.operation.replace(/[A-Z]/g, " $&").toLowerCase() }}',
		description: 'Keep values and counters that every worker sees, and that outlast restarts',
		defaults: { name: 'KV Storage' },
		usableAsTool: true,
		inputs: [NodeConnectionTypes.Main],
		outputs: [NodeConnectionTypes.Main],
		credentials: [{ name: 'kvApi', required: true }],
		properties: storageProperties,
	};

	async execute(this: IExecuteFunctions): Promise<INodeExecutionData[][]> {
		const results: INodeExecutionData[] = [];
		const done = resultsSoFar<IDataObject | NodeOperationError>(this);
		let server: Server | undefined;
		for (const index of this.getInputData().keys()) {
			if (this.getExecutionCancelSignal()?.aborted) break;
			try {
				server ??= await Server.of(this);
				const includeInput = this.getNodeParameter('includeInput', index, false);
				const body = requestFor(this, index);
				const json = done.get(index) ?? (await perform(this, server, body));
				done.set(index, json);
				if (json instanceof NodeOperationError) throw json;
				// An earlier node's "val" must not pass for that of an absent key.
				const fields = body.operation === 'getValue' ? { val: undefined, ...json } : json;
				results.push(
					includeInput ? overlaid(this, index, fields) : { json, pairedItem: { item: index } },
				);
			} catch (error) {
				results.push(failed(this, index, error));
			}
		}
		return [results];
	}
}

/** Gives an error that "Retry On Fail" must not try to cure, and throws any other. */
async function perform(
	context: IExecuteFunctions,
	server: Server,
	body: IDataObject,
): Promise<IDataObject | NodeOperationError> {
	return await server
		.send<IDataObject>('POST', 'tasks/kv_storage', { body })
		.catch((error: unknown) => {
			const isWrite = WRITING.includes(body.operation as string);
			if (!(isWrite && error instanceof KvError && error.isInDoubt)) throw error;
			const node = context.getNode();
			const description = `${error.description ?? ''} ${IN_DOUBT}`.trim();
			// A tool's second try looks like a new call, so its first must not look like a failure.
			if (isTool(context) && node.retryOnFail) {
				return { outcome: 'unknown', message: `${error.message}. ${description}` };
			}
			return new NodeOperationError(node, error.message, { description });
		});
}

/** The parameters that the editor shows for the item's operation, as the server names them. */
function requestFor(context: IExecuteFunctions, index: number): IDataObject {
	const text = (name: string, label: string) => textParameter(context, name, label, index);
	const number = (name: string, label: string) => numberParameter(context, name, label, index);
	const operation = text('operation', 'Operation');
	const request: IDataObject = { operation, instance: deploymentOf(context) };
	if (operation === 'listAllKeyValuesInAllScopes') return request;

	request.scope = text('scope', 'Scope');
	if (request.scope === 'WORKFLOW') request.specifier = context.getWorkflow().id;
	if (request.scope === 'EXECUTION') request.specifier = text('executionId', 'Execution ID');
	if (KEYED.includes(operation)) request.key = text('key', 'Key');
	if (STORING.includes(operation))
		request.val = context.getNodeParameter('val', index, null) ?? null;
	if (TIMED.includes(operation)) request.expire = context.getNodeParameter('expire', index, true);
	if (request.expire) request.ttl = number('ttl', 'TTL');
	if (operation === 'incrementValue') request.by = text('by', 'Step');
	if (operation === 'rateLimit') {
		request.limit = number('maxCalls', 'Maximum Calls');
		request.window = number('window', 'Window');
	}
	return request;
}
