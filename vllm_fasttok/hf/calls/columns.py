"""The table of the columns that a call can ask for, each with a value for every token.

The plan of a call and both builders follow from it, so a column that the core can fill is one more row.
"""

from typing import Any, NamedTuple


class Column(NamedTuple):
    name: str  # its key in the BatchEncoding
    argument: str  # the argument of the call that asks for it
    follows_model: bool = False  # by default it is given if its name is in `model_input_names`
    array: str | None = None  # the field of the core's Batch that holds it
    option: str | None = None  # the field of Options that has the core fill that array
    # Its value throughout a plain text: one with no pair, whose template gives type 0 to every token. A
    # column with no array has this value in every text.
    constant: int | None = None
    padding: Any = 0  # its value in the padding, or the key of that value in the backend's padding settings


INPUT_IDS = Column("input_ids", "", array="ids", padding="pad_id")

# The others, in stock's order.
COLUMNS = (
    Column(
        "token_type_ids",
        "return_token_type_ids",
        follows_model=True,
        array="type_ids",
        option="with_layout",
        constant=0,
        padding="pad_type_id",
    ),
    Column("attention_mask", "return_attention_mask", follows_model=True, constant=1),
    Column(
        "special_tokens_mask",
        "return_special_tokens_mask",
        array="special_mask",
        option="with_layout",
        padding=1,
    ),
    Column("offset_mapping", "return_offsets_mapping", array="spans", option="with_spans", padding=(0, 0)),
)
