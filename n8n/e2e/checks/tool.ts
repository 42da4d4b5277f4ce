import assert from 'node:assert/strict';

import type { Checks } from '../bench';
import { chain, ours } from '../workflows';

/** KV Storage as an agent's tool. n8n's MCP server calls one without a language model. */
export const tool: Checks = {
	'tool: an agent chooses the key': async ({ api, serve }) => {
		const type = '@n8n/n8n-nodes-langchain.mcpTrigger';
		const server = {
			name: 'MCP',
			type,
			typeVersion: 2,
			parameters: { path: 'agent' },
			webhookId: 'agent',
		};
		const parameters = {
			operation: 'incrementValue',
			scope: 'CLUSTER',
			key: "={{ $fromAI('key') }}",
		};
		const { nodes } = chain('', server, ours('Count', 'kvStorageTool', parameters));
		const connections = {
			Count: { ai_tool: [[{ node: 'MCP', type: 'ai_tool' as const, index: 0 }]] },
		};
		await api.publish({ name: 'tool', nodes, connections, settings: {} });

		const headers = new Headers({
			'Content-Type': 'application/json',
			Accept: 'application/json, text/event-stream',
		});
		const ask = (id: number, method: string, params: object) => {
			const body = JSON.stringify({ jsonrpc: '2.0', id, method, params });
			return fetch(`${api.url}/mcp/agent`, { method: 'POST', headers, body });
		};
		const clientInfo = { name: 'check', version: '1' };
		const hello = await ask(1, 'initialize', {
			protocolVersion: '2025-03-26',
			capabilities: {},
			clientInfo,
		});
		headers.set('Mcp-Session-Id', hello.headers.get('Mcp-Session-Id') ?? '');
		await hello.text();
		const reply = await ask(2, 'tools/call', { name: 'Count', arguments: { key: 'chosen' } });
		assert.match(await reply.text(), /val\\+":\[1\]/);
		assert.equal(await serve.kv('get', 'chosen'), '1');
	},
};
