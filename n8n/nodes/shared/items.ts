import type { IDataObject, IExecuteFunctions, INodeExecutionData } from 'n8n-workflow';
import { NodeOperationError } from 'n8n-workflow';

import { messageOf } from './server';

/** A parameter as text. An expression that gives nothing must not become the key "undefined". */
export function textParameter(
	context: IExecuteFunctions,
	name: string,
	label: string,
	index: number,
): string {
	const value = context.getNodeParameter(name, index, '');
	if (typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value)) {
		return `${value as string | boolean | number}`;
	}
	throw new NodeOperationError(context.getNode(), `"${label}" is not text or a number`, {
		description: 'Check that its expression names a field that this item has.',
	});
}

/** A parameter as a number, which an expression may give as text. */
export function numberParameter(
	context: IExecuteFunctions,
	name: string,
	label: string,
	index: number,
): number {
	const text = textParameter(context, name, label, index);
	if (text.trim() !== '' && Number.isFinite(Number(text))) return Number(text);
	throw new NodeOperationError(context.getNode(), `"${label}" is not a number`, {
		description: 'Enter a number, or an expression that gives one.',
	});
}

/** The input item at `index`, files included, with `fields` laid over it. Undefined ones go. */
export function overlaid(
	context: IExecuteFunctions,
	index: number,
	fields: IDataObject,
): INodeExecutionData {
	const { json, binary } = context.getInputData()[index] ?? {};
	const merged = { ...json, ...fields };
	for (const name in fields) if (fields[name] === undefined) delete merged[name];
	return { json: merged, ...(binary && { binary }), pairedItem: { item: index } };
}

/** The item that stands for a failure if the node continues on errors. Otherwise it throws. */
export function failed(
	context: IExecuteFunctions,
	index: number,
	cause: unknown,
): INodeExecutionData {
	const error =
		cause instanceof NodeOperationError
			? cause
			: new NodeOperationError(
					context.getNode(),
					cause instanceof Error ? cause : messageOf(cause),
				);
	error.context.itemIndex ??= index;
	if (!context.continueOnFail()) throw error;
	return { json: { error: error.message }, error, pairedItem: { item: index } };
}
