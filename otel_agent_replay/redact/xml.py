"""Finds secrets in XML elements. Those in attributes read as assignments, or as pairs."""

from collections.abc import Iterator

from ..config.redaction import PATTERNS
from .fields import RULE
from .findings import SecretMatch
from .names import is_secret_label, is_secret_name
from .pairs import SecretField, names_secret, paired
from .shapes import compiled
from .vault import is_wordy

_ENTITIES = (("&lt;", "<"), ("&gt;", ">"), ("&quot;", '"'), ("&apos;", "'"), ("&amp;", "&"))


def find_in_elements(text: str) -> Iterator[SecretMatch]:
    """Yield the content of each element whose tag, `name` attribute or preceding `<name>` is secret."""
    previous_name = ""
    for element in compiled(PATTERNS["xml_element"]).finditer(text):
        group = element.lastindex or 0
        tag, content = element[1], element[group]
        label = previous_name if tag.lower() in ("value", "string") else ""
        previous_name = content if tag.lower() in ("name", "key") else ""
        if attribute := element[2] and compiled(PATTERNS["xml_name"]).search(element[2]):
            label = attribute[1]
        if is_secret_name(tag) or (is_secret_label(tag) and len(content) > 2 and not is_wordy(content)):
            field = paired(tag, content) and SecretField(tag, RULE)
        else:
            is_caption = is_wordy(content) and is_secret_label(content)
            field = paired(label, content) if names_secret(label) and not is_caption else None
        if field and not compiled(PATTERNS["template"]).fullmatch(content):
            for found in field.find(content):
                secret = found.secret if group == 3 else _unescaped(found.secret)
                yield found._replace(secret=secret).shifted(element.start(group))


def _unescaped(text: str) -> str:
    for entity, character in _ENTITIES:
        text = text.replace(entity, character)
    return text
