"""Decides which columns of a table hold the texts, the labels and the groups.

If two columns fit equally well, the user is asked to name one. Start at `find_texts` and `find_labels`.
"""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence

from trader_jax.config.base import nearest
from trader_jax.config.data import ColumnOptions
from trader_jax.data.annotators import DISAGREEMENT, agreed_labels, annotated_labels
from trader_jax.data.cells import LazyCells, blank, cell_text, mapped, sample_cells
from trader_jax.data.labels import label_key
from trader_jax.data.location import TableLocations
from trader_jax.data.nested import holds_words, joined_words, parent_of, with_fields
from trader_jax.data.table import LABEL_NAMES, TEXT_NAMES, Table, column_key
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, quoted

_ID_COLUMN = re.compile(r"(.*_)?(id|idx|index)|unnamed:_\d+|__index_level_\d+__")
_WORD_LIST_NAMES = TEXT_NAMES | {"tokens", "words"}
_DATE_WORD = (
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
    r"|(mon|tue|wed|thu|fri|sat|sun)(s|nes|rs|ur)?(day)?|st|nd|rd|th|[ap]m|t|z|utc|gmt|[a-z]{1,2}[sd]t|cet"
)
_DATE_WORDS = re.compile(rf"(?<![a-z])({_DATE_WORD})(?![a-z])", re.IGNORECASE)
# An id such as ORD-1001, a web address or an e-mail address.
_IDENTIFIER = re.compile(r"(?=.*\d)[\w.:/#-]+|https?://\S+|[\w.+-]+@[\w.-]+", re.ASCII)
LONGEST_TEXT = 5_000_000


@dataclasses.dataclass(frozen=True)
class ColumnRoles:
    """One table's columns, sorted by their roles.

    Attributes:
        text_column: The name of the column of texts.
        texts: Its cells. The two texts of a pair are joined by the separator `PAIR_MARK`.
        labels: The label cells as typed. All are empty without a `label_column`.
        others: The user's remaining columns.
        locations: Where each row is in the user's data.
        label_column: The name of the column of labels, if any.
        classes: The order of the classes, if the source lists them.
        groups: The cells of `--group_column`, if it is given.
        notes: What the user should know about these choices.
        indented: The cells that start with spaces outside a CSV's quotes.
    """

    text_column: str
    texts: Sequence[str]
    labels: Sequence[str]
    others: Mapping[str, Sequence[str]]
    locations: TableLocations
    label_column: str = ""
    classes: tuple[str, ...] = ()
    groups: Sequence[str] = ()
    notes: tuple[str, ...] = ()
    indented: frozenset[str] = frozenset()


def find_texts(table: Table, options: ColumnOptions) -> ColumnRoles:
    """Finds the texts of a table that needs no labels. Labels are taken only from a column named like one."""
    expanded = with_fields(table)
    roles = _texts(table, expanded, options, options.text_column)
    if options.group_column and has_column(expanded, options.group_column):
        roles = _with_groups(roles, expanded, options.group_column)
    with contextlib.suppress(UserError):
        if options.label_column or has_label_name(expanded):
            return dataclasses.replace(
                _with_labels(roles, expanded, options, options.label_column), others=roles.others
            )
    return roles


def find_labels(
    table: Table, options: ColumnOptions, first: ColumnRoles | None = None, optional: bool = False
) -> ColumnRoles:
    """Finds the texts and the labels of a table.

    Args:
        table: The table.
        options: The columns that the user named.
        first: The roles in the first file of the same data. Its column names are preferred.
        optional: Whether the labels may be missing, as in a test split.
    """
    if table.split_into_columns:
        try:
            rows = table.split_into_columns().located(file=table.locations.file)
            roles = find_labels(rows, options, first)
        except UserError as error:
            if optional:
                return find_texts(table, options)
            raise UserError(
                f"{table.name} is read as one text a line, and so has no labels. If it has another format, name that "
                f"with --data_format. As columns it cannot be read: {error}"
            ) from None
        return dataclasses.replace(roles, notes=(*rows.notes, *roles.notes))

    expanded = with_fields(table)
    text = options.text_column
    label = options.label_column
    annotated = annotated_labels(expanded)[0]
    if first and {first.text_column, first.label_column} <= {*expanded.columns, *annotated}:
        text = first.text_column
        label = label if annotated else first.label_column
    roles = _texts(table, expanded, options, text)
    has_labels = annotated or (has_column(expanded, label) if label else has_label_name(expanded))
    if first and optional and not has_labels:
        same_layout = roles.text_column == first.text_column or len(table.columns) == 1
        if same_layout and not _indicator_columns(expanded, label):
            return roles
    if len(expanded.columns) == 1:
        raise UserError(f"{table.name} has texts and no labels: it has one column. Add a column of labels.")
    if options.group_column and (not first or has_column(expanded, options.group_column)):
        roles = _with_groups(roles, expanded, options.group_column)
    return _with_labels(roles, expanded, options, label)


def _with_groups(roles: ColumnRoles, expanded: Table, column: str) -> ColumnRoles:
    return dataclasses.replace(roles, groups=expanded.columns[named_column(expanded, column, "group") or ""])


def _columns_named_by_flags(expanded: Table, options: ColumnOptions) -> list[str]:
    """The columns that flags have given a role."""
    wanted = {"pair": options.pair_column, "group": options.group_column, "label": options.label_column}
    present = {role: name for role, name in wanted.items() if name and has_column(expanded, name)}
    return [*(named_column(expanded, name, role) or name for role, name in present.items()), *expanded.reserved]


def _texts(table: Table, expanded: Table, options: ColumnOptions, wanted: str | None) -> ColumnRoles:
    text = text_column(expanded, wanted, _columns_named_by_flags(expanded, options))
    texts = texts_of(expanded, text, options.pair_column)
    pair = named_column(expanded, options.pair_column, "pair") if options.pair_column else None
    if pair == text:
        raise UserError(f"{text!r} cannot be both texts of a pair. Check --text_column and --pair_column.")
    notes = [
        f"Column {name!r} holds lists of words, which are joined with spaces."
        for name in filter(None, (text, pair))
        if name in expanded.nested or holds_words(expanded, name)
    ]
    others = {name: cells for name, cells in table.columns.items() if name not in (text, pair)}
    return ColumnRoles(
        text, texts, blank(len(texts)), others, table.locations, notes=tuple(notes), indented=table.indented
    )


def _indicator_columns(expanded: Table, wanted: str | None) -> list[str]:
    """The columns in `--label_column=toxic,obscene`, each of which says whether its label applies."""
    names = [name.strip() for name in (wanted or "").split(",")]
    if len(names) < 2 or has_column(expanded, wanted or "") or not has_column(expanded, names[0]):
        return []
    return [named_column(expanded, name, "label") or name for name in names]


def _with_labels(roles: ColumnRoles, expanded: Table, options: ColumnOptions, wanted: str | None) -> ColumnRoles:
    annotated, how = annotated_labels(expanded)
    classes = None
    notes = roles.notes
    if indicators := _indicator_columns(expanded, wanted):
        name = ",".join(indicators)
        classes = tuple(indicators)
        cells: Sequence[str] = mapped(
            lambda *row: _indicators_cell(indicators, row), *(expanded.columns[flag] for flag in indicators)
        )
    elif annotated and (not wanted or (wanted in annotated and wanted not in expanded.columns)):
        name = wanted or only_column(expanded, list(annotated), "label")
        cells = annotated[name]
        notes = (*notes, f"The labels come from an annotation tool's {name!r}. {how}")
    else:
        name = label_column(expanded, wanted, roles.text_column, _columns_named_by_flags(expanded, options))
        cells = expanded.columns[name]
        if shared := agreed_labels(expanded, name):
            cells = shared
            notes = (*notes, f"Column {name!r} holds annotators' answers. {DISAGREEMENT}")
    others = {other: cells for other, cells in roles.others.items() if other not in (name, *indicators)}
    classes = classes or expanded.classes.get(name, ())
    return dataclasses.replace(roles, label_column=name, labels=cells, classes=classes, others=others, notes=notes)


def _indicators_cell(names: Sequence[str], indicators: Sequence[str]) -> str:
    return cell_text(dict(zip(names, indicators, strict=True))) if any(indicators) else ""


def checked(text: str) -> str:
    """Returns the text, or refuses it if it is longer than `LONGEST_TEXT`."""
    if len(text) > LONGEST_TEXT:
        raise UserError(f"The text {text[:40]!r}… has {len(text):,} characters, and the limit is {LONGEST_TEXT:,}.")
    return text


def text_column(table: Table, wanted: str | None, taken: Collection[str] = ()) -> str:
    """The column named `text`, or else the only one that has a text's name or holds prose."""
    column = named_column(table, wanted, "text")
    fields = [name for name in table.columns if column in table.nested and name.startswith(f"{column}.")]
    if column and not fields:
        return column
    free = fields or [name for name in table.columns if name not in taken]
    free = [name for name in free if _key(table, name) in TEXT_NAMES or not _holds_values(table.columns[name])]
    plain = [name for name in free if name not in table.nested]
    outer = [name for name in plain if not parent_of(table, name)]

    def is_text(key: str, cells: list[str]) -> bool:
        return key in TEXT_NAMES or (key not in LABEL_NAMES and _is_prose(cells))

    def is_varied(key: str, cells: list[str]) -> bool:
        return key not in LABEL_NAMES and not is_categories(cells)

    candidates = (
        _matching_columns(table, outer, is_text)
        or _matching_columns(table, plain, lambda key, cells: key == "text")
        or _matching_columns(table, plain, is_text)
        or [name for name in free if _key(table, name) in _WORD_LIST_NAMES and holds_words(table, name)]
        or _matching_columns(table, plain, lambda key, cells: is_varied(key, cells) and _has_words(cells))
        or _matching_columns(table, plain, is_varied)
    )
    is_alone = len(free) == 1 and (len(table.columns) == 1 or _key(table, free[0]) not in LABEL_NAMES)
    return only_column(table, candidates or (free if is_alone else []), "text")


def texts_of(table: Table, text: str, pair: str | None) -> Sequence[str]:
    """The text column's cells, joined with the pair column's if there is one. Texts on disk stay there."""
    names = [text, named_column(table, pair, "pair") or pair] if pair else [text]
    columns = [table.columns[name] for name in names]
    in_memory = not any(isinstance(cells, LazyCells) for cells in columns)
    for place, name in enumerate(names):
        if name in table.nested or holds_words(table, name):
            columns[place] = mapped(functools.partial(joined_words, table, name), columns[place])
    return list(map(_joined, *columns)) if in_memory else mapped(_joined, *columns)


def _joined(text: str, pair: str | None = None) -> str:
    first = text.replace(PAIR_MARK, " ")
    return first if pair is None else first + PAIR_MARK + pair.replace(PAIR_MARK, " ")


def label_column(table: Table, wanted: str | None, text: str, taken: Collection[str] = ()) -> str:
    """The column named `label`, or else the only one with a label's name, or else the only one with few values."""
    if wanted and column_key(wanted) == column_key(text):
        raise UserError(f"{text!r} cannot be both the text and the label. Check --text_column and --label_column.")
    others = dataclasses.replace(table, columns={name: cells for name, cells in table.columns.items() if name != text})
    if column := named_column(others, wanted, "label"):
        return column
    free = [name for name in others.columns if name not in taken and not text.startswith(f"{name}.")]
    outer = [name for name in free if not parent_of(table, name)]
    inner = [name for name in free if name not in outer]
    candidates = _matching_columns(table, outer, lambda key, cells: key in LABEL_NAMES)
    candidates = candidates or [name for name in outer if name == "cats" and name in table.nested]
    candidates = candidates or [name for name in free if name.endswith(".responses")]
    if not candidates:
        named_fields = _matching_columns(table, inner, lambda key, cells: key in LABEL_NAMES)
        unopened = [name for name in outer if not any(field.startswith(f"{name}.") for field in named_fields)]
        candidates = named_fields + _matching_columns(table, unopened, lambda key, cells: is_categories(cells))
    remaining = _matching_columns(table, outer, lambda key, cells: cells[0].startswith("[") or not _is_prose(cells))
    return only_column(table, candidates or (remaining if len(remaining) == 1 else []), "label")


def has_column(table: Table, wanted: str) -> bool:
    return any(column_key(name) == column_key(wanted) for name in table.columns)


def has_label_name(table: Table) -> bool:
    return any(_key(table, name) in LABEL_NAMES for name in table.columns)


def named_column(table: Table, wanted: str | None, role: str) -> str | None:
    """The `wanted` column, which has to be there, or else the one named `role`, in any letter case."""
    if wanted in table.columns:
        return wanted
    column = next((name for name in table.columns if column_key(name) == column_key(wanted or role)), None)
    if wanted and not column:
        raise UserError(
            f"{table.name} has no column {wanted!r} for --{role}_column. "
            f"Its columns are {quoted(table.columns)}.{nearest(wanted, table.columns)}"
        )
    return column


def _key(table: Table, name: str) -> str:
    """A column's normalized name, without the path of a nested field or the number in `text (2)`."""
    name = name.rpartition(".")[2] if parent_of(table, name) else name
    return column_key(re.sub(r" \(\d+\)$", "", name))


def _matching_columns(table: Table, names: Sequence[str], fits: Callable[[str, list[str]], bool]) -> list[str]:
    """The columns for which `fits(normalized name, sample of cells)` holds. Id columns and empty ones never match."""
    matching = []
    for name in names:
        key = _key(table, name)
        if _ID_COLUMN.fullmatch(key):
            continue
        cells = sample_cells(table.columns[name])
        if cells and fits(key, cells):
            matching.append(name)
    return matching


def _is_prose(cells: list[str]) -> bool:
    """Whether most cells have at least three words, and few are repeated."""
    worded = sum(len(re.findall(r"[^\W\d]+", cell[:200])) >= 3 and " " in cell.strip() for cell in cells)
    return worded > len(cells) / 2 and not is_categories(cells)


def _holds_values(column: Sequence[str]) -> bool:
    """Whether nearly all cells are numbers, dates, ids or addresses, which are texts only if the user says so."""
    cells = sample_cells(column)
    return sum(_is_value(cell.strip()) for cell in cells if len(cell) < 300) >= 0.9 * len(cells)


def _is_value(cell: str) -> bool:
    is_number_or_date = re.search(r"\d", cell) and not re.search(r"[^\W\d]", _DATE_WORDS.sub("", cell))
    return bool(is_number_or_date or _IDENTIFIER.fullmatch(cell))


def _has_words(cells: list[str]) -> bool:
    """Whether any cell has two letters in a row, unlike numbers and dates."""
    return any(re.search(r"[^\W\d]{2}", cell) for cell in cells)


def is_categories(cells: Sequence[str]) -> bool:
    """Whether a column looks categorical: it has few distinct values for its length."""
    return 1 < len({label_key(cell[:200]) for cell in cells}) <= min(len(cells) / 2, 200)


def only_column(table: Table, candidates: Sequence[str], role: str) -> str:
    """The single candidate for a role. With none or several, the user is asked to name the column."""
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise UserError(
            f"{table.name}: none of {quoted(table.columns)} looks like the {role}. Name it with --{role}_column."
        )
    several = {"text": "and a pair's second text with --pair_column", "label": "or several of 0 and 1 with commas"}
    raise UserError(
        f"{table.name}: the {role} could be any of {quoted(candidates)}. Name it with --{role}_column, {several[role]}."
    )
