/**
 * Runs many Pi sessions in one `pi --mode rpc` process, for Roadie. It relays and decides nothing.
 *
 * Calls come in as the command `/roadie <json>`; answers, events and questions go out through `ui.notify`.
 */
import { AsyncLocalStorage } from "node:async_hooks";
import type { ChildProcess } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import * as ai from "@earendil-works/pi-ai/compat";
import * as pi from "@earendil-works/pi-coding-agent";

type Json = Record<string, any>;
type Model = ai.Model<ai.Api>;
type Pool = { providers: string[]; endpoints: string[]; rotation: string[] };
type Open = { session: pi.AgentSession; running: boolean; input: Promise<unknown> };

const sessions = new Map<number, Open>();
const opening = new Map<number, Promise<unknown>>();
const questions = new Map<number, (answer: Json) => void>();
const shellOwner = new AsyncLocalStorage<number>();
const helperOwner = new AsyncLocalStorage<number>();
let lastQuestion = 0;
let ui: pi.ExtensionUIContext;
let models: Promise<pi.ModelRuntime> | undefined;

const emit = (record: Json) => ui.notify(JSON.stringify(record));
const describe = (error: unknown) => (error instanceof Error ? error.message : String(error));

/** Ask Roadie and wait, while other sessions run on. An abort settles the question with `{}`. */
function ask(sid: number, type: string, body: Json, signal?: AbortSignal): Promise<Json> {
	const question = ++lastQuestion;
	return new Promise((resolve) => {
		const settle = (answer: Json) => {
			questions.delete(question);
			signal?.removeEventListener("abort", giveUp);
			resolve(answer);
		};
		const giveUp = () => {
			emit({ sid, type: "withdrawn", question });
			settle({});
		};
		if (signal?.aborted) return giveUp();
		signal?.addEventListener("abort", giveUp);
		questions.set(question, settle);
		emit({ sid, type, question, ...body });
	});
}

/** Pi reads its models and logins again for each new session. Sessions that open together share one reading. */
async function sharedModels(): Promise<pi.ModelRuntime> {
	const runtime = await pi.ModelRuntime.create();
	const refresh = runtime.refresh.bind(runtime);
	let current: Promise<unknown> = Promise.resolve();
	let next: ReturnType<typeof refresh> | undefined;
	runtime.refresh = (options) => {
		if (JSON.stringify(options) !== '{"allowNetwork":false}') return refresh(options);
		return (next ??= Promise.allSettled([current, setImmediate()]).then(() => {
			next = undefined;
			return (current = refresh(options));
		}));
	};
	return runtime;
}

/** The dialogs and notices of the user's extensions go to Roadie. The rest of a terminal's interface does nothing. */
function dialogs(sid: number, silent: pi.ExtensionUIContext): pi.ExtensionUIContext {
	const dialog = async (body: Json, options?: pi.ExtensionUIDialogOptions) => {
		const signals = [options?.signal, options?.timeout && AbortSignal.timeout(options.timeout)];
		return (await ask(sid, "dialog", body, AbortSignal.any(signals.filter((signal) => !!signal)))).value;
	};
	return {
		...silent,
		select: (title, choices, options) => dialog({ title, choices }, options),
		confirm: async (title, message, options) => (await dialog({ title, message, confirm: true }, options)) === true,
		input: (title, message, options) => dialog({ title, message }, options),
		editor: (title, prefill) => dialog({ title, prefill }),
		notify: (message) => emit({ sid, type: "notify", message }),
	};
}

/** The files that are images, each within the size that providers take. */
async function images(paths: string[]) {
	const found = [];
	for (const path of paths) {
		const type = await pi.detectSupportedImageMimeTypeFromFile(path).catch(() => null);
		const image = type && (await pi.resizeImage(await readFile(path), type));
		if (image) found.push({ type: "image" as const, data: image.data, mimeType: image.mimeType });
	}
	return found;
}

/** The extension inside each session: Roadie's tools, a verdict before every call, and the turn's variables. */
function gate(sid: number, cwd: string, settings: pi.SettingsManager, tools: Json[]): pi.ExtensionFactory {
	let env: Json = {};
	return (api) => {
		for (const { name, description, parameters } of tools) {
			api.registerTool({
				name,
				label: name,
				description,
				parameters,
				async execute(toolCallId, args, signal) {
					const { text, error } = await ask(sid, "tool", { toolCallId, name, args }, signal);
					if (text === undefined) throw new Error(error ?? "Stopped.");
					return { content: [{ type: "text", text }], details: undefined };
				},
			});
		}
		const bash = pi.createBashToolDefinition(cwd, {
			shellPath: settings.getShellPath(),
			commandPrefix: settings.getShellCommandPrefix(),
			spawnHook: (shell) => ({ ...shell, env: { ...shell.env, ...env } }),
		});
		api.registerTool({ ...bash, execute: (...args) => shellOwner.run(sid, () => bash.execute(...args)) });
		const isHalted = async (signal?: AbortSignal) => !!(await ask(sid, "step", {}, signal)).reason;
		api.on("session_before_compact", async ({ signal }) => ((await isHalted(signal)) ? { cancel: true } : undefined));
		api.on("cache_warming_decision", async () => ((await isHalted()) ? { action: "stop" } : undefined));
		api.on("tool_call", async ({ toolCallId, toolName, input }, { signal }) => {
			const verdict = await ask(sid, "permit", { toolCallId, toolName, args: input }, signal);
			if (verdict.allow) env = verdict.env; // A step's calls are all judged before any runs.
			Object.assign(input, verdict.args);
			return verdict.allow ? undefined : { block: true, reason: verdict.reason ?? "Stopped." };
		});
	};
}

/** Between two steps, when every tool has finished, Roadie may end the run. */
function askBetweenSteps(sid: number, session: pi.AgentSession) {
	const finish = session.agent.finishTurn;
	session.agent.finishTurn = async (step, signal) => {
		const decision = (await finish?.(step, signal)) ?? undefined;
		const isLast = step.message.stopReason === "stop" && !step.toolResults.length && !session.agent.hasQueuedMessages();
		if (signal?.aborted || (isLast && decision?.action !== "continue")) return decision;
		const { reason } = await ask(sid, "step", {}, signal);
		if (!reason) return decision;
		emit({ sid, type: "halted", reason });
		void session.abort(); // Or Pi would retry, compact, or take up its queue.
		return { action: "end" };
	};
}

/** What models have used apart from the steps: for a summary, within a tool, or to keep a cache warm. */
function forwardUsage(sid: number, { model }: pi.AgentSession, event: pi.AgentSessionEvent) {
	const report = ({ usage, ...rest }: Json) => usage && emit({ provider: model?.provider, model: model?.id, ...rest, sid, type: "usage", usage });
	if (event.type === "compaction_end") report({ kind: "compaction", usage: event.result?.usage });
	else if (event.type === "message_end" && event.message.role === "toolResult") report({ kind: "tool", usage: event.message.usage });
	else if (event.type === "entry_appended" && event.entry.type === "usage") report({ ...event.entry, id: undefined });
}

/** Pass an event on without the copies of the conversation that Pi attaches to it. */
function forward(sid: number, open: Open, event: pi.AgentSessionEvent) {
	const { type } = event;
	if (type === "message_update") {
		const update = event.assistantMessageEvent;
		if ("restartedAfter" in update) emit({ sid, type: "restarted", errorMessage: update.restartedAfter });
		if (update.type === "text_delta") emit({ sid, type: update.type, delta: update.delta });
	} else if (type === "message_start") {
		emit({ sid, type, role: event.message.role, point: open.session.sessionManager.getLeafId() });
	} else if (type === "message_end" && event.message.role === "assistant") {
		const { provider, model, usage, stopReason, errorMessage } = event.message;
		const window = open.session.model?.contextWindow;
		emit({ sid, type, provider, model, usage, stopReason, errorMessage, window });
	} else if (type === "tool_execution_end" || type === "compaction_end") {
		emit({ sid, ...event, result: undefined });
	} else if (type === "agent_start" || type === "agent_settled") {
		open.running = type === "agent_start";
		if (!open.running) open.session.clearQueue();
		emit({ sid, type });
	} else if (type === "tool_execution_start" || type === "auto_retry_start" || type === "compaction_start") {
		emit({ sid, ...event });
	}
}

function opened(sid: number): Open {
	const open = sessions.get(sid);
	if (!open) throw new Error("The session is closed.");
	return open;
}

/** Reading images takes time, and prompts must not overtake each other. */
function inOrder<Result>(open: Open, work: () => Promise<Result>): Promise<Result> {
	return (open.input = open.input.then(work, work));
}

function resolve(modelRuntime: pi.ModelRuntime, name: string, pool?: Pool): { model?: Model; thinkingLevel?: pi.AgentSession["thinkingLevel"] } {
	const [, provider, id] = /^([^/]+)\/(.+)$/.exec(name) ?? [];
	if (pool?.endpoints.includes(provider?.toLowerCase())) {
		return { model: modelRuntime.getModel(provider, id) ?? { ...UNLISTED_MODEL, provider, id, name: id } };
	}
	const chosen = pi.resolveCliModel({ cliModel: name, modelRuntime });
	if (chosen.error) throw new Error(chosen.error);
	return chosen;
}

const UNLISTED_MODEL: Omit<Model, "provider" | "id" | "name"> = {
	api: "openai-completions",
	baseUrl: "",
	reasoning: false,
	input: ["text"],
	cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
	contextWindow: 128_000,
	maxTokens: 16_384,
};

const nameOf = (model: Model) => `${model.provider}/${model.id}`;

/** The same runtime, but for these methods, which its other methods then call too. */
const overlay = (runtime: pi.ModelRuntime, own: Partial<pi.ModelRuntime>) =>
	new Proxy(runtime, { get: (target, name) => Reflect.get(Object.hasOwn(own, name) ? own : target, name) });

/** One attempt. The secret goes in as the request's own key, which Pi neither stores nor resolves. */
async function attempt(runtime: pi.ModelRuntime, model: Model, route: Json, context: ai.Context, options: ai.SimpleStreamOptions) {
	if (route.baseUrl) {
		const compat = model.api === UNLISTED_MODEL.api ? model.compat : undefined;
		const there = { ...model, api: UNLISTED_MODEL.api, baseUrl: route.baseUrl, headers: undefined, compat } as Model;
		return ai.openAICompletionsApi().streamSimple(there, ai.normalizeContext(context), { ...options, apiKey: route.key });
	}
	const ways = runtime.getProvider(model.provider)?.auth;
	if (route.key && ways?.apiKey) return runtime.streamSimple(model, context, { ...options, apiKey: route.key });
	if (route.key || !ways?.oauth) throw new Error(`${model.provider} does not take this kind of account.`);
	const auth = await ways.oauth.toAuth(route.credential);
	return overlay(runtime, { getAuth: async () => ({ auth }) }).streamSimple(model, context, { ...options, apiKey: auth.apiKey });
}

/** Try what Roadie names until it names nothing more. Tools run only after a whole answer, so none is repeated. */
async function* routed(sid: number, runtime: pi.ModelRuntime, choices: Model[], context: ai.Context, options: ai.SimpleStreamOptions = {}) {
	const windows = Object.fromEntries(choices.map((it) => [nameOf(it), it.contextWindow]));
	const tokens = choices.length > 1 ? contextTokens(context) : 0;
	const failures: Json[] = [];
	let failed: (ai.AssistantMessageEvent & { type: "error" }) | undefined;
	let hasStarted = false;
	for (;;) {
		const route = await ask(sid, "route", { windows, tokens, failures }, options.signal);
		const model = choices.find((it) => nameOf(it) === route.model);
		if (!model) {
			if (!failed || route.error || options.signal?.aborted) throw new Error(route.error ?? "Stopped.");
			// Pi compacts after an overflow only if it came from the session's own model.
			const { agent } = sessions.get(sid)?.session ?? {};
			const last = failures.at(-1)!;
			if (agent && last.isOverflow && choices.length > 1) agent.state.model = choices.find((it) => nameOf(it) === last.model)!;
			yield failed;
			return;
		}
		let heard = {};
		const watched: typeof fetch = async (...args) => {
			const response = await fetch(...args);
			heard = { status: response.status, retryAfter: response.headers.get("retry-after") };
			return response;
		};
		const maxTokens = options.maxTokens && Math.min(options.maxTokens, model.maxTokens);
		const once = { ...options, maxTokens, maxRetries: 0, fetch: model.api === "bedrock-converse-stream" ? undefined : watched };
		// A step starts once. Its next event carries the news of a restart, which so keeps its place among the text.
		let restart = hasStarted ? { restartedAfter: failures.at(-1)!.message } : undefined;
		failed = undefined;
		for await (const event of await attempt(runtime, model, route, context, once)) {
			if (event.type === "error" && event.reason === "error") failed = event;
			else if (event.type !== "start") {
				yield { ...event, ...restart };
				restart = undefined;
			} else if (!hasStarted) {
				hasStarted = true;
				yield event;
			}
		}
		if (!failed) return;
		// A provider may quote the key, and Pi writes errors to the session's file.
		const secret = route.key ?? route.credential.access;
		const said = failed.error.errorMessage ?? "";
		const message = (failed.error.errorMessage = secret.length < 8 ? said : said.replaceAll(secret, "[redacted]"));
		failures.push({ account: route.account, model: route.model, message, isOverflow: ai.isContextOverflow(failed.error), ...heard });
	}
}

/** The last count that a provider gave, unless a summary is newer, and an estimate for what has come since. */
function contextTokens({ messages }: ai.Context) {
	let [tokens, newest] = [0, 0];
	for (const message of messages) {
		const counted = message.role === "assistant" && message.timestamp >= newest && pi.calculateContextTokens(message.usage);
		tokens = counted || tokens + pi.estimateTokens(message);
		newest = Math.max(newest, message.timestamp);
	}
	return tokens;
}

/** A session's models. With a pool, Pi's own logins are out of its reach and Roadie routes every request. */
async function modelsFor(sid: number, pool?: Pool) {
	const runtime = await (models ??= sharedModels());
	let rotation: Model[] = [];
	const modelRuntime: pi.ModelRuntime = !pool
		? runtime
		: overlay(runtime, {
				hasConfiguredAuth: (provider) => [...pool.providers, ...pool.endpoints].includes(provider.toLowerCase()),
				checkAuth: async () => ({ type: "api_key" }),
				getAuth: async () => undefined,
				getAvailable: async () => modelRuntime.getAvailableSnapshot(),
				getAvailableSnapshot: () => runtime.getModels().filter((it) => modelRuntime.hasConfiguredAuth(it.provider)),
				streamSimple(model, context, options) {
					const choices = rotation.some((it) => nameOf(it) === nameOf(model)) ? rotation : [model];
					return ai.lazyStream(model, async () => routed(sid, runtime, choices, context, options), undefined, options?.signal);
				},
			});
	/** Pi sizes a session by its model, so a rotation's is the widest. */
	const choose = (name: string): ReturnType<typeof resolve> => {
		rotation = pool?.rotation.map((it) => resolve(modelRuntime, it, pool).model!) ?? [];
		if (rotation.length) return { model: rotation.reduce((widest, it) => (it.contextWindow > widest.contextWindow ? it : widest)) };
		return resolve(modelRuntime, name, pool);
	};
	return { modelRuntime, choose };
}

/** Pi does not export its MCP client, so that is loaded from Pi's own folder, and only when a server is asked. */
const mcpModule = (name: string) => import(pathToFileURL(join(pi.getPackageDir(), `dist/extensions/mcp/${name}.js`)).href);
const MCP_TIMEOUT_S = 15;

async function mcpConfig(session: pi.AgentSession): Promise<pi.LoadedMcpConfig> {
	const where = { agentDir: pi.getAgentDir(), cwd: session.sessionManager.getCwd() };
	return (await mcpModule("config")).loadMcpConfig({ ...where, projectTrusted: session.settingsManager.isProjectTrusted() });
}

/** Connect to a server for one piece of work. Only its entry in mcp.json passes Pi's `!command` and `$NAME` resolver. */
async function withServer<Result>(session: pi.AgentSession, entry: pi.McpServerEntry, work: (server: Json) => Promise<Result>) {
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

const mcpUsage = (prompt: Json) => (prompt.arguments ?? []).map((it: Json) => (it.required ? `<${it.name}>` : `[${it.name}]`)).join(" ");

/** The parts of the prompt `/mcp:server:name`. Each argument takes a word or a quoted phrase, and the last takes the rest. */
async function mcpPrompt(session: pi.AgentSession, server: string, name: string, rest: string): Promise<Json[]> {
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

/** The model and level that a new session would get. Left to itself, Pi gives a resumed one those it last had. */
async function afresh({ cwd, agentDir, modelRuntime, settingsManager }: pi.AgentSessionServices, model: pi.AgentSession["model"]) {
	const resourceLoader = new pi.DefaultResourceLoader({ cwd, agentDir, settingsManager }); // Never loaded.
	const sessionManager = pi.SessionManager.inMemory(cwd);
	const { session } = await pi.createAgentSession({ cwd, modelRuntime, settingsManager, resourceLoader, sessionManager, model });
	const found = { model: session.model, thinkingLevel: session.thinkingLevel };
	session.dispose();
	return found;
}

/** Pi's providers and those of the user's extensions, with a credential store that is empty and keeps nothing. */
async function catalogue() {
	const modelRuntime = await pi.ModelRuntime.create({
		credentials: { read: async () => undefined, list: async () => [], modify: (_, change) => change(undefined), delete: async () => {} },
		refreshOnCreate: false,
	});
	const settingsManager = pi.SettingsManager.create("/", pi.getAgentDir(), { projectTrusted: false });
	const resourceLoaderOptions = { noThemes: true, noSkills: true, noPromptTemplates: true, noContextFiles: true };
	return pi.createAgentSessionServices({ cwd: "/", settingsManager, modelRuntime, resourceLoaderOptions });
}

const calls: Record<string, (call: Json) => unknown> = {
	hello: () => ({ version: pi.VERSION }),

	answer: ({ question, answer }) => questions.get(question)?.(answer),

	async open({ sid, cwd, file, sessionDir, model, thinking, instructions, resources, tools, trust, pool }) {
		const sessionManager = file
			? existsSync(file) && pi.SessionManager.open(file, undefined, cwd)
			: pi.SessionManager.create(cwd, sessionDir);
		if (!sessionManager || (file && !sessionManager.getLeafId())) return { lost: true };

		const agentDir = pi.getAgentDir();
		const saved = new pi.ProjectTrustStore(agentDir);
		const trusted = pi.hasTrustRequiringProjectResources(cwd) && (trust ?? saved.get(cwd)) === true;
		const settingsManager = pi.SettingsManager.create(cwd, agentDir, { projectTrusted: trusted });
		const own = (paths: string[]) => (trusted ? [] : paths.map((path) => join(cwd, path)));
		const { modelRuntime, choose } = await modelsFor(sid, pool);
		const services = await pi.createAgentSessionServices({
			cwd,
			settingsManager,
			modelRuntime,
			resourceLoaderOptions: {
				noThemes: true,
				additionalSkillPaths: own(resources.skills),
				additionalPromptTemplatePaths: own(resources.prompts),
				appendSystemPromptOverride: (base) => [...base, instructions],
				extensionFactories: [
					{ name: "codemode", factory: pi.createCodemodeExtension(), replaceable: true },
					{ name: "tool-search", factory: pi.createToolSearchExtension(), replaceable: true },
					{ name: "mcp", factory: pi.createMcpExtension({ openUrl: () => {} }), replaceable: true },
					gate(sid, cwd, settingsManager, tools),
				],
			},
		});
		const chosen = choose(model);
		const usual = file ? await afresh(services, chosen?.model) : undefined;
		const { session } = await pi.createAgentSessionFromServices({
			services,
			sessionManager,
			model: chosen?.model ?? usual?.model,
			thinkingLevel: thinking || chosen?.thinkingLevel || usual?.thinkingLevel,
		});
		// Roadie's tools differ by speaker, and Pi leaves off a tool that the session has once been without.
		if (file) session.setActiveToolsByName([...new Set([...session.getActiveToolNames(), ...tools.map((it: Json) => it.name)])]);
		const open = { session, running: false, input: Promise.resolve() };
		sessions.set(sid, open);
		session.subscribe((event) => forward(sid, open, event));
		session.subscribe((event) => forwardUsage(sid, session, event));
		askBetweenSteps(sid, session);
		const onError = ({ event, error }: pi.ExtensionError) => event === "command" && emit({ sid, type: "notify", message: `⚠️ ${error}` });
		await session.bindExtensions({ mode: "rpc", onError, uiContext: dialogs(sid, session.extensionRunner.getUIContext()) });
		return {
			file: session.sessionFile,
			model: session.model && `${session.model.provider}/${session.model.id}`,
			usable: !!session.model && (modelRuntime.hasConfiguredAuth(session.model.provider) || !!(pool && chosen.model)),
			trusted,
			broken: services.resourceLoader.getExtensions().errors,
		};
	},

	/** Load the code of a model's provider, which costs its first request 60 ms. Nothing is sent. */
	async warm({ sid }) {
		const { model } = opened(sid).session;
		const onPayload = () => Promise.reject(new Error("Only warming up."));
		const runtime = await models;
		if (!model || runtime?.getRegisteredProviderIds().includes(model.provider)) return; // It may ignore `onPayload`.
		await runtime?.streamSimple(model, { messages: [] }, { onPayload }).result();
	},

	offer({ sid }) {
		const { session } = opened(sid);
		const listed = (source: string, name: string, description = "") => ({ source, name, description });
		return {
			models: session.modelRuntime.getAvailableSnapshot().map(({ provider, id }) => `${provider}/${id}`),
			levels: session.getAvailableThinkingLevels(),
			commands: [
				...session.promptTemplates.map((it) => listed("prompt", it.name, it.description)),
				...session.resourceLoader.getSkills().skills.map((it) => listed("skill", `skill:${it.name}`, it.description)),
				...session.extensionRunner.getRegisteredCommands().map((it) => listed("extension", it.invocationName, it.description)),
			],
		};
	},

	async mcp({ sid }) {
		const { session } = opened(sid);
		const { servers, errors } = await mcpConfig(session);
		const inspect = async (entry: pi.McpServerEntry) => {
			if (entry.config.enabled === false) return { state: "disabled" };
			return withServer(session, entry, async ({ prompts, tools }) => ({
				state: "connected",
				tools: tools.map((it: Json) => it.name),
				prompts: prompts.map((it: Json) => ({
					name: `mcp:${entry.name}:${encodeURIComponent(it.name)}`,
					description: `${mcpUsage(it)} ${it.description ?? ""}`.trim(),
				})),
			})).catch((error) => ({ state: /requires sign-in/.test(describe(error)) ? "needs sign-in" : "failed", problem: describe(error) }));
		};
		const found = await Promise.all(servers.map(async (entry) => ({ name: entry.name, ...(await inspect(entry)) })));
		return { servers: [...found, ...errors.map((problem) => ({ name: "mcp.json", state: "invalid", problem }))] };
	},

	async providers() {
		const { modelRuntime } = await catalogue();
		const providers = modelRuntime.getProviders().map(({ id, auth }) => ({
			id,
			models: modelRuntime.getModels(id).map((it) => it.id),
			takesKey: !!auth.apiKey,
			hasLogin: !!auth.oauth,
		}));
		return { providers };
	},

	async login({ sid, provider }) {
		const { modelRuntime, settingsManager } = await catalogue();
		const interaction: Parameters<pi.ModelRuntime["login"]>[2] = {
			notify: (event) => emit({ sid, ...event }),
			async prompt({ signal, ...prompt }) {
				const { value } = await ask(sid, "login_prompt", { prompt }, signal);
				if (value === undefined) throw new Error("Login cancelled");
				return value;
			},
		};
		const getDeviceId = () => settingsManager.getOrCreateDeviceId();
		return { credential: await modelRuntime.login(provider, "oauth", interaction, { getDeviceId }) };
	},

	fork({ file, cwd, sessionDir, point }) {
		if (!existsSync(file)) return {};
		const manager = pi.SessionManager.open(file, sessionDir, cwd);
		const leaf = point || manager.getLeafId();
		const copy = leaf && manager.createBranchedSession(leaf);
		return { file: copy && existsSync(copy) ? copy : undefined };
	},

	async refresh({ provider, credential }) {
		const oauth = (await models)?.getProvider(provider)?.auth.oauth;
		if (!oauth) throw new Error(`Pi has no sign-in for ${provider}.`);
		return { ...(await oauth.refresh(credential, AbortSignal.timeout(15_000))), type: "oauth" };
	},

	async complete({ sid, pool, model, instructions, text, maxTokens, timeoutMs }) {
		const { modelRuntime, choose } = await modelsFor(sid, pool);
		const chosen = choose(model).model;
		if (!chosen) throw new Error(`There is no model ${model}.`);
		const messages = [{ role: "user" as const, content: text, timestamp: Date.now() }];
		const options = { maxTokens, signal: AbortSignal.timeout(timeoutMs) };
		const answer = await modelRuntime.completeSimple(chosen, { systemPrompt: instructions, messages }, options);
		if (answer?.errorMessage) throw new Error(answer.errorMessage);
		const said = answer?.content.map((part) => (part.type === "text" ? part.text : "")).join("");
		return { text: said, provider: answer?.provider, model: answer?.model, usage: answer?.usage };
	},

	prompt({ sid, text, files, command, reload }) {
		const open = opened(sid);
		const rejected = (error: unknown) => emit({ sid, type: "rejected", errorMessage: describe(error) });
		const preflightResult = (disposition: string) => disposition === "handled" && emit({ sid, type: "handled" });
		inOrder(open, async () => {
			if (reload) await open.session.reload();
			const mcp = /^\/mcp:([\w-]+):(\S+)\s*(.*)$/s.exec(command);
			const parts = mcp ? await mcpPrompt(open.session, mcp[1], decodeURIComponent(mcp[2]), mcp[3]) : [];
			const fetched = parts.map((it) => it.text ?? it.resource?.text ?? it.resource?.uri ?? it.uri).filter(Boolean).join("\n\n");
			const attached = [...(await images(files)), ...(parts.filter((it) => it.type === "image") as Awaited<ReturnType<typeof images>>)];
			if (command && !mcp) await open.session.sendCustomMessage({ customType: "roadie", content: text, display: true });
			const options = { images: attached, streamingBehavior: "steer", source: "rpc", preflightResult } as const;
			// A server's words follow the sender's line, so Pi never takes them for a command.
			opened(sid).session.prompt(mcp ? `${text}\n${fetched}` : command || text, options).catch(rejected);
		}).catch(rejected);
	},

	steer({ sid, text, files }) {
		const open = opened(sid);
		return inOrder(open, async () => {
			const attached = await images(files);
			const disposition = open.running && (await open.session.steer(text, attached, { source: "rpc" }));
			if (!open.running) open.session.clearQueue();
			return { handled: disposition === "handled" };
		});
	},

	/** `clearQueue` also lists a prompt that the run has already picked up, so the agent's own queue is counted. */
	withdraw({ sid }) {
		const open = opened(sid);
		return inOrder(open, async () => {
			const queue: Json[] = (open.session.agent as Json).steeringQueue.messages;
			const count = queue.filter((it) => it.role === "user").length;
			open.session.clearQueue();
			return { count };
		});
	},

	async compact({ sid, instructions }) {
		const { tokensBefore, estimatedTokensAfter } = await opened(sid).session.compact(instructions || undefined);
		return { before: tokensBefore, after: estimatedTokensAfter, window: opened(sid).session.model?.contextWindow };
	},

	async abort({ sid }) {
		const { session } = opened(sid);
		session.clearQueue();
		session.abortCompaction();
		await session.abort();
	},

	async close({ sid }) {
		await opening.get(sid)?.catch(() => {});
		opening.delete(sid);
		const session = sessions.get(sid)?.session;
		sessions.delete(sid);
		session?.agent.abort();
		try {
			await session?.extensionRunner.emit({ type: "session_shutdown", reason: "quit" });
		} finally {
			session?.dispose();
		}
	},
};

async function serve(call: Json) {
	try {
		const working = Promise.resolve(helperOwner.run(call.sid, calls[call.call], call));
		if (call.call === "open") opening.set(call.sid, working);
		const result = await working;
		if (call.id) emit({ id: call.id, result: result ?? {} });
	} catch (error) {
		emit({ id: call.id, error: describe(error) });
	}
}

export default function relay(host: pi.ExtensionAPI) {
	host.registerCommand("roadie", {
		description: "Carries Roadie's calls",
		handler: async (json, context) => {
			ui = context.ui;
			void serve(JSON.parse(json));
		},
	});
	host.on("session_shutdown", async () => {
		await Promise.allSettled([...sessions.keys()].map((sid) => calls.close({ sid })));
	});
	// Tool shells and MCP servers are detached, so Roadie must know them to stop them once this process is gone.
	subscribe("child_process", (message) => {
		const child = (message as { process: ChildProcess }).process;
		const shell = shellOwner.getStore();
		const sid = shell ?? helperOwner.getStore();
		if (sid) queueMicrotask(() => child.pid && emit({ sid, type: "spawned", pid: child.pid, isShell: !!shell }));
	});
}
