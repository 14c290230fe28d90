"""Reads the arguments of `call`, `prompt` and `job answer` from a command line and from files."""

from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# Each argument's key, form and value, as `mcpd.schemas.arguments` describes them.
Given = list[tuple[str, str, str]]


class Files:
    """Reads the files of one command line, on which stdin may be named only once."""

    def __init__(self, *, raw: bool = False) -> None:
        self._raw = raw
        self._has_read_stdin = False

    def _bytes(self, source: str, what: str) -> bytes:
        from mcpd import inputs

        if not source:
            raise McpdError(f"{what} names no file")
        if source == "-":
            if self._has_read_stdin:
                raise McpdError("only one argument can come from stdin")
            self._has_read_stdin = True
        return inputs.read_bytes(source)

    def _decoded(self, source: str, what: str) -> str:
        from mcpd import inputs
        from mcpd.wire import text

        return text.decode(self._bytes(source, what), inputs.name_of(source))

    def text(self, source: str, key: str) -> str:
        from mcpd import inputs
        from mcpd.wire import text

        data = self._bytes(source, f"{key}@")
        try:
            return data.decode() if self._raw else text.decode(data, inputs.name_of(source))
        except UnicodeDecodeError as error:
            fault = f"{source}: byte {error.start + 1} is not valid UTF-8"
        except McpdError as error:
            fault = str(error)
        raise McpdError(f"{fault}; --base64 {key}={source} sends any bytes")

    def base64(self, source: str, key: str) -> str:
        from binascii import b2a_base64

        return b2a_base64(self._bytes(source, f"--base64 {key}="), newline=False).decode()

    def json(self, text: str, what: str) -> jsontext.Verbatim:
        """`text` is JSON, or `@FILE`."""
        if text.startswith("@"):
            what = f"{what} ({text})"
            text = _without_comments(self._decoded(text[1:], what))
        elif not text.isascii():
            from mcpd.wire.text import without_bom

            text = without_bom(text)
        try:
            jsontext.check(text)
        except jsontext.BadJson as bad:
            raise McpdError(f"{what} is not valid JSON: {bad} at {bad.place(text)}") from None
        return jsontext.one_line(text)

    def json_object(self, text: str, what: str) -> jsontext.Verbatim:
        value = self.json("@-" if text == "-" else text, what)
        if not value.startswith("{"):
            raise McpdError(f"{what} must be a JSON object")
        return value


def _without_comments(text: str) -> str:
    """No line of JSON begins with `#` or `//`. Emptying one keeps the numbers of the others."""
    lines = text.split("\n")
    return "\n".join("" if line.lstrip().startswith(("#", "//")) else line for line in lines)


def require_utf8(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise McpdError(f"{what} is not valid UTF-8") from None


def gather(
    words: "Sequence[str]",
    whole: str | None,
    files: Files | None = None,
    binaries: "Sequence[str]" = (),
) -> Given:
    """`whole` is the value of `--args`, and `binaries` are those of `--base64`."""
    files = files or Files()
    given: Given = []
    if whole is not None:
        given.append(("", "object", files.json_object(whole, "--args")))
    for word in words:
        key, separator, rest = _split(word)
        if separator == "=":
            given.append((key, "text", rest))
        elif separator == ":=":
            given.append((key, "json", files.json(rest, key)))
        else:
            given.append((key, "string", files.text(rest, key)))
    for word in binaries:
        key, _, source = word.partition("=")
        if not key or not source:
            raise McpdError(f"--base64 takes KEY=FILE, not '{word[:80]}'")
        given.append((key, "string", files.base64(source, key)))
    # The values travel as strings, and `dumps` would write a `Verbatim` one bare.
    return [(key, form, str(value)) for key, form, value in given]


def _split(word: str) -> tuple[str, str, str]:
    """At the first separator, so that `to=a@b.org` is text."""
    require_utf8(word, "an argument")
    found = [
        (word.find(separator), separator) for separator in (":=", "=", "@") if separator in word
    ]
    if not found or min(found)[0] == 0 or word.startswith('{"'):
        hint = "; a whole object goes in --args" if word.startswith(("{", "@")) else ""
        raise McpdError(
            f"'{word[:80]}' is no argument: write key=text, key:=JSON or key@FILE{hint}"
        )
    return word.partition(min(found)[1])


def flat(given: Given) -> dict[str, str]:
    """The arguments of a prompt, which are not nested and have no types."""
    arguments: dict[str, str] = {}
    for key, form, value in given:
        if form == "object":
            arguments.update(jsontext.members(value))
        else:
            arguments[key] = jsontext.Verbatim(value) if form == "json" else value
    return arguments
