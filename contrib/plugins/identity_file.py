"""Admit the people in a JSON file, and nobody else. The file is people.json in the data directory:

    {"slack:U012AB3CD": {"person_id": "ada", "capabilities": ["sessions", "shell"], "ttl_seconds": 60}}

If it is missing or broken, look-ups fail and nobody is admitted.
"""

import json


def register(roadie):
    path = roadie.settings.data_dir / "people.json"

    def person(known, context):
        entry = json.loads(path.read_bytes()).get(context.actor.person)
        return known if entry is None else {"allowed": True, **entry}

    roadie.add_filter("person", person)
