import type {
	IAuthenticate,
	Icon,
	ICredentialTestRequest,
	ICredentialType,
	INodeProperties,
} from 'n8n-workflow';

import { authorized, type KvCredentials } from '../nodes/shared/server';

/** Where a `kv serve` is, and the token for it. */
export class KvApi implements ICredentialType {
	name = 'kvApi';

	displayName = 'KV API';

	documentationUrl = 'https://docs.n8n.io/credentials/';

	icon: Icon = { light: 'file:../icons/storage.svg', dark: 'file:../icons/storage.dark.svg' };

	properties: INodeProperties[] = [
		{
			displayName: 'URL',
			name: 'url',
			type: 'string',
			required: true,
			default: 'http://127.0.0.1:7379',
			description: 'The address of <code>kv serve</code>, as n8n and all of its workers reach it',
		},
		{
			displayName: 'Token',
			name: 'token',
			type: 'string',
			typeOptions: { password: true },
			required: true,
			default: '',
			description: 'KV_SERVE_TOKEN, or the contents of the file that <code>kv serve</code> names',
		},
		{
			displayName: 'Bucket',
			name: 'bucket',
			type: 'string',
			required: true,
			default: 'kv',
			description: 'Everything that uses one bucket shares its values and its locks',
		},
	];

	// A function, since n8n cannot evaluate the expression form outside a running execution.
	authenticate: IAuthenticate = (credentials, request) =>
		Promise.resolve(authorized(credentials as unknown as KvCredentials, request));

	test: ICredentialTestRequest = {
		request: {
			baseURL: '={{ $credentials.url.trim() }}',
			url: '=/v1/{{ encodeURIComponent($credentials.bucket.trim()) }}/locks/status',
			qs: { name: 'connection-test' },
			disableFollowRedirect: true,
		},
		// Many a web server, n8n's own too, answers any path with a page.
		rules: [
			{
				type: 'responseSuccessBody',
				properties: { key: 'held', value: undefined, message: 'This URL is not that of kv serve' },
			},
		],
	};
}
