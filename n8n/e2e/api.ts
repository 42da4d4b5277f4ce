import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { createRequire } from 'node:module';
import { join } from 'node:path';

import type { IConnections, IDataObject, INode, IRunExecutionData } from 'n8n-workflow';

import type { KvCredentials } from '../nodes/shared/server';
import { until } from '../test/support/process';
import { setting } from './programs';

/** A workflow as it is imported. */
export interface Workflow {
	name: string;
	nodes: INode[];
	connections: IConnections;
	settings?: object;
}

/** A saved execution. */
export interface Run {
	id: string;
	status: string;
	data: IRunExecutionData;
}

const UNFINISHED = ['new', 'running', 'waiting'];

/** n8n's REST API, as its editor uses it. */
export class Api {
	readonly owner = { email: 'owner@example.com', password: `A1-${randomUUID()}` };

	private cookie = '';

	private credential?: { id: string; name: string };

	constructor(readonly url: string) {}

	/** Creates the owner, and the credential that every workflow gets. */
	async setUp(data: KvCredentials): Promise<void> {
		await this.rest('POST', 'owner/setup', { ...this.owner, firstName: 'Test', lastName: 'Owner' });
		const [name, type] = ['KV account', 'kvApi'];
		const { id } = await this.rest<{ id: string }>('POST', 'credentials', { name, type, data });
		this.credential = { id, name };
	}

	/** What the editor's connection test says. */
	async testCredential(data: KvCredentials): Promise<string> {
		const credentials = { ...this.credential, type: 'kvApi', data };
		return (await this.rest<{ status: string }>('POST', 'credentials/test', { credentials }))
			.status;
	}

	async rest<Reply>(method: string, path: string, body?: object): Promise<Reply> {
		const reply = await fetch(`${this.url}/rest/${path}`, {
			method,
			headers: { 'Content-Type': 'application/json', Cookie: this.cookie, Connection: 'close' },
			body: body && JSON.stringify(body),
		});
		this.cookie = reply.headers.getSetCookie()[0]?.split(';')[0] ?? this.cookie;
		const text = await reply.text();
		assert.ok(reply.ok, `${method} ${path}: ${reply.status} ${text}`);
		return (JSON.parse(text) as { data: Reply }).data;
	}

	async create(workflow: Workflow): Promise<{ id: string; versionId: string }> {
		const credentials = { kvApi: this.credential };
		const nodes = workflow.nodes.map((node) =>
			node.type.startsWith('n8n-nodes-kv.') ? { ...node, credentials } : node,
		);
		return await this.rest('POST', 'workflows', { ...workflow, nodes });
	}

	/** Creates and publishes a workflow, and gives its id. */
	async publish(workflow: Workflow): Promise<string> {
		const { id, versionId } = await this.create(workflow);
		assert.equal(await this.activate(id, versionId), undefined);
		return id;
	}

	/** Publishes a version of a workflow, and gives the error that the editor shows, if any. */
	async activate(id: string, versionId: string): Promise<string | undefined> {
		await this.rest('POST', `workflows/${id}/activate`, { versionId });
		return await this.settled(id);
	}

	async unpublish(id: string): Promise<void> {
		await this.rest('POST', `workflows/${id}/deactivate`, {});
		await this.settled(id);
	}

	private async settled(id: string): Promise<string | undefined> {
		type Publication = { status: string; triggers: Array<{ errorMessage: string | null }> };
		const { triggers } = await until('the publication', async () => {
			const publication = await this.rest<Publication>('GET', `workflows/${id}/publication-status`);
			return publication.status === 'in_progress' ? undefined : publication;
		});
		return triggers.map(({ errorMessage }) => errorMessage).find(Boolean) ?? undefined;
	}

	/** Calls a published webhook. */
	async call(path: string, body: object = {}) {
		const reply = await fetch(`${this.url}/webhook/${path}`, {
			method: 'POST',
			headers: { 'Content-Type': 'application/json', Connection: 'close' },
			body: JSON.stringify(body),
		});
		const json = JSON.parse((await reply.text()) || '{}') as IDataObject;
		return { status: reply.status, headers: reply.headers, json };
	}

	/** A workflow's executions, oldest first, without their data. */
	async executions(workflowId: string): Promise<Array<Omit<Run, 'data'>>> {
		const query = new URLSearchParams({ filter: JSON.stringify({ workflowId }), limit: '100' });
		const { results } = await this.rest<{ results: Run[] }>('GET', `executions?${query}`);
		return results.sort((a, b) => Number(a.id) - Number(b.id));
	}

	/** Waits until a workflow has at least `count` executions and all have ended, and gives them. */
	async finished(workflowId: string, count: number): Promise<Run[]> {
		const ended = await until(`${count} executions to end`, async () => {
			const all = await this.executions(workflowId);
			return all.length >= count && !all.some(({ status }) => UNFINISHED.includes(status))
				? all
				: undefined;
		});
		const flatted = createRequire(join(setting('KV_N8N'), 'package.json'))('flatted') as JSON;
		const runs = [];
		for (const { id, status } of ended) {
			const { data } = await this.rest<{ data: string }>('GET', `executions/${id}`);
			runs.push({ id, status, data: flatted.parse(data) as IRunExecutionData });
		}
		return runs;
	}
}

/** The first item that a node put out in an execution, on any output. */
export function outputOf(run: Run, node: string): IDataObject | undefined {
	return run.data.resultData.runData[node]?.[0]?.data?.main?.flat()[0]?.json;
}

/** The most executions that were at once between the start of one node and the end of another. */
export function mostAtOnce(runs: Run[], first: string, last = first): number {
	const spans = runs.flatMap(({ data: { resultData } }) => {
		const [from, to] = [resultData.runData[first]?.[0], resultData.runData[last]?.[0]];
		return from && to ? [{ start: from.startTime, end: to.startTime + to.executionTime }] : [];
	});
	const during = (time: number) => spans.filter(({ start, end }) => start <= time && time < end);
	return Math.max(...spans.map(({ start }) => during(start).length));
}
