import assert from 'node:assert/strict';

import type { Checks } from '../bench';
import { chain, ours, stock, webhook } from '../workflows';

/** Many items, with n8n's own pairing and retries. */
export const items: Checks = {
	'items: each is handled once and stays paired, through retries too': async ({ api }) => {
		const retried = { retryOnFail: true, waitBetweenTries: 0 };
		const count = { operation: 'incrementValue', key: '={{ $json.name }}', includeInput: true };
		const lock = { workflowId: '=items-{{ $json.name }}' };
		const jsonOutput = "={{ { ...$('Items').item.json, count: $json.val[0] } }}";
		const hook = webhook('items', 'lastNode');
		hook.parameters.responseData = 'allEntries';
		const workflow = chain(
			'items',
			hook,
			stock('Items', 'splitOut', 1, { fieldToSplitOut: 'body.items' }),
			{ ...ours('Count', 'kvStorage', count), ...retried },
			{ ...ours('Check', 'concurrencyLockCheck', lock), ...retried },
			{ ...ours('Release', 'concurrencyLockRelease', lock), ...retried },
			stock('Result', 'set', 3.4, { mode: 'raw', jsonOutput }),
		);
		await api.publish(workflow);
		// n8n tries a node again if its first item has a field named "error".
		const given = [{ name: 'b', error: 'earlier' }, { name: 'a' }, { name: 'b' }];
		for (const counts of [
			[1, 1, 2],
			[3, 2, 4],
		]) {
			const expected = given.map((item, index) => ({ ...item, count: counts[index] }));
			assert.deepEqual((await api.call('items', { items: given })).json, expected);
		}
	},
};
