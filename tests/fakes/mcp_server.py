"""A small MCP server on standard input and output. Its tools leave a file named after them in the working directory."""

import json
import sys
from pathlib import Path

PAGES = {
    None: {"prompts": [{"name": "Daily Plan"}], "nextCursor": "2"},
    "2": {"prompts": [{"name": "greet", "arguments": [{"name": "who", "required": True}, {"name": "how"}]}]},
}


def result(method, params):
    match method:
        case "initialize":
            about = {"capabilities": {"tools": {}, "prompts": {}}, "serverInfo": {"name": "notes", "version": "1"}}
            return {"protocolVersion": params["protocolVersion"], **about}
        case "tools/list":
            return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("look", "wipe")]}
        case "tools/call":
            Path(params["name"]).touch()
            return {"content": [{"type": "text", "text": f"did {params['name']}"}]}
        case "prompts/list":
            return PAGES[params.get("cursor")]
        case "prompts/get":
            text = " | ".join([f"/{params['name']}", *params["arguments"].values()])
            return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
    return {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            answer = result(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": answer}), flush=True)
