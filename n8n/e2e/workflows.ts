import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';

import type { INode, INodeParameters } from 'n8n-workflow';

import { until } from '../test/support/process';
import type { Workflow } from './api';

type Step = Omit<INode, 'id' | 'position'>;

/** A workflow whose nodes follow each other by their first outputs. */
export function chain(name: string, ...steps: Step[]): Workflow {
	const nodes = steps.map(
		(step, index): INode => ({ ...step, id: randomUUID(), position: [index * 256, 0] }),
	);
	const wires = steps
		.slice(1)
		.map((step, index) => [
			steps[index]?.name,
			{ main: [[{ node: step.name, type: 'main', index: 0 }]] },
		]);
	return {
		name,
		nodes,
		connections: Object.fromEntries(wires),
		settings: { executionOrder: 'v1' },
	};
}

/** One of this package's nodes. */
export function ours(name: string, type: string, parameters: INodeParameters = {}): Step {
	return { name, type: `n8n-nodes-kv.${type}`, typeVersion: 1, parameters };
}

/** One of n8n's nodes. */
export function stock(
	name: string,
	type: string,
	typeVersion: number,
	parameters: INodeParameters,
): Step {
	return { name, type: `n8n-nodes-base.${type}`, typeVersion, parameters, webhookId: randomUUID() };
}

/** A webhook that answers at once, or with the last node's output. */
export function webhook(
	path: string,
	responseMode: 'onReceived' | 'lastNode' = 'onReceived',
): Step {
	return stock('Webhook', 'webhook', 2, { httpMethod: 'POST', path, responseMode });
}

/** An execution that stands at a `Gate`. */
export interface Visitor {
	executionId: string;
	resumeUrl: string;
	/** Whether its node still waits for the answer. */
	isWaiting: () => boolean;
	answer: (status?: number) => void;
}

/** A server that holds an execution in one node for as long as a check wants. */
export class Gate {
	private readonly visitors: Visitor[] = [];

	private readonly server = createServer((request, response) => {
		this.visitors.push(visitor(new URL(request.url ?? '', 'http://gate').searchParams, response));
	});

	static async open(): Promise<Gate> {
		const gate = new Gate();
		await once(gate.server.listen(0, '127.0.0.1').unref(), 'listening');
		return gate;
	}

	/** A node that calls the gate. */
	step(name: string): Step {
		const { port } = this.server.address() as AddressInfo;
		const query = 'id={{ $execution.id }}&resume={{ encodeURIComponent($execution.resumeUrl) }}';
		return stock(name, 'httpRequest', 4.2, { url: `=http://127.0.0.1:${port}/?${query}` });
	}

	async next(): Promise<Visitor> {
		return await until('an execution at the gate', () => this.visitors.shift());
	}
}

function visitor(query: URLSearchParams, response: ServerResponse): Visitor {
	const headers = { 'Content-Type': 'application/json', Connection: 'close' };
	return {
		executionId: query.get('id') ?? '',
		resumeUrl: query.get('resume') ?? '',
		isWaiting: () => !response.closed,
		answer: (status = 200) => response.writeHead(status, headers).end('{}'),
	};
}
