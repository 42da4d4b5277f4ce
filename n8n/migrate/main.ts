#!/usr/bin/env node
import { readFileSync } from 'node:fs';

import { migrate, type Report } from './migrate';
import { parseExport } from './workflow';

const USAGE = `Usage: n8n-nodes-kv migrate FILE > NEW_FILE

Prints an exported n8n workflow, or a list of them, with the nodes of
@telepilotco/n8n-nodes-kv-storage and n8n-nodes-concurrencylock changed to this
package's. What it changed and what is left to do go to stderr. FILE may be -.
`;
const BAD_INPUT = 2;
const STDIN = 0;

function main(args: string[]): number {
	if (args.includes('--help') || args.includes('-h')) {
		process.stdout.write(USAGE);
		return 0;
	}
	const [command, file, ...rest] = args;
	if (command !== 'migrate' || file === undefined || rest.length > 0) {
		process.stderr.write(USAGE);
		return BAD_INPUT;
	}
	try {
		const { document, workflows } = parseExport(readFileSync(file === '-' ? STDIN : file));
		const reports = workflows.map((workflow) => describe(workflow.name, migrate(workflow)));
		process.stdout.write(`${JSON.stringify(document, null, 2)}\n`);
		process.stderr.write(reports.join('\n'));
		return 0;
	} catch (error) {
		process.stderr.write(`n8n-nodes-kv: ${file}: ${(error as Error).message}\n`);
		return BAD_INPUT;
	}
}

function describe(name: string | undefined, { changed, leftToDo }: Report): string {
	const section = (title: string, lines: string[]) =>
		lines.length > 0 ? [`  ${title}:`, ...lines.map((line) => `  - ${line}`)] : [];
	const body = [...section('Changed', changed), ...section('Left to do', leftToDo)];
	const title = name ? `Workflow ${JSON.stringify(name)}` : 'Workflow';
	return `${[title, ...(body.length > 0 ? body : ['  Nothing to migrate.'])].join('\n')}\n`;
}

process.exitCode = main(process.argv.slice(2));
