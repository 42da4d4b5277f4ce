import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { chownSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { freePort, Program, temporaryFolder } from '../test/support/process';

const NOBODY = 65534;

/** A setting from `cargo xtask n8n`. */
export function setting(name: 'KV_N8N' | 'KV_N8N_OUTPUT' | 'KV_PROGRAMS'): string {
	const value = process.env[name];
	assert.ok(value, `${name} is not set: run these checks with \`cargo xtask n8n\``);
	return value;
}

/** A program's file, and the environment that it needs. */
export function locate(name: 'redis' | 'postgres' | 'chromium') {
	type Located = Record<typeof name, { path: string; libraries: string[] }>;
	const { path, libraries } = (JSON.parse(setting('KV_PROGRAMS')) as Located)[name];
	return { path, env: { PATH: process.env.PATH ?? '', LD_LIBRARY_PATH: libraries.join(':') } };
}

/** Starts n8n's queue, and gives n8n's settings for it. */
export async function startRedis(): Promise<[Program, NodeJS.ProcessEnv]> {
	const { path, env } = locate('redis');
	const port = String(await freePort());
	const args = ['--bind', '127.0.0.1', '--port', port, '--save', ''];
	const redis = new Program(path, args, { env, cwd: temporaryFolder() });
	await redis.logs(/Ready to accept/);
	return [redis, { QUEUE_BULL_REDIS_HOST: '127.0.0.1', QUEUE_BULL_REDIS_PORT: port }];
}

/** Starts n8n's database, and gives n8n's settings for it. */
export async function startPostgres(): Promise<[Program, NodeJS.ProcessEnv]> {
	const { path, env } = locate('postgres');
	const cwd = temporaryFolder();
	// PostgreSQL refuses to run as root.
	const user = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : undefined;
	if (user) chownSync(cwd, user.uid, user.gid);
	const options = { env, cwd, ...user };
	const setup = ['-D', cwd, '--username=n8n', '--auth=trust', '--encoding=UTF8', '--no-sync'];
	execFileSync(join(dirname(path), 'initdb'), setup, options);

	const port = String(await freePort());
	const args = ['-D', cwd, '-h', '127.0.0.1', '-p', port, '-k', '', '-F'];
	const postgres = new Program(path, args, options);
	await postgres.logs(/ready to accept/);
	const settings = {
		DB_TYPE: 'postgresdb',
		DB_POSTGRESDB_HOST: '127.0.0.1',
		DB_POSTGRESDB_PORT: port,
		DB_POSTGRESDB_USER: 'n8n',
		DB_POSTGRESDB_DATABASE: 'postgres',
	};
	return [postgres, settings];
}
