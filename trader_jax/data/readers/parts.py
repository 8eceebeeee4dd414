"""Chooses among the parts of a source: a folder's files, a workbook's sheets or a data set's splits.

A part's name decides its split. Skipped or joined parts are reported in a note, and an ambiguous name is refused.
"""

import re
from collections.abc import Callable, Mapping, Sequence

from trader_jax.data.dataset import UNSPLIT
from trader_jax.data.readers.formats import ReadRequest
from trader_jax.data.table import SplitTables, Table
from trader_jax.errors import UserError, quoted

_SPLIT_WORDS = {
    "train": re.compile(r"train(ing)?(set|data)?"),
    "validation": re.compile(r"(validation|valid|val|dev|devel)(set|data)?"),
    "test": re.compile(r"test(ing)?(set|data)?"),
    # The validation split, unless another part is.
    "eval": re.compile(r"eval(uation)?(set|data)?"),
}
_SHARD = re.compile(r"\d+|(?<![a-z])(of|part|shard|chunk)(?![a-z])|[\W_]")


def _splits_of(name: str) -> list[str]:
    words = re.findall(r"[a-z]+", name.lower())
    splits = [split for split, pattern in _SPLIT_WORDS.items() if any(map(pattern.fullmatch, words))]
    return [split for split in splits if split != "eval"] or splits


def split_of(name: str) -> str | None:
    """The split that a file or sheet name mentions, if any: `train`, `validation`, `test` or `eval`."""
    return next(iter(_splits_of(name)), None)


def _stem(name: str) -> str:
    return re.sub(r"(\.[a-z]+)?(\.gz)?$", "", name.lower())


def read_parts(
    readers: Mapping[str, Callable[[], SplitTables]],
    source: str,
    request: ReadRequest,
    *,
    likely: Sequence[str] | None = None,
    unreadable: Sequence[str] = (),
    together: bool = False,
    in_file: bool = False,
) -> SplitTables:
    """Reads the parts that `--parts` names, or else those whose names mention a split.

    Args:
        readers: A function that reads each part, by the part's name.
        source: The name of the whole, for messages.
        request: The reading options.
        likely: The parts to choose from without `--parts`. By default, all.
        unreadable: Other entries, which are only reported as left out.
        together: Whether the parts lie in one split's folder, and so are all read.
        in_file: Whether the parts are sheets or JSON keys. A sheet may be called `Test cases`, so such names count as
            splits only if there is a training split and another.
    """
    wanted = {part: [name for name in readers if part.lower() in (name.lower(), _stem(name))] for part in request.parts}
    # The name of a sheet may itself contain commas.
    whole = request.options.parts or ""
    if whole in readers:
        wanted = dict.fromkeys(request.parts, [whole])  # noqa: RUF024
    request.parts_read.update(part for part, names in wanted.items() if names)
    named = [name for name in readers if any(name in names for names in wanted.values())]
    likely = list(readers if likely is None else likely)
    splits = set(map(split_of, named or likely))
    names_are_splits = "train" in splits and bool(splits - {"train", None})
    if together and likely:
        chosen = {UNSPLIT: named or likely}
    elif in_file and not names_are_splits:
        chosen = {UNSPLIT: named} if named else _only(likely, source)
    else:
        chosen = _assign(named, source) if named else _choose(likely, source, request)

    tables: dict[str, list[Table]] = {}
    notes: list[str] = []
    for split, names in chosen.items():
        for name in names:
            part = readers[name]()
            notes += part.notes
            for inner_split, inner in part.tables.items():
                tables.setdefault(inner_split if split == UNSPLIT else split, []).extend(inner)
    read = [name for names in chosen.values() for name in names]
    left_out = [*(name for name in readers if name not in read), *unreadable]
    if left_out or len(read) > len(chosen) or "eval" in map(split_of, read):
        roles = (quoted(names) + ("" if split == UNSPLIT else f" as {split}") for split, names in chosen.items())
        what = "; ".join(roles)
        rest = f" Left out: {quoted(left_out)}; --parts names what to read." if left_out else ""
        notes.insert(0, f"Read from {source}: {what}.{rest}")
    return SplitTables(tables, tuple(notes))


def _assign(names: Sequence[str], source: str) -> dict[str, list[str]]:
    """Groups the parts by the split that their names mention."""
    chosen: dict[str, list[str]] = {}
    for name in names:
        if len(splits := _splits_of(name)) > 1 and len(names) > 1:
            raise UserError(
                f"{source}: {name!r} could belong to the splits {quoted(sorted(splits))}. "
                "Rename it, or name the others with --parts."
            )
        split = splits[0] if len(splits) == 1 else UNSPLIT
        chosen.setdefault("validation" if split == "eval" else split, []).append(name)
    return chosen


def _choose(names: Sequence[str], source: str, request: ReadRequest) -> dict[str, list[str]]:
    """Picks the parts for each split when `--parts` is not given."""
    splits = {name: split for name in names if (split := split_of(name))}
    if "validation" in splits.values() or "train" not in splits.values():
        splits = {name: split for name, split in splits.items() if split != "eval"}
    if not splits:
        return _only(names, source)
    chosen = _assign(list(splits), source)
    ambiguous = {split: parts for split, parts in chosen.items() if not _belong_together(split, parts)}
    # An ambiguous split does not matter if --validation_data or --test_data replaces it.
    chosen = {split: parts for split, parts in chosen.items() if split not in ambiguous.keys() & request.replaced}
    ambiguous = {split: parts for split, parts in ambiguous.items() if split in chosen}
    if ambiguous:
        ambiguities = "; ".join(
            f"{quoted(parts)} could each be the {split} split" for split, parts in ambiguous.items()
        )
        example = ",".join(name for split, parts in chosen.items() for name in parts[: 1 if split in ambiguous else 9])
        raise UserError(
            f"{source}: {ambiguities}. Name all that should be read with --parts, as in --parts={example!r}."
        )
    return chosen


def _only(names: Sequence[str], source: str) -> dict[str, list[str]]:
    """The single part, as rows without a split."""
    if not names:
        raise UserError(f"{source} holds no table.")
    if len(names) > 1:
        raise UserError(
            f"{source} holds {quoted(names)}, and their names do not say which are train, validation and test. "
            f"Name one or several with --parts, as in --parts={names[0]!r}."
        )
    return {UNSPLIT: list(names)}


def _belong_together(split: str, names: Sequence[str]) -> bool:
    """Whether several parts form one split.

    Numbered shards do, and so do `train_pos` and `train_neg`. `train` and `train_old` do not, nor do two test sets.
    """
    stems = sorted(map(_stem, names))
    if len(set(stems)) < len(stems):
        return False
    if len({_SHARD.sub("", re.sub(r"-[0-9a-f]{16}$", "", stem)) for stem in stems}) == 1:
        return True
    return split == "train" and not any(other.startswith(stem) for stem in stems for other in stems if other != stem)
