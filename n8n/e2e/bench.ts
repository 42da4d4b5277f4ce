import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import type { Serve } from '../test/support/serve';
import type { Api, Workflow } from './api';
import type { Deployment } from './deployment';

/** What a check works with. */
export interface Bench {
	serve: Serve;
	n8n: Deployment;
	api: Api;
}

/** Checks by their names. */
export type Checks = Record<string, (bench: Bench) => Promise<void>>;

/** An example, from the package as it was installed. */
export function example({ n8n }: Bench, name: string): Workflow {
	const file = join(n8n.packageFolder, 'examples', `${name}.json`);
	return JSON.parse(readFileSync(file, 'utf8')) as Workflow;
}

/** Starts that many calls together, and gives their results. */
export function atOnce<T>(count: number, call: () => Promise<T>): Promise<T[]> {
	return Promise.all(Array.from({ length: count }, call));
}
