import type { INodeProperties } from 'n8n-workflow';

/** The operations that take a value. */
export const STORING = ['setValue', 'setIfAbsent'];
/** The operations that take a TTL. */
export const TIMED = [...STORING, 'incrementValue'];
/** The operations that take a key. */
export const KEYED = [...TIMED, 'getValue', 'deleteValue', 'rateLimit'];
/** The operations that change something. */
export const WRITING = KEYED.filter((operation) => operation !== 'getValue');

const SCOPED = [...KEYED, 'listAllKeyValues', 'listAllScopeKeys'];

/** Saved workflows leave out what is at its default, so no name or default here may change. */
export const storageProperties: INodeProperties[] = [
	{
		displayName: 'Operation',
		name: 'operation',
		type: 'options',
		noDataExpression: true,
		default: 'getValue',
		options: [
			{
				name: 'Check Rate Limit',
				value: 'rateLimit',
				action: 'Check a rate limit',
				description: 'Count a call, and tell whether it is allowed or when to try again',
			},
			{
				name: 'Delete Value',
				value: 'deleteValue',
				action: 'Delete a value',
				description: 'Remove a key, and tell whether it was there',
			},
			{
				name: 'Get Value',
				value: 'getValue',
				action: 'Get a value',
				description: 'Read a key. If it is absent, the output has no "val".',
			},
			{
				name: 'Increment Value',
				value: 'incrementValue',
				action: 'Increment a value',
				description: 'Add to a counter, which starts at 0. No count is lost between workers.',
			},
			{
				name: 'List Everything',
				value: 'listAllKeyValuesInAllScopes',
				action: 'List everything',
				description: 'Read the keys and values of every scope, for debugging',
			},
			{
				name: 'List Keys',
				value: 'listAllScopeKeys',
				action: 'List keys',
				description: 'Read the keys of one scope',
			},
			{
				name: 'List Keys and Values',
				value: 'listAllKeyValues',
				action: 'List keys and values',
				description: 'Read the keys and values of one scope',
			},
			{
				name: 'Set Value',
				value: 'setValue',
				action: 'Set a value',
				description: 'Store a value, in place of any earlier one',
			},
			{
				name: 'Set Value if Absent',
				value: 'setIfAbsent',
				action: 'Set a value if absent',
				description: 'Store a value unless the key exists. Only the first caller gets "created".',
			},
		],
	},
	{
		displayName: 'Scope',
		name: 'scope',
		type: 'options',
		required: true,
		default: 'WORKFLOW',
		description: 'Who shares the keys',
		displayOptions: { show: { operation: SCOPED } },
		options: [
			{
				name: 'All (Legacy)',
				value: 'ALL',
				description: 'A second Instance scope, for migrated workflows',
			},
			{ name: 'Cluster', value: 'CLUSTER', description: 'Everything that uses the bucket' },
			{ name: 'Execution', value: 'EXECUTION', description: 'The nodes of one execution' },
			{ name: 'Instance', value: 'INSTANCE', description: 'Every workflow of this n8n' },
			{ name: 'Workflow', value: 'WORKFLOW', description: 'Every execution of this workflow' },
		],
	},
	{
		displayName: 'Execution ID',
		name: 'executionId',
		type: 'string',
		required: true,
		default: '={{ $execution.id }}',
		description: "Whose keys to use. A sub-workflow can give its parent's ID.",
		displayOptions: { show: { operation: SCOPED, scope: ['EXECUTION'] } },
	},
	{
		displayName: 'Key',
		name: 'key',
		type: 'string',
		required: true,
		default: '',
		placeholder: 'e.g. last-order',
		displayOptions: { show: { operation: KEYED } },
	},
	{
		displayName: 'Value',
		name: 'val',
		type: 'string',
		default: '',
		description: 'Text stays text. An expression can also give a number, a list or an object.',
		displayOptions: { show: { operation: STORING } },
	},
	{
		displayName: 'Step',
		name: 'by',
		type: 'number',
		default: 1,
		description: 'The whole number to add. A negative one counts down.',
		displayOptions: { show: { operation: ['incrementValue'] } },
	},
	{
		displayName: 'Expire',
		name: 'expire',
		type: 'boolean',
		default: true,
		description: 'Whether the key is removed after a while',
		displayOptions: { show: { operation: TIMED } },
	},
	{
		displayName: 'TTL (Seconds)',
		name: 'ttl',
		type: 'number',
		typeOptions: { minValue: 1 },
		default: 60,
		description: 'How long the key stays after this write',
		displayOptions: { show: { operation: TIMED, expire: [true] } },
	},
	{
		displayName: 'Maximum Calls',
		name: 'maxCalls',
		type: 'number',
		typeOptions: { minValue: 1 },
		default: 10,
		description: 'How many calls with this key are allowed in one window',
		displayOptions: { show: { operation: ['rateLimit'] } },
	},
	{
		displayName: 'Window (Seconds)',
		name: 'window',
		type: 'number',
		typeOptions: { minValue: 1 },
		default: 60,
		description: 'A window starts with the first call after the last one has ended',
		displayOptions: { show: { operation: ['rateLimit'] } },
	},
	{
		displayName: 'Include Input Fields',
		name: 'includeInput',
		type: 'boolean',
		default: false,
		description: "Whether each output item keeps its input item's fields and files",
	},
];
