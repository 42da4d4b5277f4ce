import { type ChildProcess, spawn, type SpawnOptions } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';

const PATIENCE_MS = 240_000;
const POLL_MS = 50;

const running = new Set<Program>();
const folders: string[] = [];
const givenPorts = new Set<number>();

process.on('exit', () => {
	for (const program of running) program.signal('SIGKILL');
	for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
	process.on(signal, () => process.exit(128 + constants.signals[signal]));
}

/** A server in a process group of its own, which ends with the tests at the latest. */
export class Program {
	log = '';

	private readonly child: ChildProcess;

	private readonly ended: Promise<unknown>;

	constructor(
		private readonly path: string,
		args: string[],
		options: SpawnOptions = {},
	) {
		this.child = spawn(path, args, {
			...options,
			detached: true,
			stdio: ['ignore', 'pipe', 'pipe'],
		});
		running.add(this);
		for (const stream of [this.child.stdout, this.child.stderr]) {
			stream?.on('data', (text: Buffer) => (this.log += text.toString()));
		}
		this.ended = once(this.child, 'exit')
			.catch((error: Error) => (this.log += error.message))
			.finally(() => running.delete(this));
	}

	/** Waits until it has logged something that matches. */
	async logs(pattern: RegExp): Promise<void> {
		await until(`${this.path} to log ${pattern}`, () => {
			if (!running.has(this)) throw new Error(`${this.path} has ended:\n${this.log}`);
			return pattern.test(this.log);
		});
	}

	signal(signal: NodeJS.Signals): void {
		if (this.child.pid !== undefined && running.has(this)) process.kill(-this.child.pid, signal);
	}

	async stop(signal: NodeJS.Signals = 'SIGKILL'): Promise<void> {
		this.signal(signal);
		await this.ended;
	}
}

/** Polls until `look` gives something true, and gives that. */
export async function until<T>(what: string, look: () => T | Promise<T>): Promise<NonNullable<T>> {
	const deadline = performance.now() + PATIENCE_MS;
	for (let round = 1; performance.now() < deadline; round++) {
		const seen = await look();
		if (seen) return seen;
		await pause(Math.min(round, 10) * POLL_MS);
	}
	throw new Error(`gave up waiting for ${what}`);
}

/** A folder that is removed when the tests end. */
export function temporaryFolder(): string {
	const folder = mkdtempSync(join(tmpdir(), 'n8n-nodes-kv-'));
	folders.push(folder);
	return folder;
}

/** A free port, below those that clients get, so that it stays free while its server restarts. */
export async function freePort(): Promise<number> {
	// Above the ports that fetch refuses, and below those of the Rust tests.
	const port = randomInt(7400, 10_000);
	if (givenPorts.has(port)) return await freePort();
	givenPorts.add(port);
	const server = createServer().listen(port, '127.0.0.1');
	const isFree = await once(server, 'listening').then(Boolean, () => false);
	server.close();
	return isFree ? port : await freePort();
}

/** Kills every server that still runs, as after a start that failed halfway. */
export async function stopAll(): Promise<void> {
	await Promise.all([...running].map((program) => program.stop()));
}
