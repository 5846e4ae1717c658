"""The type and range of every recipe key. `docs/parser/training.md` says what each means."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from semiparse_models.recipes import PROJECTIVE_SYSTEMS, SYSTEMS

Fraction = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(gt=0, le=2**63 - 1)]
Size = Annotated[int, Field(gt=0, le=100_000)]
Word = Annotated[str, Field(pattern=r"^\S+$")]
Language = Annotated[str, Field(pattern=r"^[a-z]{2,3}$")]
LabelGroups = Annotated[list[list[Word]], Field(max_length=4)]  # A head's automaton has 2^groups states.


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class HashedSettings(StrictModel):
    buckets: Annotated[int, Field(gt=0, le=2**32)]
    size: Size
    dropout: Fraction


class TransformerSettings(StrictModel):
    name: str
    learning_rate: PositiveFloat
    freeze: list[str]


class NetworkSettings(StrictModel):
    tag_size: Size
    lstm_layers: Annotated[int, Field(gt=0, le=100)]
    lstm_size: Size
    arc_size: Size
    span_size: Size
    boundary_size: Size
    sibling_size: Size
    label_size: Size
    dropout: Fraction


class TrainingSettings(StrictModel):
    learning_rate: PositiveFloat
    betas: Annotated[list[Fraction], Field(min_length=2, max_length=2)]
    epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat
    anchor: NonNegativeFloat = 0.0
    warmup: Fraction
    clip: PositiveFloat
    update_words: Count
    cost: NonNegativeFloat
    span_cost: NonNegativeFloat
    charge: Literal["spurious", "missed", "both"] = "spurious"
    tagging_weight: NonNegativeFloat
    convention: Literal["conll18", "ud-nopunct", "ptb", "ctb"] = "conll18"
    ignore_subtypes: bool = False
    batch_words: Count = 2000
    batch_cells: Count = 16_000_000
    max_words: Count = 500
    max_train_words: Annotated[int, Field(ge=0, le=2**63 - 1)] = 0
    unlabelled_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    checkpoint_minutes: NonNegativeFloat = 10


class TaggerSettings(StrictModel):
    columns: list[Literal["LEMMA", "UPOS", "XPOS", "FEATS"]]
    size: Size = 192
    weight: PositiveFloat = 0.5


class SegmenterSettings(StrictModel):
    buckets: Annotated[int, Field(gt=0, le=2**32)] = 65_536
    size: Size = 32
    lstm_layers: Annotated[int, Field(gt=0, le=100)] = 2
    lstm_size: Size = 80
    dropout: Fraction = 0.3
    learning_rate: PositiveFloat = 4e-3
    passes: Annotated[int, Field(gt=0, le=100)] = 2
    update_words: Count = 1000


class VariantSettings(StrictModel):
    capitals: Fraction = 0.06
    for_parser: bool = True
    text: Fraction = 0.3
    abbreviations: list[Word] = Field(default_factory=list)
    before_names: list[Word] = Field(default_factory=list)
    before_numbers: list[Word] = Field(default_factory=list)


class Recipe(StrictModel):
    version: Literal[1] = 1
    system: str
    loss: Literal["margin", "crf"]
    epochs: Count
    seed: Annotated[int, Field(ge=0, le=2**64 - 1)] = 1
    language: Language | None = None
    tags: bool
    save_as: Literal["float32", "float16"] = "float32"
    plain_spelling: bool = False
    at_most_one: LabelGroups = [["nsubj", "nsubj:*", "csubj", "csubj:*", "!*:outer"], ["obj", "obj:*"]]
    hashed: HashedSettings | None = None
    transformer: TransformerSettings | None = None
    network: NetworkSettings
    training: TrainingSettings
    tagger: TaggerSettings | None = None
    segmenter: SegmenterSettings | None = None
    variants: VariantSettings | None = None

    @property
    def is_projective(self) -> bool:
        return self.system in PROJECTIVE_SYSTEMS

    @field_validator("system")
    @classmethod
    def _is_a_system(cls, system: str) -> str:
        if system not in SYSTEMS:
            raise ValueError(f"{system!r} is not one of {', '.join(SYSTEMS)}")
        return system

    @model_validator(mode="after")
    def _has_one_embedder(self) -> Self:
        if (self.hashed is None) == (self.transformer is None):
            raise ValueError("exactly one of the tables [hashed] and [transformer] is needed")
        return self

    @model_validator(mode="after")
    def _does_not_read_predicted_tags(self) -> Self:
        if self.tags and self.tagger and not {"UPOS", "XPOS"}.isdisjoint(self.tagger.columns):
            raise ValueError("a model cannot both read tags and predict UPOS or XPOS: set tags = false")
        if self.tags and self.segmenter:
            raise ValueError("a model with a segmenter parses raw text, which has no tags: set tags = false")
        return self


def describe_validation_error(error: ValidationError) -> str:
    """List the problems by dotted key. Unknown keys come first, as a typo also causes a missing key."""
    wording = {"extra_forbidden": "unknown key", "missing": "missing key"}
    problems = []
    for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
        key = ".".join(map(str, problem["loc"]))
        message = wording.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        if problem["type"] == "less_than_equal":
            message = f"over the limit of {problem['ctx']['le']:,}"
        problems.append(f"{key}: {message}" if key else message)
    return "; ".join(problems)
