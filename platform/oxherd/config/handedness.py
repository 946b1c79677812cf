"""Which class names say that a mirror image belongs to another class, or to none."""

import re
import unicodedata
from collections.abc import Sequence

# One such name is enough: flipped, a `turn_left` sign is no longer one, whether or not `turn_right` is a class.
ONE_SIDE = (
    r"\b(left|right)(wards?|most|hand(ed)?)?\b(?! (whales?|of way|angles?|luggage|overs?)\b)|clockwise"
    r"|[左右←→⬅➡]|왼|오른|좌회전|우회전|시계 ?방향|时针|時針|時計回り"
)
# These have other meanings too, such as chain links or a western gull, so they count only where both are there.
BOTH_SIDES = [
    ("l", "r"),
    ("lh", "rh"),
    ("lt", "rt"),
    ("fl", "fr"),  # the wheels and doors of a car
    ("lf", "rf"),
    ("cw", "ccw|acw"),
    ("port", "starboard"),
    ("(north|south)?east(bound|wards?)?", "(north|south)?west(bound|wards?)?"),
    ("ne|se", "nw|sw"),
    (r"link(s\w*|e[mnrs]?)", r"recht(s\w*|e[mnrs]?)"),  # German, Dutch
    ("gauches?", "droite?s?"),
    ("izq(uierd[ao]s?)?", "der(ech[ao]s?)?|dcha"),
    ("esquerd[ao]s?", "direit[ao]s?"),
    ("sinistr[aeio]|sx", "destr[aeio]|dx"),
    (r"vänster\w*|venstre\w*", r"höger\w*|højre\w*|høyre\w*"),
    (r"vasen|vasem\w+", r"oikea\w*"),
    (r"(w|v|na|do)?le[wv][aáoyýeé]", r"(w|v|na|do)?pra[wv][aáoyýeé]"),  # Polish, Czech
    (r"(на|в|с)?л[еі]в\w+", r"(на|в|с)?прав\w+"),  # noqa: RUF001 - Russian, Ukrainian
    ("sola?", "sağa?|saga?"),  # Turkish
    ("kiri", "kanan"),  # Indonesian
    ("trái|trai", "phải|phai"),  # Vietnamese
    (r"αριστερ\w+", r"δεξ[ιί]\w*"),
    (r"\w*(يسار|يسر)\w*", r"\w*(يمين|يمن)\w*"),
    (r"\w*שמאל\w*", r"\w*ימי[ןנ]\w*"),
    (r".*ซ้าย.*", r".*ขวา.*"),
]
CHARACTER_WORDS = r"\b(letters?|digits?|numbers?|num|numeral|char|character|capital|(upper|lower)( ?case)?)\b"
DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def handed_names(names: Sequence[str]) -> list[str]:
    """Those that say left or right, or are letters or digits, in their order."""
    words = {name: _words(name) for name in names}
    handed = {name for name in names if re.search(ONE_SIDE, words[name])}
    for pair in BOTH_SIDES:
        left, right = ({name for name in names if re.search(rf"\b({side})\b", words[name])} for side in pair)
        if left and right and left != right:
            handed |= left | right
    for name in names:  # without a break between the words, as in `turnleft`
        for side, other_side in (("left", "right"), ("right", "left")):
            if side in words[name] and words[name].replace(side, other_side) in words.values():
                handed.add(name)
    characters = {name for name in names if _is_a_character(words[name])}
    if len(characters) > 1:  # a lone `x` or `0` is a placeholder
        handed |= characters
    return [name for name in names if name in handed]


def _words(name: str) -> str:
    """`LEye_2` gives `l eye 2`."""
    breaks = r"[-_\s./:,()]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)"
    return " ".join(re.sub(breaks, " ", unicodedata.normalize("NFKC", name)).lower().split())


def _is_a_character(words: str) -> bool:
    """One Chinese character or Korean syllable is a whole word, and no letter."""
    text = re.sub(CHARACTER_WORDS, "", words).strip()
    is_letter = len(text) == 1 and "LETTER" in unicodedata.name(text, "")
    return is_letter or text.isdecimal() or text in DIGIT_NAMES
