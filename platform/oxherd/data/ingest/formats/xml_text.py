"""The one XML reader. Entities are refused, never expanded."""

import re
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from oxherd.errors import OxherdError


class BrokenXmlError(OxherdError):
    pass


def parse_xml(content: bytes, file_name: str) -> Element:
    """Tag names come back in lower case, without namespaces."""
    try:
        root: Element = ElementTree.fromstring(content.lstrip())
    except DefusedXmlException as error:
        raise OxherdError(f"{file_name} declares XML entities, which are never expanded. Remove them.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise BrokenXmlError(f"{file_name} is not valid XML: {error}. Fix it, and save it as UTF-8.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def root_tag(head: bytes) -> str:
    """The first tag in the start of a file."""
    match = re.search(rb"<(?:!DOCTYPE\s+)?(?:\w+:)?(\w+)", re.sub(rb"<!--.*?(-->|\Z)", b"", head, flags=re.DOTALL))
    return match[1].decode().lower() if match else ""
