"""Give each turn the host's notes on whoever is speaking, from memory/PERSON_ID.md in the data directory."""

from urllib.parse import quote


def register(roadie):
    folder = roadie.settings.data_dir / "memory"

    def recall(sections, context):
        path = folder / f"{quote(context.person_id, safe=':@')}.md"
        return [*sections, {"id": "memory", "content": path.read_text("utf-8-sig")}] if path.exists() else sections

    roadie.add_filter("context_sections", recall)
