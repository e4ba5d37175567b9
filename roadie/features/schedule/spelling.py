"""Read a time, a cron expression or an interval as people write them. Whatever would take a guess is an error."""

import re
import zoneinfo
from datetime import UTC, date, datetime, time, timedelta

from roadie.errors import UsageError
from roadie.features.schedule.when import Schedule, readable
from roadie.wording import one_line

LONGEST = 200
FARTHEST_S = 10 * 366 * 86400
EXAMPLES = 'Write it like "in 20m", "tomorrow 9am", "2031-03-04 09:00", "every 2h" or "0 9 * * mon-fri".'

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = re.compile(
    r"(\d+(?:\.\d+)?|^an? |^) ?(s|sec(?:ond)?s?|m|min(?:ute)?s?|h|h(?:ou)?rs?|d|days?|w|weeks?)(?![a-z])"
)
_CRON = re.compile(r"[\d*,/-]+ [\d*,/-]+ [\dlw*,/?-]+( [\w*,/#?-]+){1,4}")
_ISO = re.compile(r"\d{4}-?\d\d-?\d\d[t ]\d\d:?\d\d(:?\d\d(\.\d+)?)?(z|[+-]\d\d(:?\d\d)?)?")
_CLOCK = re.compile(
    r"(?:\bat )?(?<![\d:.+-])(?:(\d\d?)(?:[:.](\d\d))? ?([ap])\.?m\b\.?|(\d\d?):(\d\d)(?::(\d\d))?(?!\d)|\b(noon)\b)"
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class _Unclear(Exception):
    """Its text goes on from the words that were given."""


def parse(text: str, zone: str, now: float) -> Schedule:
    zone, words = zone_named(zone), " ".join(text[: LONGEST + 1].lower().split())
    try:
        if len(text) > LONGEST:
            raise _Unclear(f"is over the limit of {LONGEST} characters.")
        schedule = _schedule(_NICKNAMES.get(words, words), zone, now)
        if schedule.first_at > now + FARTHEST_S:
            raise _Unclear("is more than ten years away.")
        if schedule.after(now) is None:
            raise _Unclear("never comes." if schedule.cron else f"is in the past: {readable(schedule.first_at, zone)}.")
    except _Unclear as error:
        raise UsageError(f'"{one_line(text, 60)}" {error}') from None
    except (ValueError, OverflowError):
        raise UsageError(f'"{one_line(text, 60)}" is not a time that Roadie can read. {EXAMPLES}') from None
    return schedule


def missed(word: str | None) -> str | None:
    if word is not None and word.lower() not in ("run", "skip"):
        raise UsageError("--missed must be run or skip.")
    return word and word.lower()


def zone_named(name: str) -> str:
    """The proper spelling of a zone; with no name, this machine's."""
    if not name:
        import tzlocal

        try:
            name = tzlocal.get_localzone_name() or "UTC"
        except (LookupError, ValueError, OSError):
            raise UsageError("This machine's time zone has no name. Give one, such as --tz Europe/Berlin.") from None
    try:
        return zoneinfo.ZoneInfo(name).key
    except (LookupError, ValueError, OSError):
        known = {it.lower(): it for it in zoneinfo.available_timezones()}
    if found := known.get(name.strip().lower().replace(" ", "_")):
        return found
    raise UsageError(f'There is no time zone "{one_line(name, 60)}". Give one such as Europe/Berlin or UTC.')


def _schedule(words: str, zone: str, now: float) -> Schedule:
    if words.startswith(("every ", "@every ")):
        if (every_s := _duration_s(words.partition(" ")[2]) or 0) < 1:
            raise _Unclear('is not an interval such as "every 2h". For a time of day use cron, such as "0 9 * * *".')
        return Schedule(zone, first_at=now + every_s, every_s=every_s)
    if _CRON.fullmatch(words) and ("*" in words or len(words.split()) == 5):
        return _cron(words, zone, now)
    if (delay_s := _duration_s(re.sub(r"^(in |\+)| from now$", "", words))) is not None:
        if not words.startswith(("in ", "+")) and not words.endswith("from now"):
            raise _Unclear(f'is ambiguous. Write "in {words}" or "every {words}".')
        return Schedule(zone, first_at=now + delay_s)
    if words == "now" or words.endswith(" ago"):
        raise _Unclear("is in the past.")
    local = zoneinfo.ZoneInfo(zone)
    if _ISO.fullmatch(words):
        moment = datetime.fromisoformat(words.upper())
    else:
        moment = _in_words(words, datetime.fromtimestamp(now, local).replace(tzinfo=None))
    return Schedule(zone, first_at=moment.timestamp() if moment.tzinfo else _only_instant(moment, local))


def _duration_s(words: str) -> float | None:
    if not words or _AMOUNT.sub("", words).replace("and", "").strip(" ,"):
        return None
    amounts = _AMOUNT.findall(words)
    return sum(float(number if number[:1].isdigit() else 1) * _UNITS_S[unit[0]] for number, unit in amounts)


def _cron(words: str, zone: str, now: float) -> Schedule:
    from cronsim import CronSim, CronSimError

    if len(words.split()) != 5:
        raise _Unclear("is not a cron expression, which has five fields: minute, hour, day, month and weekday.")
    try:
        CronSim(words, datetime.fromtimestamp(now, UTC))
    except CronSimError as error:
        raise _Unclear(f"is not a valid cron expression: {str(error).lower()}.") from None
    return Schedule(zone, cron=words)


def _in_words(words: str, now: datetime) -> datetime:
    if not (found := _CLOCK.search(words)):
        raise _Unclear(f"has no time of day, such as 9am or 21:00. {EXAMPLES}")
    clock = _clock(found)
    day = f"{words[: found.start()]} {words[found.end() :]}".strip(" ,").removeprefix("on ")
    if _CLOCK.search(day):
        raise _Unclear("is ambiguous: it has two times of day.")
    today = datetime.combine(now, clock)
    if not day:
        return today if today > now else today + timedelta(days=1)
    if re.search(r"\b(next|last|this)\b", day):
        raise _Unclear("is ambiguous. Give the date, or the weekday alone.")
    for number, name in enumerate(_WEEKDAYS):
        if len(day) >= 3 and name.startswith(day):
            coming = today + timedelta(days=(number - now.weekday()) % 7)
            return coming if coming > now else coming + timedelta(days=7)
    return datetime.combine(_date(day, now.date()), clock)


def _clock(found: re.Match[str]) -> time:
    hour_12, minute_12, half, hour, minute, second, noon = found.groups()
    if noon:
        return time(12)
    if not half:
        return time(int(hour), int(minute), int(second or 0))
    if not 1 <= int(hour_12) <= 12:
        raise ValueError(hour_12)
    return time(int(hour_12) % 12 + 12 * (half == "p"), int(minute_12 or 0))


def _date(words: str, today: date) -> date:
    if found := re.fullmatch(r"(\d{4})[./-](\d\d?)[./-](\d\d?)", words):
        return date(*map(int, found.groups()))
    if found := re.search(r"(?<![\d./-])(\d\d?)[./ -](\d\d?)(?!\d)", words):
        first, second = map(int, found.groups())
        if first != second and max(first, second) <= 12:
            raise _Unclear("is ambiguous: either number could be the month. Name the month, or write YYYY-MM-DD.")
    import dateparser

    settings = {
        "RELATIVE_BASE": datetime.combine(today, time()) + timedelta(hours=12),
        "TIMEZONE": "UTC",  # Only the date is wanted, so the machine's own zone must have no say.
        "PREFER_DATES_FROM": "future",
        "REQUIRE_PARTS": ["day", "month"],
        "PARSERS": ["relative-time", "absolute-time"],
    }
    if not (moment := dateparser.parse(words, languages=["en"], settings=settings)):
        raise ValueError(words)
    if moment.tzinfo:
        raise _Unclear("names a time zone. Give that apart from the time, as with --tz America/New_York.")
    is_today = (moment.month, moment.day) == (today.month, today.day) and not re.search(r"\d{4}|year", words)
    day = today if is_today else moment.date()  # Preferring the future, dateparser would put it off for a year.
    if any(re.search(rf"\b{name[:3]}({name[3:]})?\b", words) for name in _WEEKDAYS if name != _WEEKDAYS[day.weekday()]):
        raise _Unclear(f"is ambiguous: {day} is a {day:%A}.")
    return day


def _only_instant(moment: datetime, zone: zoneinfo.ZoneInfo) -> float:
    first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.timestamp() > second.timestamp():
        raise _Unclear(f"does not exist in {zone.key}: the clocks skip it.")
    if first.timestamp() < second.timestamp():
        raise _Unclear(
            f"is ambiguous: it comes twice in {zone.key}. Write {first.isoformat()} or {second.isoformat()}."
        )
    return first.timestamp()
