/** The prompts and the state of the MCP servers in Pi's configuration. */
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import * as pi from "@earendil-works/pi-coding-agent";
import { type Json } from "./wire.ts";

/** Pi does not export its MCP client, so that is loaded from Pi's own folder, and only when a server is asked. */
const mcpModule = (name: string) => import(pathToFileURL(join(pi.getPackageDir(), `dist/extensions/mcp/${name}.js`)).href);

const MCP_TIMEOUT_S = 15;

export async function mcpConfig(session: pi.AgentSession): Promise<pi.LoadedMcpConfig> {
	const where = { agentDir: pi.getAgentDir(), cwd: session.sessionManager.getCwd() };
	return (await mcpModule("config")).loadMcpConfig({ ...where, projectTrusted: session.settingsManager.isProjectTrusted() });
}

/** Connect to a server for one piece of work. Only its entry in mcp.json passes Pi's `!command` and `$NAME` resolver. */
export async function withServer<Result>(session: pi.AgentSession, entry: pi.McpServerEntry, work: (server: Json) => Promise<Result>) {
	const runtime = await mcpModule("runtime");
	const connection = new runtime.McpServerConnection({
		entry,
		cwd: session.sessionManager.getCwd(),
		createTransport: runtime.createDefaultTransport,
		credentials: new runtime.McpOAuthCredentialStore(),
		providerToken: (provider: string) => session.extensionRunner.createContext().modelRegistry.getApiKeyForProvider(provider),
		onTools: () => {},
	});
	const deadline = AbortSignal.timeout(MCP_TIMEOUT_S * 1000);
	deadline.onabort = () => connection.close().catch(() => {});
	try {
		const client = await connection.getClient();
		const prompts: Json[] = [];
		for (let cursor, more = !!client.serverCapabilities?.prompts; more; more = !!cursor) {
			const page: Json = await client.request("prompts/list", { cursor });
			prompts.push(...page.prompts);
			cursor = page.nextCursor;
		}
		return await work({ client, prompts, tools: connection.tools });
	} catch (error) {
		throw deadline.aborted ? new Error(`MCP server "${entry.name}" did not answer within ${MCP_TIMEOUT_S} s.`) : error;
	} finally {
		deadline.onabort = null;
		await connection.close();
	}
}

export const mcpUsage = (prompt: Json) => (prompt.arguments ?? []).map((it: Json) => (it.required ? `<${it.name}>` : `[${it.name}]`)).join(" ");

/** The parts of the prompt `/mcp:server:name`. Each argument takes a word or a quoted phrase, and the last takes the rest. */
export async function mcpPrompt(session: pi.AgentSession, server: string, name: string, rest: string): Promise<Json[]> {
	const entry = (await mcpConfig(session)).servers.find((it) => it.name === server && it.config.enabled !== false);
	if (!entry) throw new Error(`There is no MCP server "${server}" any more.`);
	return withServer(session, entry, async ({ client, prompts }) => {
		const prompt = prompts.find((it: Json) => it.name === name);
		if (!prompt) throw new Error(`MCP server "${server}" has no prompt "${name}" any more.`);
		const values: Json = {};
		for (const argument of prompt.arguments ?? []) {
			const pattern = argument === prompt.arguments.at(-1) ? /^(?:["“]([^"”]*)["”]$|(.*))/s : /^(?:["“]([^"”]*)["”]|(\S*))\s*/;
			const [taken, quoted, bare] = pattern.exec(rest)!;
			rest = rest.slice(taken.length);
			if (quoted || bare) values[argument.name] = quoted || bare;
			else if (argument.required) throw new Error(`"${argument.name}" is missing. This prompt takes: ${mcpUsage(prompt)}`);
		}
		const { messages } = await client.request("prompts/get", { name, arguments: values });
		return [...messages.map((it: Json) => it.content), { text: rest }];
	});
}
