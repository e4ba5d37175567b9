/** What goes out to Roadie, and the questions that wait for its answer. */
import * as pi from "@earendil-works/pi-coding-agent";

export type Json = Record<string, any>;
export const questions = new Map<number, (answer: Json) => void>();
let lastQuestion = 0;
let ui: pi.ExtensionUIContext;
export const emit = (record: Json) => ui.notify(JSON.stringify(record));
export const describe = (error: unknown) => (error instanceof Error ? error.message : String(error));

/** Ask Roadie and wait, while other sessions run on. An abort settles the question with `{}`. */
export function ask(sid: number, type: string, body: Json, signal?: AbortSignal): Promise<Json> {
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

export function speakThrough(context: pi.ExtensionUIContext) {
	ui = context;
}
