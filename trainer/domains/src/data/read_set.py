"""Prints one split of a hub data set or a folder as JSON lines, with the values that `datasets` gives TRL.

The arguments are `OWNER/NAME[:CONFIG][:SPLIT]` or `FOLDER[:CONFIG][:SPLIT]`, and the split to take if that names none.
"""

from __future__ import annotations

import functools
import itertools
import json
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow
import pyarrow.parquet
from datasets.naming import filenames_for_dataset_split
from datasets.packaged_modules.parquet.parquet import Parquet
from datasets.utils.file_utils import xopen
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCard, errors
from huggingface_hub.utils import disable_progress_bars, httpx

BAD_INPUT, NO_NETWORK = 2, 3
BATCH_ROWS = 128
MAX_MESSAGE_CHARS = 1000
SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})")
# Two names that differ only in these words are versions of one file.
VERSION_WORD = re.compile(r"old|new|bak|backup|copy|orig|final|v\d+")


def locate(data: str) -> tuple[str, list[str]]:
    """The folder as an absolute path, or else the name on the hub, and the words that follow it."""
    parts = data.split(":")
    for end in range(len(parts), 0, -1)[:3]:
        if os.path.isdir(folder := ":".join(parts[:end])):
            return os.path.abspath(folder), parts[end:]
    if len(parts) > 3 or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", parts[0]):
        raise ValueError("there is no such file or folder, and a hub data set is named OWNER/NAME[:CONFIG][:SPLIT]")
    return parts[0], parts[1:]


def require_among(kind: str, name: str | None, names: Collection[str], configs: Collection[str] = ()) -> None:
    if name not in names:
        problem = f"it has no {kind} `{name}`" if name else f"it has several {kind}s, so name one after a colon"
        others = f". Its configs are: {', '.join(configs)}" if configs else ""
        raise ValueError(f"{problem}. Its {kind}s are: {', '.join(names)}{others}")


def card_configs(source: str) -> Any:
    """Offline, `datasets` forgets a set's configs and takes any that it has cached. The cached card still has them."""
    card = Path(source, "README.md") if os.path.isabs(source) else source
    if isinstance(card, Path) and not card.exists():
        return MetadataConfigs()
    try:
        return MetadataConfigs.from_dataset_card_data(DatasetCard.load(card, repo_type="dataset").data)
    except errors.EntryNotFoundError:
        return MetadataConfigs()


def require_all_shards(files: list[str]) -> None:
    series: dict[tuple[str, str], list[int]] = {}
    for shard in filter(None, map(SHARD.match, files)):
        series.setdefault((shard[1], shard[3]), []).append(int(shard[2]))
    for (stem, count), numbers in series.items():
        # Some sets count their shards from 1.
        first = int(0 not in numbers and int(count) in numbers)
        for number in range(first, first + int(count)):
            if number not in numbers:
                raise ValueError(f"the shard {stem}-{number:05}-of-{count} is missing")
        if len(set(numbers)) < len(numbers) or sum(other == stem for other, _ in series) > 1:
            raise ValueError(f"it has several copies of the shards {stem}-*. Remove the old ones")


def refuse_copies(files: list[str]) -> None:
    """`datasets` joins all files that have the split's name. One whose name only adds to another's is a copy."""

    def words(series: str) -> set[str]:
        stem = re.sub(r"(\.\w+)?\.(gz|bz2|xz|zst|zip)$|\.\w+$", "", series.lower())
        return {word for word in re.findall(r"v\d+|[^\W_]+|#", stem) if not VERSION_WORD.fullmatch(word)}

    one_of_each_series = {re.sub(r"-of-\d{5}-[0-9a-f]+|(?<![v\d])\d+", "#", file): file for file in files}
    named = [(words(series), file) for series, file in one_of_each_series.items()]
    for (few, file), (many, other) in itertools.permutations(named, 2):
        if few <= many:
            raise ValueError(
                f"it has several versions of one split: {file} and {other}. "
                "Remove one, or name the split's files under `configs` in its README.md"
            )


def parquet_tables(builder: Any, files: list[str], **_: Any) -> Iterator[tuple[Any, Any]]:
    """The library's own reader holds a whole row group in memory, and that may be the whole set."""
    for file_number, name in enumerate(files):
        with xopen(name, "rb") as file:
            reader = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            batches = reader.iter_batches(BATCH_ROWS, columns=builder.config.columns, use_threads=False)
            for number, batch in enumerate(batches):
                yield datasets.builder.Key(file_number, number), builder._cast_table(pyarrow.table(batch))


def prepare(source: str, words: list[str], default_split: str, scratch: str) -> tuple[list[str], Any]:
    """The Arrow files in which `datasets` keeps the split, and its features."""
    is_folder = os.path.isabs(source)
    if is_folder and any(Path(source, name).exists() for name in ("dataset_dict.json", "state.json")):
        saved = datasets.load_from_disk(source)
        splits = saved if isinstance(saved, dict) else dict.fromkeys(["train", default_split], saved)
        split = ":".join(words) or default_split
        require_among("split", split, splits)
        return [file["filename"] for file in splits[split].cache_files], splits[split].features
    configs = card_configs(source)
    if len(words) == 2 or (words and words[0] in (configs or ["default"])):
        config, *words = words
    else:
        config = configs.get_default_config_name()
    if configs:
        require_among("config", config, configs)
    split = words[0] if words else default_split
    # A folder is read afresh, since the cache tells its files apart only by their times.
    builder = datasets.load_dataset_builder(source, config, cache_dir=scratch if is_folder else None)
    # A set that comes from the cache has no files. They were checked before it was put there.
    listed = builder.config.data_files or {}
    files = {str(name): [file.removeprefix(f"{builder.base_path}/") for file in listed[name]] for name in listed}
    require_among("split", split, files or builder.info.splits, configs)
    for shards in files.values():
        require_all_shards(shards)
    if "data_files" not in configs.get(config, {}):
        refuse_copies(files.get(split, []))
    if isinstance(builder, Parquet) and not builder.config.filters:
        builder._generate_tables = functools.partial(parquet_tables, builder)
    builder.download_and_prepare()
    shard_lengths = builder.info.splits[split].shard_lengths
    stored = filenames_for_dataset_split(builder.cache_dir, builder.dataset_name, split, "arrow", shard_lengths)
    return stored, builder.info.features


def holds_bytes(kind: Any) -> bool:
    """Images, sounds and the like are stored as structs with a field of bytes."""
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return "binary" in str(kind).partition("<")[0] or any(map(holds_bytes, inner))


def rows(file: Any, features: Any) -> Iterator[dict[str, Any]]:
    """A `Dataset` maps its files, so its own iterator would end with all of them in this process's memory."""
    kept = [field.name for field in features.arrow_schema if not holds_bytes(field.type)]
    nulls = dict.fromkeys(features)
    for batch in pyarrow.ipc.open_stream(file):
        for start in range(0, len(batch), BATCH_ROWS):
            columns = features.decode_batch(batch.select(kept).slice(start, BATCH_ROWS).to_pydict())
            for values in zip(*columns.values(), strict=True):
                yield nulls | dict(zip(kept, values, strict=True))


def as_text(value: Any) -> str:
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def print_split(data: str, default_split: str) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, default=as_text).encode
    with (
        tempfile.TemporaryDirectory(prefix="stretch-data-") as scratch,
        open(1, "w", encoding="utf-8", errors="replace", closefd=False) as output,
    ):
        files, features = prepare(*locate(data), default_split, scratch)
        for name in files:
            with pyarrow.OSFile(name) as file:
                for line in map(encode, rows(file, features)):
                    if "NaN" in line or "Infinity" in line:
                        line = encode(json.loads(line, parse_constant=lambda _: None))
                    output.write(line + "\n")


def explain(error: BaseException) -> tuple[int, str]:
    chain = [error]
    while cause := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(cause)

    def find(*kinds: Any) -> BaseException | None:
        return next((link for link in chain if isinstance(link, kinds)), None)

    if find(errors.GatedRepoError):
        return BAD_INPUT, "it is gated. Ask for access on its page, and set HF_TOKEN"
    if find(errors.RepositoryNotFoundError):
        return (
            BAD_INPUT,
            "there is no such folder, and no such data set on the hub. Check the spelling, or set HF_TOKEN",
        )
    if datasets.config.HF_HUB_OFFLINE and (find(ConnectionError) or "find cache" in str(error)):
        return NO_NETWORK, "it is not in the cache, and HF_HUB_OFFLINE is set. Read it once online"
    failed = find(ConnectionError, TimeoutError, httpx.HTTPError, errors.LocalEntryNotFoundError)
    if (failed and not find(errors.RemoteEntryNotFoundError)) or re.search("find cache|Consistency check", str(error)):
        return NO_NETWORK, f"the hub did not give it. Check the connection, and try again ({failed or error})"
    if find(StopIteration, datasets.arrow_writer.SchemaInferenceError):
        return BAD_INPUT, "it has no rows"
    # This error says only that something went wrong. Its cause says what.
    is_vague = type(error) is datasets.exceptions.DatasetGenerationError
    return BAD_INPUT, str(error.__cause__ if is_vague else error) or repr(error)


def main() -> None:
    data, default_split = sys.argv[1:]
    logging.disable()
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    disable_progress_bars()
    # These would call hosts other than HF_ENDPOINT.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    try:
        print_split(data, default_split)
    except (BrokenPipeError, KeyboardInterrupt):
        sys.exit(1)
    except Exception as error:
        status, why = explain(error)
        print(f"cannot read {data}: {' '.join(why.split())[:MAX_MESSAGE_CHARS]}", file=sys.stderr)
        sys.exit(status)


if __name__ == "__main__":
    main()
