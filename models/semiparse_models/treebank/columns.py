"""The columns of a CoNLL file: the usual ten, or those that a CoNLL-U Plus file declares."""

from dataclasses import dataclass
from typing import Self

from semiparse_models.errors import InputError

_USUAL = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = _USUAL
BLANK = "_"
DECLARATION = "global.columns"

_OLDER_NAMES = {"UPOSTAG": UPOS, "XPOSTAG": XPOS, "CPOSTAG": UPOS, "POSTAG": XPOS}


@dataclass(frozen=True)
class Columns:
    names: tuple[str, ...] = _USUAL
    is_declared: bool = False

    @classmethod
    def declared(cls, text: str) -> Self:
        names = tuple(_OLDER_NAMES.get(name, name) for name in text.upper().replace(",", " ").split())
        for name in _USUAL:
            if names.count(name) > 1:
                raise InputError(f"{DECLARATION} names {name} twice")
            if name in (ID, FORM) and name not in names:
                raise InputError(f"{DECLARATION} names no {name} column")
        return cls(names, is_declared=True)

    def is_comment(self, line: str) -> bool:
        # Where another column comes before the ID, a word's line may start with a hash too.
        return line.startswith("#") and (self.names[0] == ID or "\t" not in line.rstrip())

    def split(self, line: str) -> list[str]:
        """One field for each column. An empty or missing field reads as `_`, and trailing tabs as nothing."""
        fields, width = line.split("\t"), len(self.names)
        if len(fields) == width and "" not in fields:
            return fields
        return [field or BLANK for field in fields[:width]] + [BLANK] * (width - len(fields))

    def tidy(self, line: str) -> str:
        return line.rstrip("\t") if self.is_comment(line) else "\t".join(self.split(line))


USUAL_COLUMNS = Columns()
