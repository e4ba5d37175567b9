"""Compare Roadie's requests with Discord's OpenAPI description, if ROADIE_TEST_DISCORD_SPEC names a copy of it."""

import json
import os
import re
from functools import cache
from pathlib import Path

PATH = os.environ.get("ROADIE_TEST_DISCORD_SPEC")


def problems(method, path, query, body, media_type):
    """`body` is None if there is none. For a form with files, it is what `payload_json` holds."""
    template, values = _route(method.lower(), path)
    if not template:
        return ["there is no such operation"]
    item = _spec()["paths"][template]
    operation, found = item[method.lower()], []
    declared = [*item.get("parameters", ()), *operation.get("parameters", ())]
    for where, given in (("path", values), ("query", query)):
        known = {it["name"]: it for it in declared if it["in"] == where}
        found += [f"{name} is missing" for name, it in known.items() if it.get("required") and name not in given]
        for name, text in given.items():
            if name not in known:
                found.append(f"{name} is not a parameter")
                continue
            schema = known[name]["schema"]
            found += _errors(int(text) if schema.get("type") == "integer" else text, schema)
    wanted = operation.get("requestBody", {})
    if body is None:
        return found + ["the body is missing"] * wanted.get("required", False)
    if media_type not in wanted.get("content", ()):
        return [*found, f"it takes no {media_type}"]
    return found + _errors(body, wanted["content"]["application/json"]["schema"])


def _route(method, path):
    """A literal segment, such as @me, goes before a parameter."""
    for template, item in sorted(_spec()["paths"].items(), key=lambda pair: pair[0].count("{")):
        if method in item and (found := re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path)):
            return template, found.groupdict()
    return "", {}


def _errors(value, schema):
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    error = best_match(Draft202012Validator(schema | {"components": _spec()["components"]}).iter_errors(value))
    return [f"{error.json_path}: {error.message}"] if error else []


@cache
def _spec():
    """The description lets any object have other keys, which would hide a misspelt one."""

    def closed(it):
        return {"additionalProperties": False, **it} if it.get("type") == "object" and "properties" in it else it

    return json.loads(Path(PATH).read_text(), object_hook=closed)
