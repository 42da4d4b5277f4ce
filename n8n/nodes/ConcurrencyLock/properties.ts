import type { INodeProperties } from 'n8n-workflow';

/** What names a lock. Saved workflows rely on these names and defaults. */
export const nameProperties: INodeProperties[] = [
	{
		displayName: 'Namespace',
		name: 'namespace',
		type: 'string',
		required: true,
		default: 'executions',
		description: 'A group of locks. Use the same one in every node for this lock.',
	},
	{
		displayName: 'Lock Name',
		name: 'workflowId',
		type: 'string',
		required: true,
		default: '={{ $workflow.id }}',
		description:
			"By default the workflow's ID. With an expression, such as a customer's ID, each name has a lock of its own.",
	},
];

/** How long a grant lasts. */
export const ttlProperty: INodeProperties = {
	displayName: 'TTL (Seconds)',
	name: 'ttl',
	type: 'number',
	typeOptions: { minValue: 1 },
	default: 120,
	description:
		'How long the lock stays taken without a renewal, as after a worker has died. A store that can lose a lock in a restart allows at most 120.',
};

/** For a lock that another execution took. */
export const leaseProperty: INodeProperties = {
	displayName: 'Lease',
	name: 'lease',
	type: 'string',
	default: '',
	placeholder: 'Found automatically',
	description: 'Only for a lock that another execution took: the "lease" from its check',
};
