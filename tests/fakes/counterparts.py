"""Real counterparts on loopback: npm's oidc-provider, and the official MCP server behind a check of its tokens.

The MCP server has no authorization of its own, so `Counterparts` stands in front of it as the protected resource.
Its tools that fetch addresses or read the environment are never called.
"""

import html
import json
import re
import shlex
import subprocess
from collections import namedtuple
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import aiohttp
import requests
from aiohttp import web

from tests.fakes.loop import LoopServer

CACHE = Path(__file__).parents[2] / ".cache"
HARMLESS = ("echo", "get-sum", "get-tiny-image")
Use = namedtuple("Use", "account method tool")

PROGRAM = """
import net from "node:net";
const listen = net.Server.prototype._listen2, servers = [];
net.Server.prototype._listen2 = function (address, port, family, ...rest) {
  servers.push(this);
  return listen.call(this, "127.0.0.1", 0, 4, ...rest); // Left alone, the MCP server takes every interface.
};
const [say, found] = [console.log, {}];
console.log = console.info = () => {};
await import("@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js");
found.mcp = `http://127.0.0.1:${servers[0].address().port}/mcp`;
const { default: Provider } = await import("oidc-provider");
const { createServer } = await import("node:http");
for (const kind of ["device", "pkce"]) {
  const server = createServer().listen(0), on = { enabled: true };
  const provider = new Provider((found[kind] = `http://127.0.0.1:${server.address().port}`), {
    clients: [{ client_id: "mcp", client_secret: "dummy", grant_types: [], response_types: [], redirect_uris: [] }],
    features: {
      deviceFlow: { enabled: kind === "device" }, registration: on, revocation: on,
      introspection: { ...on, allowedPolicy: () => true },
      resourceIndicators: { getResourceServerInfo: (_, audience) => ({ scope: "tools", audience }) },
    },
  });
  provider.use(async (context, next) => {
    await next();
    if (context.body?.device_code) context.body.interval = 0.1;
    const { access_token, refresh_token, client_id } = context.body ?? {};
    const news = access_token ? { access_token, refresh_token, kind } : context.status === 201 && { client_id };
    if (news) await fetch(process.argv[1], { method: "POST", body: JSON.stringify(news) });
  });
  server.on("request", provider.callback());
}
say(JSON.stringify(found));
process.stdin.on("end", () => process.exit()).resume();
"""


class Counterparts(LoopServer):
    """`/device/mcp` and `/pkce/mcp` each have an authorization server. `/manual/mcp` has none."""

    def __init__(self):
        super().__init__()
        self.issued, self.clients, self.uses = [], [], []
        self.expired = set()
        """Access tokens to turn down, as if their time were up."""
        self.manual = {}
        """Accounts by token."""
        self.metadata = {}
        """Changes to what the protected resource says of itself."""
        self.app.router.add_post("/issued", self._note)
        self.app.router.add_get("/about/{kind}", self._describe)
        self.app.router.add_post("/{kind}/mcp", self._pass_on)

    def start(self):
        super().start()
        node = shlex.split((CACHE / "backends/pi/pi").read_text().splitlines()[1])[1]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [node, "--input-type=module", "-e", PROGRAM, f"{self.url}/issued"]
        self._node = subprocess.Popen(command, cwd=CACHE / "counterparts", env={}, **pipes)
        self.addresses = json.loads(self._node.stdout.readline())
        self._http = self.call(aiohttp.ClientSession)
        return self

    def stop(self):
        self.call(self._http.close)
        self._node.communicate(timeout=20)
        super().stop()

    def server(self, kind, name=None):
        return {"name": name or kind, "url": f"{self.url}/{kind}/mcp"}

    def is_live(self, issued):
        return any(self.call(self._inspect, issued["kind"], issued[it])["active"] for it in issued if "token" in it)

    def revoke(self, issued):
        """As the person would at the service. It must have been issued to the newest client."""

        async def post():
            form = {"token": issued["refresh_token"], **self.clients[-1]}
            async with self._http.post(f"{self.addresses[issued['kind']]}/token/revocation", data=form) as response:
                assert response.ok

        self.call(post)

    async def _inspect(self, kind, token):
        form = {"token": token, "client_id": "mcp", "client_secret": "dummy"}
        async with self._http.post(f"{self.addresses[kind]}/token/introspection", data=form) as response:
            return await response.json()

    async def _note(self, request):
        news = json.loads(await request.read())
        (self.clients if "client_id" in news else self.issued).append(news)
        self.changed()
        return web.Response()

    async def _describe(self, request):
        kind = request.match_info["kind"]
        about = {"authorization_servers": [self.addresses[kind]], "scopes_supported": ["tools"]}
        return web.json_response({"resource": self.server(kind)["url"], **about, **self.metadata})

    async def _account(self, kind, token):
        if kind == "manual" or not token or token in self.expired:
            return kind == "manual" and self.manual.get(token)
        found = await self._inspect(kind, token)
        return found.get("aud") == self.server(kind)["url"] and found["sub"]

    async def _pass_on(self, request):
        kind, message = request.match_info["kind"], await request.json()
        if not (account := await self._account(kind, request.headers.get("Authorization", "").removeprefix("Bearer "))):
            challenge = "Bearer" + f' resource_metadata="{self.url}/about/{kind}"' * (kind != "manual")
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        tool = message.get("params", {}).get("name")
        assert tool in (None, *HARMLESS)
        self.uses.append(Use(account, message.get("method"), tool))

        def passed(headers):
            return {
                name: it for name, it in headers.items() if name.lower().startswith(("mcp-", "accept", "content-t"))
            }

        async with self._http.post(self.addresses["mcp"], json=message, headers=passed(request.headers)) as answer:
            return web.Response(status=answer.status, body=await answer.read(), headers=passed(answer.headers))


def browse(text, account, decline=False):
    """Follow the link in a message and sign in. Returns the address that the browser is sent on to, if any."""
    address = html.unescape(re.search(r"\]\((http://127\.0\.0\.1:[^)]+)\)", text)[1])
    with requests.Session() as browser:
        browser.trust_env = False
        form, site = None, urlsplit(address).netloc
        while urlsplit(address).netloc == site:
            page = browser.request("POST" if form else "GET", address, data=form, allow_redirects=False)
            assert page.ok, page.text
            action, form = re.search(r'<form[^>]*action="([^"]+)"', page.text), None
            if page.is_redirect:
                address = urljoin(address, page.headers["Location"])
            elif not action or "op.deviceInputForm" in page.text:
                return None
            elif decline and "/interaction/" in address:
                address += "/abort"
            else:
                form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
                address, form = urljoin(address, action[1]), form | {"login": account, "password": "dummy"}
    return address
