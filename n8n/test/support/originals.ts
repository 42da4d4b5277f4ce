import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { PACKAGE } from './serve';

/** A workflow as n8n saves it with the originals' nodes. */
export function original(name: string): string {
	return readFileSync(join(PACKAGE, 'test/originals', `${name}.json`), 'utf8');
}

/** Runs `n8n-nodes-kv migrate` of the package in `folder`. */
export function runMigrate(input: string | Buffer, folder = PACKAGE) {
	const args = [join(folder, 'dist/migrate/main.js'), 'migrate', '-'];
	return spawnSync(process.execPath, args, { input, encoding: 'utf8' });
}
