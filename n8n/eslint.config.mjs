// The rules of `n8n-node lint`, taken from n8n's two plugins. That command's own package would
// triple the install.
import js from '@eslint/js';
import community from '@n8n/eslint-plugin-community-nodes';
import base from 'eslint-plugin-n8n-nodes-base';
import { defineConfig, globalIgnores } from 'eslint/config';
import typescript from 'typescript-eslint';

const plugins = { 'n8n-nodes-base': base };

export default defineConfig(
	globalIgnores(['dist']),
	{
		files: ['**/*.ts'],
		extends: [js.configs.recommended, typescript.configs.recommended],
		rules: { 'no-console': 'error' },
	},
	// What n8n loads. The command and the tests run outside it, and may use files and timers.
	{ files: ['credentials/**/*.ts', 'nodes/**/*.ts'], extends: [community.configs.recommended] },
	{
		files: ['credentials/**/*.ts'],
		plugins,
		rules: {
			...base.configs.credentials.rules,
			'n8n-nodes-base/cred-class-field-documentation-url-miscased': 'off',
		},
	},
	{
		files: ['nodes/**/*.ts'],
		plugins,
		rules: {
			...base.configs.nodes.rules,
			'n8n-nodes-base/node-class-description-inputs-wrong-regular-node': 'off',
			'n8n-nodes-base/node-class-description-outputs-wrong': 'off',
			'n8n-nodes-base/node-param-type-options-max-value-present': 'off',
		},
	},
	{
		// These take any parameter named "limit" for a page size.
		files: ['nodes/ConcurrencyLock/ConcurrencyLockCheck.node.ts'],
		rules: {
			'n8n-nodes-base/node-param-default-wrong-for-limit': 'off',
			'n8n-nodes-base/node-param-description-wrong-for-limit': 'off',
		},
	},
	{
		files: ['package.json'],
		// The project has no e-mail address and no home page.
		rules: {
			'@n8n/community-nodes/require-homepage': 'off',
			'@n8n/community-nodes/valid-author': 'off',
		},
		extends: [community.configs.recommended],
		languageOptions: {
			parser: typescript.parser,
			parserOptions: { extraFileExtensions: ['.json'] },
		},
	},
);
