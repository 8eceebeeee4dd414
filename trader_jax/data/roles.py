"""One table's columns in their roles: the texts, the labels, the groups, and the user's others."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

from trader_jax.config.data import ColumnOptions
from trader_jax.data.annotators import DISAGREEMENT
from trader_jax.data.cells import blank, cell_text, mapped
from trader_jax.data.columns import (
    has_column,
    has_label_name,
    label_column,
    named_column,
    only_column,
    text_column,
    texts_of,
)
from trader_jax.data.location import TableLocations
from trader_jax.data.nested import agreed_labels, annotated_labels, holds_words, with_fields
from trader_jax.data.table import Table
from trader_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Roles:
    """`labels` are the cells as typed. Without a `label_column` they are empty, as `groups` is without its column."""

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


def find_texts(table: Table, options: ColumnOptions) -> Roles:
    """For rows that need no labels. They get them only from a column with a label's name."""
    opened = with_fields(table)
    roles = _texts(table, opened, options, options.text_column)
    if options.group_column and has_column(opened, options.group_column):
        roles = _with_groups(roles, opened, options.group_column)
    with contextlib.suppress(UserError):
        if options.label_column or has_label_name(opened):
            return dataclasses.replace(_with_labels(roles, opened, options, options.label_column), others=roles.others)
    return roles


def find_labels(table: Table, options: ColumnOptions, first: Roles | None = None, optional: bool = False) -> Roles:
    """For rows that need labels, unless they are `optional`. A later file has the `first` one's columns if it can."""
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

    opened = with_fields(table)
    text, label = options.text_column, options.label_column
    annotated = annotated_labels(opened)[0]
    if first and {first.text_column, first.label_column} <= {*opened.columns, *annotated}:
        text, label = first.text_column, label if annotated else first.label_column
    roles = _texts(table, opened, options, text)
    has_labels = annotated or (has_column(opened, label) if label else has_label_name(opened))
    if first and optional and not has_labels:
        same_layout = roles.text_column == first.text_column or len(table.columns) == 1
        if same_layout and not _flag_columns(opened, label):
            return roles
    if len(opened.columns) == 1:
        raise UserError(f"{table.name} has texts and no labels: it has one column. Add a column of labels.")
    if options.group_column and (not first or has_column(opened, options.group_column)):
        roles = _with_groups(roles, opened, options.group_column)
    return _with_labels(roles, opened, options, label)


def _with_groups(roles: Roles, opened: Table, column: str) -> Roles:
    return dataclasses.replace(roles, groups=opened.columns[named_column(opened, column, "group") or ""])


def _taken(opened: Table, options: ColumnOptions) -> list[str]:
    """The columns that flags have given a role."""
    wanted = {"pair": options.pair_column, "group": options.group_column, "label": options.label_column}
    present = {role: name for role, name in wanted.items() if name and has_column(opened, name)}
    return [named_column(opened, name, role) or name for role, name in present.items()]


def _texts(table: Table, opened: Table, options: ColumnOptions, wanted: str | None) -> Roles:
    text = text_column(opened, wanted, _taken(opened, options))
    texts = texts_of(opened, text, options.pair_column)
    pair = named_column(opened, options.pair_column, "pair") if options.pair_column else None
    if pair == text:
        raise UserError(f"{text!r} cannot be both texts of a pair. Check --text_column and --pair_column.")
    notes = [
        f"Column {name!r} holds lists of words, which are joined with spaces."
        for name in filter(None, (text, pair))
        if name in opened.nested or holds_words(opened, name)
    ]
    others = {name: cells for name, cells in table.columns.items() if name not in (text, pair)}
    return Roles(text, texts, blank(len(texts)), others, table.locations, notes=tuple(notes), indented=table.indented)


def _flag_columns(opened: Table, wanted: str | None) -> list[str]:
    """The columns in `--label_column=toxic,obscene`, each of which says whether its label applies."""
    names = [name.strip() for name in (wanted or "").split(",")]
    if len(names) < 2 or has_column(opened, wanted or "") or not has_column(opened, names[0]):
        return []
    return [named_column(opened, name, "label") or name for name in names]


def _with_labels(roles: Roles, opened: Table, options: ColumnOptions, wanted: str | None) -> Roles:
    annotated, how = annotated_labels(opened)
    classes, notes = None, roles.notes
    if flags := _flag_columns(opened, wanted):
        name, classes = ",".join(flags), tuple(flags)
        cells: Sequence[str] = mapped(lambda *row: _flags_cell(flags, row), *(opened.columns[flag] for flag in flags))
    elif annotated and (not wanted or (wanted in annotated and wanted not in opened.columns)):
        name = wanted or only_column(opened, list(annotated), "label")
        cells, notes = annotated[name], (*notes, f"The labels come from an annotation tool's {name!r}. {how}")
    else:
        name = label_column(opened, wanted, roles.text_column, _taken(opened, options))
        cells = opened.columns[name]
        if shared := agreed_labels(opened, name):
            cells = shared
            notes = (*notes, f"Column {name!r} holds annotators' answers. {DISAGREEMENT}")
    others = {other: cells for other, cells in roles.others.items() if other not in (name, *flags)}
    classes = classes or opened.classes.get(name, ())
    return dataclasses.replace(roles, label_column=name, labels=cells, classes=classes, others=others, notes=notes)


def _flags_cell(names: Sequence[str], flags: Sequence[str]) -> str:
    return cell_text(dict(zip(names, flags, strict=True))) if any(flags) else ""
