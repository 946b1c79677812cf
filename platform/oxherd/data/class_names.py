"""When two names mean one class: the rule for `prepare`, for scoring and for starting weights."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

# Only what stands between two words. Anywhere else a hyphen is a sign, as in `B-` and `below -5`.
_SEPARATOR = re.compile(r"(?<=[^\W_])( - |[ -])(?=[^\W_])")
_ENDS_IN_LONE_LETTER = re.compile(r"(^|[\W_])[^\W\d_]$")


def normalised_spelling(text: str) -> str:
    """macOS stores accents as separate characters, and pasted text brings no-break spaces. Both look the same."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


class ClassNames:
    """Finds a class by any spelling of its name: `white-pawn`, `White Pawn` or `WhitePawn`."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self._by_key: defaultdict[str, list[int]] = defaultdict(list)
        for name in names:
            self.append(name)

    def append(self, name: str) -> int:
        self._by_key[_key(name)].append(len(self.names))
        self.names.append(name)
        return len(self.names) - 1

    def find(self, name: str) -> int | None:
        """The index of the name itself, or else of another spelling."""
        indices = [index for index in self._by_key.get(_key(name), ()) if not _are_two_letters(name, self.names[index])]
        return min(indices, key=lambda i: (self.names[i] != name, self.names[i][-1:] != name[-1:]), default=None)


def match_classes(wanted: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """Index in `wanted` -> index in `known`. Several spellings in `wanted` may share one class."""
    matches = enumerate(map(ClassNames(known).find, wanted))
    return {index: match for index, match in matches if match is not None}


def _key(name: str) -> str:
    """Lower case without word separators. One between digits stays, because `1-2` is not `12`."""
    text = re.sub(r"(?<=[^\s_])[\s_]+(?=[^\s_])", " ", normalised_spelling(name).strip().lower())
    return _SEPARATOR.sub(lambda gap: " " if (text[gap.start() - 1] + text[gap.end()]).isdigit() else "", text)


def _are_two_letters(first: str, second: str) -> bool:
    """Case is all that tells `a` from `A`, or `letter_a` from `letter_A`, in a set of letters or chess pieces."""
    first, second = normalised_spelling(first).strip(), normalised_spelling(second).strip()
    return first != second and first[:-1] == second[:-1] and bool(_ENDS_IN_LONE_LETTER.search(first))
