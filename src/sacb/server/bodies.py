"""The JSON of requests and replies. Only its shape is checked here: `Bandit` checks the values."""

from itertools import islice
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WithJsonSchema, model_validator

from sacb.live import validation
from sacb.live.cells import MAX_TAGS
from sacb.live.setup import MAX_SLOTS
from sacb.policies.multiscale.policy import MAX_ARMS, MAX_DIM

MAX_BODY_BYTES, MAX_BATCH, MAX_ID_LENGTH, MAX_TEXT_LENGTH = 4 * 2**20, 1_000, 256, 4_096
SMALL_BODY_BYTES, MAX_KEYS = 2**14, 2 * MAX_DIM
_MOST_FIELDS = 100
Row = TypeVar("Row")


def _described_later(name: str) -> WithJsonSchema:
    """A schema that depends on the bandit, and is put in by `openapi.document`."""
    return WithJsonSchema({"x-bandit": name})


_WholeId = Annotated[int, Field(ge=-(2**63), le=2**64)]
Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)] | _WholeId
# In a slate, a decision's id also ends in its slot, as in ":2".
DecisionId = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH + len(f":{MAX_SLOTS}"))] | _WholeId
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
Arm = Annotated[Text | int, _described_later("Arm")]
Arms = Annotated[list[Arm], Field(max_length=MAX_ARMS, fail_fast=True)]
# Without `fail_fast`, each wrong item would get an error of its own, which is far larger than the item.
Cells = Annotated[dict[Text, bool | int | float | Text | None], Field(fail_fast=True)]
_Tags = Annotated[list[Text | int], Field(max_length=MAX_TAGS, fail_fast=True)]
_Features = dict[Text, bool | int | float | Text | _Tags | None]
Context = Annotated[
    _Features,
    Field(max_length=MAX_KEYS, fail_fast=True),
    AfterValidator(validation.Context),
    _described_later("Context"),
]
Candidates = Annotated[dict[Text, Cells], Field(max_length=MAX_ARMS, fail_fast=True)]
Amounts = Annotated[dict[Text, float], Field(fail_fast=True)]
Batch = Annotated[list[Row], Field(max_length=MAX_BATCH, fail_fast=True)]
Ids = Batch[DecisionId]


class Request(BaseModel):
    # A misspelt key must not be taken for one that was left out.
    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _keep_few_keys(cls, given: Any) -> Any:
        """Pydantic makes an error for each unknown key, which takes long. The first few are enough."""
        is_long = isinstance(given, dict) and len(given) > _MOST_FIELDS
        return dict(islice(given.items(), _MOST_FIELDS)) if is_long else given


class Question(Request):
    context: Context
    eligible: Arms | Candidates | None = Field(
        None, description="The arms allowed, or each one's arm features by its name. By default, all."
    )


class Questions(Request):
    questions: Batch[Question]


class Decide(Question):
    id: Id | None = Field(None, description="Your own id, with which a retry returns the same decision.")
    unit: Id | None = Field(None, description="Whom the decision is for, such as a customer's id.")


Slots = Annotated[
    int | None,
    Field(
        ge=1, le=MAX_SLOTS, description="Choose this many distinct arms in order, or as many as are eligible."
    ),
]


class DecideOne(Decide):
    slots: Slots = None


class DecideBatch(Request):
    slots: Slots = None
    decisions: Batch[Decide] = Field(description="With all ids or none.")


class Identified(Request):
    id: DecisionId = Field(description="A decision's id.")


class Correction(Identified):
    reward: float


class Reward(Correction):
    event: Id | None = Field(None, description="Each event counts once, and a decision's events add up.")
    time: float | Annotated[str, Field(max_length=MAX_ID_LENGTH)] | None = Field(
        None, description="When it happened: seconds since 1970, or ISO text, in UTC unless it has a zone."
    )
    metric: Id | None = Field(
        None, description="Another outcome, such as unsubscribed, of which this is the value."
    )


class RewardBatch(Request):
    rewards: Batch[Reward]
    skip_expired: bool = Field(False, description="Skip rewards that come after the wait.")
    skip_unknown: bool = Field(False, description="Skip ids that no decision has, as after an erasure.")


class Corrections(Request):
    rewards: Batch[Correction]
    metric: Id | None = Field(None, description="Overwrite this outcome, and not the reward.")


class Voids(Request):
    ids: Ids


class NewArm(Request):
    name: Id
    cost: float | None = None
    attributes: Cells | None = None


class ArmUpdates(Request):
    arms: list[NewArm] = Field(
        max_length=MAX_ARMS, fail_fast=True, description="With all attributes or none."
    )
    retire_others: bool = Field(False, description="Make these the whole catalogue.")


class OldArm(Request):
    name: Arm | Arms


class NewFeature(Request):
    name: Id
    kind: Literal["number", "category", "tags", "text", "time"]


class Settings(Request):
    rewards: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    wait: float | None = Field(None, description="In seconds.")
    silence: float | Literal["ignore"] | None = None
    floor: float | None = None
    costs: Amounts | None = Field(None, description="Replaces the costs of all arms.")
    holdout: float | None = Field(None, description="The share of the units that always get the control.")
    control: Arm | None = None
    sticky: float | None = Field(None, description="For so many seconds, a unit gets the same decision back.")
    higher_is_better: Ids | None = Field(None, description="The metrics of which more is no harm.")
    caps: Amounts | None = Field(None, description="Each arm's largest share. Replaces all caps.")
    budget: float | None = Field(None, description="The most cost in each period.")
    period: float | None = Field(None, description="In seconds.")
    period_start: float | Text | None = Field(None, description="Any time at which a period begins.")
    stock: Amounts | None = Field(
        None, description="How often each arm may be given in all. Replaces all stock."
    )
    stock_until: float | Text | None = Field(None, description="The time until which the stock is to last.")


class Since(Request):
    since: float | Text = Field(description="The cursor of the last call, a time, or 0 for everything.")


class Erasure(Request):
    units: Ids
    rewrite: bool = Field(False, description="Rewrite even a large store, though decisions wait meanwhile.")


class Pruning(Request):
    before: Text = Field(description="A date or a time, as 2026-01-31.")


class Decision(BaseModel):
    id: str
    arm: str
    probability: float
    holdout: bool = Field(
        False, description="Whether the unit is held out. Only a bandit with a holdout says."
    )


class Answer(Decision):
    slots: list[Decision] | None = Field(
        None, description="With slots, one for each. The other keys are the first's."
    )


class Answers(BaseModel):
    decisions: list[Answer]


class Count(BaseModel):
    count: int = Field(description="The rows that were new, changed or removed. A retry gives 0.")


class Erased(Count):
    remains: str | None = Field(None, description="What may be left in the files, and who can remove it.")


class ArmStats(BaseModel):
    arm: str
    probability: float
    estimate: float | None
    sd: float | None


class Explanation(BaseModel):
    arms: list[ArmStats]


class Explanations(BaseModel):
    answers: list[Explanation]


class Description(BaseModel):
    arms: list[str]
    features: dict[str, str]
    settings: dict[str, Any]


class Health(BaseModel):
    status: Literal["ok"]


class Error(BaseModel):
    code: str = Field(description="Stable, for programs.")
    message: str = Field(description="For people.")
    row: int | None = Field(None, description="The place of the row at fault in its batch, from 0.")
