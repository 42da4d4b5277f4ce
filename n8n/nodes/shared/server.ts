import type {
	IDataObject,
	IExecuteFunctions,
	IHttpRequestOptions,
	INode,
	ITriggerFunctions,
} from 'n8n-workflow';
import { NodeOperationError } from 'n8n-workflow';

/** The fields of the credential `kvApi`. */
export interface KvCredentials {
	url: string;
	token: string;
	bucket: string;
}

type Context = IExecuteFunctions | ITriggerFunctions;

/** A write is a POST, since a proxy may repeat a PUT or a DELETE. */
type Method = 'GET' | 'POST';

interface Request {
	body?: object;
	query?: IDataObject;
	/** How long the server was asked to hold its reply back. */
	waitSeconds?: number;
	signal?: AbortSignal;
}

/** Longer than the server waits for its store, so that its own error arrives first. */
const TIMEOUT_SECONDS = 20;

const ADVICE: Record<string, string> = {
	unreachable: 'Check that kv serve is running, and that n8n can reach the URL in the credential.',
	unavailable: 'Nothing was changed. Check the store behind kv serve, and try again.',
	outcome_unknown: 'The change may have been made. Read the value before you try again.',
	permission_denied: 'The credential needs a token that kv serve accepts, with write access.',
	full: 'Make room in the store, and try again.',
};

const PASSING = ['unreachable', 'unavailable', 'outcome_unknown', 'full', 'superseded'];

/** Failures to connect, after which nothing was sent. */
const UNSENT = ['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN'];

/** A request that `kv serve` refused or never answered. */
export class KvError extends NodeOperationError {
	constructor(
		node: INode,
		/** The server's kind of error, or `unreachable`. */
		readonly kind: string,
		message: string,
		detail?: string,
		/** Whether the request may have been carried out all the same. */
		readonly isInDoubt = kind === 'outcome_unknown',
	) {
		super(node, message, { description: [ADVICE[kind], detail].join(' ').trim() || undefined });
	}

	/** Whether waiting may cure it. */
	get isOutage(): boolean {
		return PASSING.includes(this.kind);
	}
}

/** The request with the credential's token. */
export function authorized(
	credentials: KvCredentials,
	request: IHttpRequestOptions,
): IHttpRequestOptions {
	const headers = { ...request.headers, Authorization: `Bearer ${credentials.token.trim()}` };
	return { ...request, headers };
}

/**
 * One bucket of a `kv serve`. It works on after its execution is cancelled or parked, which
 * `httpRequestWithAuthentication` does not, and a release needs that.
 */
export class Server {
	/** The bucket's URL. */
	readonly address: string;

	private readonly origin: string;

	private constructor(
		private readonly context: Context,
		private readonly credentials: KvCredentials,
	) {
		const text = credentials.url.trim().replace(/\/+$/, '');
		const url = URL.canParse(text) ? new URL(text) : undefined;
		if (!url?.protocol.match(/^https?:$/) || url.username || url.password || /[?#]/.test(text)) {
			throw new NodeOperationError(context.getNode(), 'The URL in the credential is not valid', {
				description: 'Write it like http://127.0.0.1:7379. The token has a field of its own.',
			});
		}
		this.origin = url.origin;
		this.address = `${text}/v1/${encodeURIComponent(credentials.bucket.trim())}`;
	}

	/** The server in the node's credential. */
	static async of(context: Context): Promise<Server> {
		return new Server(context, await context.getCredentials<KvCredentials>('kvApi'));
	}

	/** Sends a request once, and gives the JSON of its reply. It throws only a `KvError`. */
	async send<Reply>(method: Method, path: string, request: Request): Promise<Reply> {
		const options = authorized(this.credentials, {
			method,
			url: `${this.address}/${path}`,
			qs: request.query,
			headers: request.body && { 'Content-Type': 'application/json' },
			// As text, since the HTTP client drops members such as "constructor" from an object.
			body: request.body && JSON.stringify(request.body),
			json: true,
			timeout: Math.ceil((TIMEOUT_SECONDS + (request.waitSeconds ?? 0)) * 1000),
			abortSignal: request.signal,
			disableFollowRedirect: true,
			ignoreHttpStatusErrors: true,
			returnFullResponse: true,
		});
		const { statusCode, body } = (await this.context.helpers
			.httpRequest(options)
			.catch((error: unknown) => {
				// Only its text is kept: the error itself holds the request, token included.
				const message = `No answer from kv serve at ${this.origin}`;
				throw this.unreachable(message, messageOf(error), !wasUnsent(error));
			})) as { statusCode: number; body?: { error?: { kind?: string; message?: string } } };

		// A reply that was held back has status 200 even if it ends in an error.
		const { kind, message } = body?.error ?? {};
		if (kind !== undefined && message !== undefined) {
			throw new KvError(this.context.getNode(), kind, `kv serve: ${message}`);
		}
		if (statusCode === 200 && typeof body === 'object') return body as Reply;
		throw this.unreachable(
			`The answer from ${this.origin} is not from kv serve`,
			`HTTP ${statusCode}`,
			statusCode < 300 || statusCode >= 500,
		);
	}

	private unreachable(message: string, cause: string, isInDoubt: boolean): KvError {
		return new KvError(this.context.getNode(), 'unreachable', message, `(${cause})`, isInDoubt);
	}
}

function wasUnsent(error: unknown): boolean {
	const { code, cause } = (error ?? {}) as { code?: string; cause?: { code?: string } };
	return UNSENT.includes(code ?? cause?.code ?? '');
}

/** The name of this n8n deployment in the store. It is the same on every worker. */
export function deploymentOf(context: Context): string {
	return `n8n-${context.getInstanceId().slice(0, 16)}`;
}

/** The text of whatever was thrown. */
export function messageOf(error: unknown): string {
	return error instanceof Error ? error.message : String(error);
}
