import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { promisify } from 'node:util';

import type { KvCredentials } from '../../nodes/shared/server';
import { freePort, Program, temporaryFolder, until } from './process';

/** The package's folder. */
export const PACKAGE = join(__dirname, '../../..');

const KV = process.env.KV_COMMAND ?? join(PACKAGE, '../target/debug/kv');

/** What `GET locks/status` gives. */
export interface LockStatus {
	held: boolean;
	waiters: number;
	holders: Array<{ token: string; expires_at: string }>;
}

/** A real `kv serve` on a SQLite file of its own. */
export class Serve {
	private readonly store = `sqlite:${join(temporaryFolder(), 'store.db')}`;

	private program?: Program;

	private constructor(readonly credentials: KvCredentials) {}

	static async start(): Promise<Serve> {
		const url = `http://127.0.0.1:${await freePort()}`;
		const serve = new Serve({ url, token: randomUUID(), bucket: 'kv' });
		await serve.restart();
		return serve;
	}

	async restart(): Promise<void> {
		await this.kill();
		const { url, token } = this.credentials;
		const args = ['serve', '--store', this.store, '--listen', new URL(url).host];
		this.program = new Program(KV, args, { env: { KV_SERVE_TOKEN: token } });
		await this.program.logs(/listening on/);
	}

	async kill(): Promise<void> {
		await this.program?.stop();
	}

	/** Runs the `kv` command on the same store, as another program would. */
	async kv(...args: string[]): Promise<string> {
		return (await promisify(execFile)(KV, ['--store', this.store, ...args], { env: {} })).stdout;
	}

	async lock(name: string): Promise<LockStatus> {
		const { url, token } = this.credentials;
		const headers = { Authorization: `Bearer ${token}` };
		const reply = await fetch(`${url}/v1/kv/locks/status?name=${name}`, { headers });
		assert.equal(reply.status, 200);
		return (await reply.json()) as LockStatus;
	}

	/** Waits until the lock's present grant has been extended by that many seconds. */
	async renewed(name: string, seconds: number): Promise<void> {
		const [first] = (await this.lock(name)).holders;
		assert.ok(first, `"${name}" is not held`);
		await until(`"${name}" to be renewed`, async () => {
			const [now] = (await this.lock(name)).holders;
			assert.equal(now?.token, first.token, `"${name}" was lost`);
			return Date.parse(now.expires_at) > Date.parse(first.expires_at) + seconds * 1000;
		});
	}

	async freed(name: string): Promise<void> {
		await until(`"${name}" to be free`, async () => !(await this.lock(name)).held);
	}
}
