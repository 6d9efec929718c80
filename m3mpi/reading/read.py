"""From a source to a dataset, with every rank reading its share.

The ranks first scan their blocks and keep them. From the merged profiles rank 0 settles the schema
and the classes, and the ranks then turn their blocks into features.
"""

import functools
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from m3mpi.config.options import Column, Data, Paths, Validation
from m3mpi.dataset import classes as class_rules
from m3mpi.dataset import growth, inference, resident, row_weights, vocabulary
from m3mpi.dataset.columns import among, find_column
from m3mpi.dataset.dataset import Chunk, Dataset
from m3mpi.dataset.profile import Merger, Profile, profile_of
from m3mpi.dataset.resident import Room
from m3mpi.dataset.schema import Schema, with_width
from m3mpi.dataset.splitting import SplitColumns
from m3mpi.dataset.vocabulary import MISSING
from m3mpi.errors import InputError
from m3mpi.io.cells import folded_name
from m3mpi.io.shards import name_of
from m3mpi.io.sources import Part
from m3mpi.io.table import Expectation, Roles, Table, Text
from m3mpi.reading.parts import for_each_table, parts_of, tables_of
from m3mpi.runtime.executor import Executor

_CHUNK_CELLS = 1 << 21
_LABEL_NAMES = ("label", "labels", "y", "class", "target")
_NO_VALIDATION = Validation()

Input = Paths | Table  # A table is one in memory, on rank 0.
_Weigher = Callable[[Table, Data], np.ndarray | None]


class _Block(NamedTuple):
    """A scanned block, as rank 0 knows it."""

    owner: int
    content: Any
    labels: Text | None
    groups: Text | None
    weights: np.ndarray | None
    first_row: int = 0


class _Scan(NamedTuple):
    profile: Profile
    blocks: list[_Block]


class _Task(NamedTuple):
    """A block to turn into features, and those of its rows that are left out."""

    content: Any
    first_row: int
    unlabelled: np.ndarray
    weightless: np.ndarray


class _Extracted(NamedTuple):
    chunks: list[Chunk]
    missing: int  # values
    group_hashes: np.ndarray | None
    times: np.ndarray | None


class Reader(NamedTuple):
    executor: Executor
    room: Room = Room()

    def training(
        self,
        source: Input,
        options: Data,
        group: Column | None = None,
        validation: Validation = _NO_VALIDATION,
    ) -> Dataset:
        """Training rows, with the schema inferred from their own table."""
        name = _name(source)

        def expected() -> Expectation:
            return _expecting(inference.expectation(name, options), name, group, validation)

        parts = self._parts(source, options, expected())
        options = _with_label(_without_dropped(options, parts), parts)
        scan = self._scan(source, parts, options, expected(), group)
        if scan.profile.open_ended and options.categorical != "auto":
            first_index = inference.first_index_of(scan.profile, options)
            options = msgspec.structs.replace(options, first_index=first_index)
            scan = self._scan_columns(scan, source, parts, options, expected(), group)
        schema = inference.infer(scan.profile, options, group, validation)
        stated = msgspec.structs.replace(options, first_index=schema.first_index)
        dataset = self._dataset(scan, schema, stated, [], True, validation)
        class_rules.check_trainable(dataset, options)
        return dataset

    def later(
        self,
        source: Input,
        schema: Schema,
        options: Data,
        classes: list[str],
        validation: Validation = _NO_VALIDATION,
        weight: Column | None = None,
    ) -> Dataset:
        """A table with the columns of an earlier one. Known labels take the classes' keys.

        `weight` is training's column of weights. It counts if this table has it and names no other.
        """
        name = _name(source)
        expected = _expecting(schema.expectation(name, options, classes), name, None, validation)
        parts = self._parts(source, options, expected)
        weigh = functools.partial(_weights_as_in_training, schema, weight)
        scan = self._scan(source, parts, options, expected, None, weigh)
        options = _stated(scan, schema, options, False)
        return self._dataset(scan, schema, options, classes, False, validation)

    def further(
        self,
        source: Input,
        schema: Schema,
        options: Data,
        classes: list[str],
        group: Column | None,
        validation: Validation = _NO_VALIDATION,
    ) -> Dataset:
        """Examples to extend a network with. The schema gains their new categories and columns."""
        name = _name(source)
        listed = [] if isinstance(options.categorical, str) else options.categorical
        expected = schema.expectation(name, options, classes)
        expected = expected._replace(
            roles=functools.partial(_roles_with_text, expected, name, "data.categorical", listed)
        )
        expected = _expecting(expected, name, group, validation)
        parts = self._parts(source, options, expected)
        options = _without_dropped(options, parts)
        scan = self._scan(source, parts, options, expected, group)
        options = _stated(scan, schema, options, True)
        if scan.profile.open_ended and schema.categories:
            width = schema.unlabelled_width
            scan = self._scan_columns(scan, source, parts, options, expected, group, width)
        return self._dataset(
            scan, growth.grown(schema, scan.profile, options), options, classes, True, validation
        )

    def _parts(self, source: Input, options: Data, expected: Expectation) -> list[Part]:
        return (
            [] if isinstance(source, Table) else parts_of(source, options, expected, self.executor)
        )

    def _scan(
        self,
        source: Input,
        parts: list[Part],
        options: Data,
        expected: Expectation,
        group: Column | None,
        weigh: _Weigher = row_weights.of,
    ) -> _Scan:
        merger, blocks = Merger(expected.is_needed), []
        scan = functools.partial(
            _scan_table, self.executor.resident.run, self.room, expected, options, group, weigh
        )

        def receive(result: tuple[Profile, _Block], first_row: int) -> None:
            merger.add(result[0])
            blocks.append(result[1]._replace(first_row=first_row))

        if isinstance(source, Table):
            receive(scan(source), 0)
        else:
            for_each_table(parts, options, expected, self.executor, scan, receive)
        if merger.mixed - expected.spelt:
            # A column that began with numbers also holds words, so it must be read again as text.
            self._let_go(blocks)
            spelt = expected._replace(spelt=expected.spelt | merger.mixed)
            return self._scan(source, parts, options, spelt, group, weigh)
        return _Scan(merger.profile(_name(source)), blocks)

    def _scan_columns(
        self,
        scan: _Scan,
        source: Input,
        parts: list[Part],
        options: Data,
        expected: Expectation,
        group: Column | None,
        width: int = 0,
    ) -> _Scan:
        """Scans a LIBSVM source again, to count categories now that its columns are known."""
        self._let_go(scan.blocks)
        first_index = options.first_index or 0
        indices = first_index, width or scan.profile.width - first_index
        return self._scan(source, parts, options, expected._replace(indices=indices), group)

    def _let_go(self, blocks: list[_Block]) -> None:
        owners = [block.owner for block in blocks]
        self.executor.run(_discard, [block.content for block in blocks], owners)
        blocks.clear()

    def _dataset(
        self,
        scan: _Scan,
        schema: Schema,
        options: Data,
        known: list[str],
        learning: bool,
        validation: Validation,
    ) -> Dataset:
        profile, blocks = scan
        label_texts = [block.labels for block in blocks if block.labels]
        if not label_texts:
            name = (
                ""
                if schema.label is None or not schema.names
                else f" {schema.names[schema.label]!r}"
            )
            raise InputError(f"{profile.source} lacks the label column{name}")
        classes, labels = class_rules.find(
            profile, label_texts, options, schema.known(known), learning
        )
        groups, group_texts = None, [block.groups for block in blocks if block.groups]
        if group_texts:
            what = f"{profile.source}: the group column"
            groups = vocabulary.collect_parts(group_texts, options, what)[1]
        sizes = [len(text.codes) for text in label_texts]
        tasks = [
            _Task(
                block.content,
                block.first_row,
                np.flatnonzero(block_labels == MISSING),
                np.flatnonzero(block.weights == 0),
            )
            for block, block_labels in zip(
                blocks, np.split(labels, np.cumsum(sizes)[:-1]), strict=True
            )
        ]
        split_columns = SplitColumns.of(profile, validation, options)
        extract = functools.partial(
            _extract, self.executor.resident.run, self.room, schema, options, split_columns
        )
        extracted = self.executor.run(extract, tasks, [block.owner for block in blocks])
        hashes = [block.group_hashes for block in extracted if block.group_hashes is not None]
        times = [block.times for block in extracted if block.times is not None]
        dataset = Dataset(
            profile.source,
            schema,
            classes,
            labels,
            tuple(chunk for block in extracted for chunk in block.chunks),
            self.executor,
            groups,
            _single(profile, schema, options),
            missing=sum(block.missing for block in extracted),
            validation_groups=np.concatenate(hashes) if hashes else None,
            times=np.concatenate(times) if times else None,
        )
        return row_weights.applied_to(dataset, [block.weights for block in blocks], sizes)


def _name(source: Input) -> str:
    return source.source if isinstance(source, Table) else name_of(source)


def _expecting(
    expected: Expectation, source: str, group: Column | None, validation: Validation
) -> Expectation:
    """With the columns that options outside `data` name.

    Groups are read as text, since a float cannot tell long ids apart.
    """
    named = (group, validation.group, validation.time)
    groups = [] if validation.group is None else [validation.group]
    return expected._replace(
        roles=functools.partial(_roles_with_text, expected, source, "validation.group", groups),
        names=expected.names | {folded_name(name) for name in named if isinstance(name, str)},
    )


def _roles_with_text(
    expected: Expectation,
    source: str,
    key: str,
    columns: list[Column],
    names: list[str] | None,
    count: int,
    labelled: bool,
) -> Roles:
    roles = expected.roles(names, count, labelled)
    places = {find_column(column, names, count, key, source) for column in columns}
    return roles._replace(categories=roles.categories | places)


def _without_dropped(options: Data, parts: list[Part]) -> Data:
    """The source has its first file's columns, so those of other files need no ignoring."""
    headers = [part.layout.names or [] for part in parts if part.source_names and part.is_first]
    if not headers:
        return options
    dropped = {folded_name(name) for names in headers for name in names}
    dropped -= set(map(folded_name, parts[0].layout.names or []))
    ignore = [column for column in options.ignore if folded_name(str(column)) not in dropped]
    return msgspec.structs.replace(options, ignore=ignore)


def _with_label(options: Data, parts: list[Part]) -> Data:
    """Finds the label by its name if `key=value` folders add columns.

    Those columns come last, so the default label, the last column, would be a folder's key.
    """
    if options.label is not None or not parts or not (keys := list(parts[0].shard.keys)):
        return options
    keyless = [part._replace(shard=part.shard._replace(keys={})) for part in parts]
    table = next(tables_of(keyless, options, Expectation()), None)
    if table is None or table.labels is not None or table.open_ended:
        return options
    candidates = {table.names[-1], *keys} if table.names else set()
    likely = [name for name in candidates if name.casefold() in _LABEL_NAMES]
    if len(likely) != 1:
        raise InputError(
            f"the label could be the last column of {table.source}, or "
            f"{keys[-1]!r}, which its folder gives; name it with --label"
        )
    return msgspec.structs.replace(options, label=likely[0])


def _stated(scan: _Scan, schema: Schema, options: Data, learning: bool) -> Data:
    """The first index of a LIBSVM source is settled once, for all its blocks."""
    if not scan.profile.open_ended:
        return options
    first_index = schema.first_index_of(scan.profile, options, learning)
    return msgspec.structs.replace(options, first_index=first_index)


def _weights_as_in_training(
    schema: Schema, weight: Column | None, table: Table, options: Data
) -> np.ndarray | None:
    if options.weight is None and weight is not None:
        options = msgspec.structs.replace(options, weight=schema.place_in(table, weight))
    return row_weights.of(table, options)


def _single(profile: Profile, schema: Schema, options: Data) -> Any:
    """Whether the numeric features were float32: one answer for all, or one for each."""
    if not profile.single:
        return profile.numbers.dtype == np.float32 and profile.numbers.shape[1] > 0
    labelled = profile.labels is not None
    places = schema.locate(profile.source, profile.names, profile.width, labelled, options)[0]
    return among(places[schema.is_numeric], profile.single)


def _bytes_of(table: Table) -> int:
    numbers = table.numbers
    size = numbers.nbytes if isinstance(numbers, np.ndarray) else 12 * numbers.nnz
    return int(size + sum(4 * len(table) + 80 * len(text.cells) for text in table.texts.values()))


def _narrow(text: Text) -> Text:
    return text._replace(codes=text.codes.astype(np.min_scalar_type(len(text.cells))))


def _scan_table(
    run: str,
    room: Room,
    expected: Expectation,
    options: Data,
    group: Column | None,
    weigh: _Weigher,
    table: Table,
) -> tuple[Profile, _Block]:
    if expected.indices and table.open_ended:
        table = with_width(table, *expected.indices)
    spelt, labels, groups = {*expected.spelt, *table.categorical}, table.labels, None
    if not table.open_ended:
        categories, label, _ = expected.roles(table.names, table.width, labels is not None)
        spelt |= categories
        labels = labels if label is None else table.text(label)
    if group is not None:
        column = find_column(group, table.names, table.width, "decompose.group", table.source)
        groups = _narrow(table.text(column))
    weights, table = weigh(table, options), replace(table, weights=None)
    here, rest = resident.of(run), {key.name: getattr(table, key.name) for key in fields(table)}
    content: Any = rest.pop("numbers"), rest
    if not here.has_room(_bytes_of(table), room):
        content = tuple(here.spill(half, room) for half in content)
    block = _Block(here.rank, here.ticket(content), labels and _narrow(labels), groups, weights)
    return profile_of(table, spelt), block


def _discard(content: Any) -> None:
    resident.redeem(content, for_good=True)


def _extract(
    run: str, room: Room, schema: Schema, options: Data, split_columns: SplitColumns, task: _Task
) -> _Extracted:
    content, first_row, unlabelled, weightless = task
    here, (numbers, rest) = resident.of(run), resident.redeem(content, for_good=True)
    table = replace(
        Table(numbers=resident.loaded(numbers), **resident.loaded(rest)), first_row=first_row
    )
    features, label = schema.extract(table, options)
    if len(unlabelled) and options.unlabelled == "refuse":
        class_rules.refuse_unlabelled(table, label, features.take(unlabelled), unlabelled)
    values = features.numbers if isinstance(features.numbers, np.ndarray) else features.numbers.data
    missing = np.count_nonzero(features.categories == MISSING)
    if values.dtype.kind == "f" and values.size and np.isnan(values.max()):
        missing += np.count_nonzero(np.isnan(values))
    count = 1 + (values.size + features.categories.size) // (2 * _CHUNK_CELLS)
    step = max(-(-len(table) // (2 * count - 1)), min(len(table), 1024))

    def hold(value: Any) -> Any:
        """The features of a block that lay on disk go there too, unless they are there already."""
        if not isinstance(numbers, resident.Spilled):
            return value
        return numbers if value is table.numbers else here.spill(value, room)

    chunks = []
    for first in range(0, len(table), step):
        rows = features if step == len(table) else features.take(slice(first, first + step))
        chunks.append(Chunk(here.rank, here.ticket(tuple(map(hold, rows))), rows.numbers.shape[0]))
    used = np.ones(len(table), bool)
    used[unlabelled] = used[weightless] = False
    hashes = split_columns.group_hashes(table, used, options)
    return _Extracted(chunks, int(missing), hashes, split_columns.times(table, used, options))
