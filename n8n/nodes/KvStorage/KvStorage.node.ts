import type {
	IDataObject,
	IExecuteFunctions,
	INodeExecutionData,
	INodeType,
	INodeTypeDescription,
} from 'n8n-workflow';
import { NodeConnectionTypes } from 'n8n-workflow';

import { failed, numberParameter, overlaid, textParameter } from '../shared/items';
import { resultsSoFar } from '../shared/retries';
import { deploymentOf, Server } from '../shared/server';
import { KEYED, storageProperties, STORING, TIMED } from './properties';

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
		const done = resultsSoFar<IDataObject>(this);
		let server: Server | undefined;
		for (const index of this.getInputData().keys()) {
			if (this.getExecutionCancelSignal()?.aborted) break;
			try {
				server ??= await Server.of(this);
				const includeInput = this.getNodeParameter('includeInput', index, false);
				const body = requestFor(this, index);
				const json =
					done.get(index) ?? (await server.send<IDataObject>('POST', 'tasks/kv_storage', { body }));
				done.set(index, json);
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
