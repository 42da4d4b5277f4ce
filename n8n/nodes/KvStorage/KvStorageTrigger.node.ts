import type {
	INodeType,
	INodeTypeDescription,
	ITriggerFunctions,
	ITriggerResponse,
} from 'n8n-workflow';
import { NodeConnectionTypes } from 'n8n-workflow';

import { Server } from '../shared/server';
import { Subscription } from './subscription';

/** Starts an execution for each change of a value. */
export class KvStorageTrigger implements INodeType {
	description: INodeTypeDescription = {
		displayName: 'KV Storage Trigger',
		name: 'kvStorageTrigger',
		icon: { light: 'file:../../icons/storage.svg', dark: 'file:../../icons/storage.dark.svg' },
		group: ['trigger'],
		version: 1,
		subtitle: '={{ $parameter.eventType.join(", ").toLowerCase().replace("any", "any change") }}',
		description: 'Starts the workflow when a value is added, updated or deleted, or expires',
		eventTriggerDescription: 'Waiting for a value to change',
		defaults: { name: 'KV Storage Trigger' },
		inputs: [],
		outputs: [NodeConnectionTypes.Main],
		credentials: [{ name: 'kvApi', required: true }],
		properties: [
			{
				displayName: 'Scope',
				name: 'scope',
				type: 'options',
				required: true,
				default: 'WORKFLOW',
				description: 'Whose keys to watch',
				options: [
					{ name: 'All', value: 'ALL', description: 'Every scope' },
					{ name: 'Cluster', value: 'CLUSTER', description: 'The keys that everything shares' },
					{ name: 'Execution', value: 'EXECUTION', description: 'The keys of every execution' },
					{ name: 'Instance', value: 'INSTANCE', description: 'The keys of this n8n' },
					{ name: 'Workflow', value: 'WORKFLOW', description: 'The keys of some workflows' },
				],
			},
			{
				displayName: 'Workflow IDs',
				name: 'specifier',
				type: 'string',
				required: true,
				default: '',
				placeholder: 'e.g. 4aXb7Tq2LmN0pRs9',
				description: "The workflows to watch, with commas between. An ID ends its editor's URL.",
				displayOptions: { show: { scope: ['WORKFLOW'] } },
			},
			{
				displayName: 'Events',
				name: 'eventType',
				type: 'multiOptions',
				required: true,
				default: ['ANY'],
				options: [
					{ name: 'Added', value: 'added' },
					{ name: 'Any', value: 'ANY' },
					{ name: 'Deleted or Expired', value: 'deleted' },
					{ name: 'Expired', value: 'expired' },
					{ name: 'Updated', value: 'updated' },
				],
			},
			{
				displayName: 'Key Prefix',
				name: 'keyPrefix',
				type: 'string',
				default: '',
				placeholder: 'e.g. session.',
				description: 'Only keys that start with this count',
			},
			{
				displayName: 'If Events Are Lost',
				name: 'onLostHistory',
				type: 'options',
				noDataExpression: true,
				default: 'stop',
				description: 'The store keeps a bounded history, which a very long stop can outlast',
				options: [
					{ name: 'Report It and Go On', value: 'continue' },
					{ name: 'Stop With an Error', value: 'stop' },
				],
			},
			{
				displayName: 'Old Values as Lists',
				name: 'wrapOldValues',
				type: 'boolean',
				default: false,
				description:
					'Whether "oldVal", and the "val" of a deleted key, come as lists of one, as migrated workflows expect',
			},
		],
	};

	async trigger(this: ITriggerFunctions): Promise<ITriggerResponse> {
		const subscription = new Subscription(this, await Server.of(this));
		const closeFunction = () => Promise.resolve(subscription.close());
		await subscription.open();
		if (this.getMode() === 'manual') {
			return { closeFunction, manualTriggerFunction: () => subscription.emitFirst() };
		}
		subscription.emitAll().catch((error: Error) => this.emitError(error));
		return { closeFunction };
	}
}
