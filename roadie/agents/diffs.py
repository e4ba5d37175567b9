"""Show an edit to the person who is asked about it."""

from collections.abc import Iterable


def replacements(pairs: Iterable[tuple[object, object]]) -> str:
    """Each replaced text and its replacement, whole."""
    return "\n@@\n".join(
        "\n".join(sign + line for sign, text in zip("-+", pair, strict=True) for line in str(text).splitlines())
        for pair in pairs
    )
