import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { freePort, Program, temporaryFolder, until } from '../test/support/process';
import { PACKAGE } from '../test/support/serve';
import { setting, startPostgres, startRedis } from './programs';

const ADDRESSES = [
	'HOST',
	'LISTEN_ADDRESS',
	'RUNNERS_BROKER_LISTEN_ADDRESS',
	'WORKER_SERVER_ADDRESS',
	'ENGINE_HOST',
];

/** What would make n8n call out. Packages on disk load without the two about packages. */
const SWITCHED_OFF = [
	'AI_GATEWAY',
	'DIAGNOSTICS',
	'DYNAMIC_BANNERS',
	'HIRING_BANNER',
	'LICENSE_AUTO_RENEW',
	'MCP_COMMUNITY_NODE_DISCOVERY',
	'PERSONALIZATION',
	'TEMPLATES',
	'UNVERIFIED_PACKAGES',
	'VERIFIED_PACKAGES',
	'VERSION_NOTIFICATIONS',
	'VERSION_NOTIFICATIONS_WHATS_NEW',
];

const ON_LOOPBACK: NodeJS.ProcessEnv = {
	...Object.fromEntries(ADDRESSES.map((name) => [`N8N_${name}`, '127.0.0.1'])),
	...Object.fromEntries(SWITCHED_OFF.map((name) => [`N8N_${name}_ENABLED`, 'false'])),
	N8N_DISABLED_MODULES: 'mcp-registry,instance-ai,agents',
	N8N_LICENSE_DETACH_FLOATING_ON_SHUTDOWN: 'false',
	N8N_SECURE_COOKIE: 'false',
};

/** A real n8n in queue mode, with two workers and the packed nodes. */
export class Deployment {
	private main?: Program;

	private workers: Program[] = [];

	private readonly started: Program[] = [];

	private constructor(
		readonly url: string,
		/** Where the package was unpacked. */
		readonly packageFolder: string,
		private readonly env: NodeJS.ProcessEnv,
	) {}

	static async start(): Promise<Deployment> {
		const home = temporaryFolder();
		const packageFolder = join(home, '.n8n/nodes/node_modules/n8n-nodes-kv');
		mkdirSync(packageFolder, { recursive: true });
		const pack = ['pack', '--loglevel=error', '--pack-destination', home];
		const archive = execFileSync('npm', pack, { cwd: PACKAGE, encoding: 'utf8' }).trim();
		execFileSync('tar', ['-xzf', join(home, archive), '-C', packageFolder, '--strip-components=1']);

		const [[postgres, database], [redis, queue]] = [await startPostgres(), await startRedis()];
		const port = String(await freePort());
		const deployment = new Deployment(`http://127.0.0.1:${port}`, packageFolder, {
			...ON_LOOPBACK,
			...database,
			...queue,
			PATH: process.env.PATH,
			HOME: home,
			EXECUTIONS_MODE: 'queue',
			OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS: 'true',
			N8N_ENCRYPTION_KEY: randomUUID(),
			N8N_USER_FOLDER: home,
			N8N_PORT: port,
		});
		deployment.started.push(postgres, redis);
		await deployment.startMain();
		await deployment.startWorkers();
		return deployment;
	}

	async startMain(): Promise<void> {
		this.main = await this.launch('start');
		await this.main.logs(/Editor is now accessible/);
		await until('n8n to be ready', async () => (await fetch(`${this.url}/healthz/readiness`)).ok);
	}

	async stopMain(signal: NodeJS.Signals): Promise<void> {
		await this.main?.stop(signal);
	}

	async startWorkers(): Promise<void> {
		this.workers = [await this.launch('worker'), await this.launch('worker')];
		for (const worker of this.workers) await worker.logs(/worker is now ready/);
	}

	async killWorkers(): Promise<void> {
		await Promise.all(this.workers.map((worker) => worker.stop()));
	}

	/** Kills the worker that has resumed an execution, unless it also ran the first part. */
	async killWorkerThatResumed(id: string): Promise<boolean> {
		const jobOf = ({ log }: Program) =>
			Number(new RegExp(`started execution ${id} \\(job (\\d+)`).exec(log)?.[1]);
		if (this.workersThatRan([id]) < 2) return false;
		await [...this.workers].sort((a, b) => jobOf(b) - jobOf(a))[0]?.stop();
		return true;
	}

	/** How many workers have run any of these executions. */
	workersThatRan(ids: string[]): number {
		const ran = ({ log }: Program) => ids.some((id) => log.includes(`started execution ${id} `));
		return this.workers.filter(ran).length;
	}

	/** Stops everything, and saves what it logged. */
	async stop(): Promise<void> {
		const log = this.started.map((program) => program.log).join('\n----\n');
		writeFileSync(join(setting('KV_N8N_OUTPUT'), 'servers.log'), log);
		// INT lets PostgreSQL end its children, which are in process groups of their own.
		const [postgres, ...rest] = this.started;
		await Promise.all(rest.map((program) => program.stop()));
		await postgres?.stop('SIGINT');
	}

	private async launch(command: string): Promise<Program> {
		const env = { ...this.env, N8N_RUNNERS_BROKER_PORT: String(await freePort()) };
		const n8n = join(setting('KV_N8N'), 'node_modules/n8n/bin/n8n');
		const program = new Program(process.execPath, [n8n, command], { env });
		this.started.push(program);
		return program;
	}
}
