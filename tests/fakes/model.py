"""A scripted model behind OpenAI's chat-completions protocol, for real agents to talk to.

It answers from a script chosen by a word in the person's latest message:

    model.on("build", Bash("make"), "It builds.")

Each step answers one request; a tool's result brings the next step. With no script, it answers `echo: <message>`.
"""

import asyncio
import contextlib
import itertools
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web

from tests.fakes.loop import LoopServer

API_KEY = "dummy-model-key-for-tests-only"
_SENDER = re.compile(r"^\[From .*\]\n", re.MULTILINE)


@dataclass
class Tool:
    name: str
    arguments: dict


def Bash(command):
    return Tool("bash", {"command": command})


@dataclass
class Pause:
    seconds: float


@dataclass
class Hold:
    """Stops the stream until `model.release(hold)`."""

    reached: bool = False
    released: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Failure:
    status: int
    message: str
    retry_after: str = ""


class Request:
    def __init__(self, body, key=""):
        self.body = body
        self.key = key
        self.model = body.get("model")
        self.messages = body["messages"]
        self.system = "\n".join(_text(it) for it in self.messages if it["role"] in ("system", "developer"))
        self.prompts = [_text(it) for it in self.messages if it["role"] == "user"]
        self.results = [_text(it) for it in self.messages if it["role"] == "tool"]
        self.tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        since_prompt = itertools.takewhile(lambda it: it["role"] != "user", reversed(self.messages))
        self.is_for_title = not self.tools and self.system.startswith("Write a title")
        self.step = sum(it["role"] == "assistant" for it in since_prompt)

    @property
    def said(self):
        """The latest message, without the line that names its sender."""
        return _SENDER.split(self.prompts[-1])[-1]


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class ScriptedModel(LoopServer):
    def __init__(self):
        super().__init__()
        self.requests = []
        self.titles = []
        """Requests for a thread's title, which are kept out of `requests`."""
        self.title = ""
        """The step that answers them. An empty title leaves the thread's name as it is."""
        self.fallback = lambda request: f"echo: {request.said}"
        self.refusals = {}
        """By key, the Failures that its next requests get."""
        self._scripts = {}
        self._call_ids = itertools.count(1)
        self.app.router.add_post("/v1/chat/completions", self._complete)
        self.app.router.add_get("/v1/models", self._list)

    def forget(self):
        self.requests, self.titles, self._scripts = [], [], {}

    def on(self, word, *steps):
        """A step is text, a Tool, Pause, Hold or Failure; a list of them; or a function from the Request to one."""
        self._scripts[word] = steps

    def release(self, hold):
        self.call(hold.released.set)

    def wait_at(self, hold):
        self.wait(lambda: hold.reached, "the model to reach its hold")

    @property
    def heard(self):
        """The messages that began a step, in order."""
        return [request.said for request in self.requests if request.step == 0]

    def configure_pi(self, agent_dir, models=("scripted", "other"), **settings):
        """Make this the only model of the Pi whose configuration is in `agent_dir`."""
        entries = [{"id": name, "input": ["text", "image"], "contextWindow": 1_000_000} for name in models]
        provider = {"baseUrl": f"{self.url}/v1", "api": "openai-completions", "apiKey": API_KEY, "models": entries}
        defaults = {"defaultProvider": "test", "defaultModel": models[0], "retry": {"maxRetries": 1, "baseDelayMs": 10}}
        Path(agent_dir).mkdir(parents=True, exist_ok=True)
        Path(agent_dir, "models.json").write_text(json.dumps({"providers": {"test": provider}}))
        Path(agent_dir, "settings.json").write_text(json.dumps(defaults | settings))

    def describe(self):
        return f"the model heard: {[said[:80] for said in self.heard[-10:]]}"

    def _parts(self, request):
        if self.refusals.get(request.key) and not request.is_for_title:
            return [self.refusals[request.key].pop(0)]
        script = next((steps for word, steps in reversed(self._scripts.items()) if word in request.said), None)
        step = self.fallback if script is None else script[min(request.step, len(script) - 1)]
        step = self.title if request.is_for_title else step
        step = step(request) if callable(step) else step
        return step if isinstance(step, list) else [step]

    async def _list(self, _):
        return web.json_response({"object": "list", "data": [{"id": "listed", "object": "model"}]})

    async def _complete(self, http):
        with contextlib.suppress(ConnectionError):
            request = Request(await http.json(), http.headers.get("Authorization", "").removeprefix("Bearer "))
            (self.titles if request.is_for_title else self.requests).append(request)
            self.changed()
            parts = self._parts(request)
            if isinstance(parts[0], Failure):
                headers = {"Retry-After": parts[0].retry_after} if parts[0].retry_after else {}
                body = {"error": {"message": parts[0].message}}
                return web.json_response(body, status=parts[0].status, headers=headers)
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(http)
            await self._stream(response, parts, prompt_tokens=http.content_length // 4)
            return response
        return web.Response()

    async def _stream(self, response, parts, prompt_tokens):
        async def send(delta, finish_reason=None, **extra):
            chunk = {"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}], **extra}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        calls = 0
        for part in parts:
            match part:
                case str():
                    await send({"content": part})
                case Tool(name, arguments):
                    function = {"name": name, "arguments": json.dumps(arguments)}
                    call = {
                        "index": calls,
                        "id": f"call_{next(self._call_ids)}",
                        "type": "function",
                        "function": function,
                    }
                    await send({"tool_calls": [call]})
                    calls += 1
                case Pause(seconds):
                    await asyncio.sleep(seconds)
                case Hold():
                    part.reached = True
                    self.changed()
                    await part.released.wait()
                case Failure(_, message):
                    await response.write(f"data: {json.dumps({'error': {'message': message}})}\n\n".encode())
                    return
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 10, "total_tokens": prompt_tokens + 10}
        await send({}, "tool_calls" if calls else "stop", usage=usage)
        await response.write(b"data: [DONE]\n\n")
