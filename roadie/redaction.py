"""Keep known secrets out of text, also when the text arrives in pieces."""

from collections.abc import Iterable

from roadie.wording import literal

MASK = "[redacted]"
SHORTEST_SECRET = 8  # Masking anything shorter would mangle ordinary words.


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets: list[str] = []
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        known = {secret for secret in (*self._secrets, *secrets) if len(secret) >= SHORTEST_SECRET}
        known |= {literal(secret) for secret in secrets if secret in known}  # Text may be escaped before it gets here.
        self._secrets = sorted(known, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def doubtful_from(self, text: str) -> int:
        """The position from which the end of `text` could be the beginning of a secret."""
        earliest = len(text)
        for secret in self._secrets:
            start = text.find(secret[0], max(0, len(text) - len(secret) + 1), earliest)
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1, earliest)
            if start >= 0:
                earliest = start
        return earliest


class RedactedStream:
    """Holds back the end of the text for as long as the next piece could complete a secret."""

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._held = ""

    def feed(self, piece: str) -> str:
        text = self._held + piece
        # A piece may also end in the middle of an emoji, with the first half of a surrogate pair.
        half = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
        text = self._redact(well_formed(text.removesuffix(half)))
        safe = self._redact.doubtful_from(text)
        self._held = text[safe:] + half
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return well_formed(held)


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which JSON can carry but UTF-8 cannot."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
