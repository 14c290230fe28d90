"""The result with which a script accepts an elicitation."""

from mcpd.schemas import unknown_keys
from mcpd.schemas.schema import Schema
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError


def take_next(answers: list[str], question: str) -> str:
    """The content for this question. The last one stays, and serves all further questions."""
    content = answers.pop(0) if len(answers) > 1 else answers[0]
    _check_spelling(question, content)
    return content


def is_address(question: str) -> bool:
    """Whether an elicitation is a URL to open. No answer that was given beforehand fits that."""
    return jsontext.member(question, "mode") == '"url"'


def acceptance(question: str, content: str) -> dict[str, object]:
    """`question` is the elicitation's params. Its schema's defaults fill what `content` lacks."""
    if is_address(question):
        return {"action": "accept"}
    filled: dict[str, object] = {**jsontext.members(content)}
    requested = jsontext.member(question, "requestedSchema") or "{}"
    schema = Schema.of(jsontext.loads(requested, exact=True))
    for name in schema.names():
        # An answer cannot hold null, which is how pydantic writes "no default".
        defaults = [
            value for value in schema.member(name).values_of("default") if value is not None
        ]
        if defaults:
            filled.setdefault(name, defaults[0])
    return {"action": "accept", "content": filled}


def _check_spelling(question: str, content: str) -> None:
    """For an answer that was given beforehand. A default would take a misspelt key's place.

    Other keys that the question does not list are no fault, as one answer may serve several.
    """
    requested = jsontext.loads(jsontext.member(question, "requestedSchema") or "{}")
    try:
        unknown_keys.check(jsontext.loads(content), Schema.of(requested))
    except unknown_keys.NearMiss as miss:
        raise McpdError(
            f"the question has no field '{miss.given}'; did you mean '{miss.meant}'? "
            "It was not answered"
        ) from None


def check_answer(content: dict[str, object], requested: object) -> None:
    """A question is asked only once, and an answer that its server refuses can end the call."""
    schema = Schema.of(requested)
    for name in schema.required():
        if name not in content and not schema.member(name).values_of("default"):
            raise McpdError(f"the question requires {name}, which the answer lacks")
    for name, value in content.items():
        field = schema.member(name)
        is_closed = all(variant.choices() for variant in field.variants())
        if is_closed and value not in field.choices():
            raise McpdError(f"{name} must be one of {jsontext.dumps(field.choices())}")
