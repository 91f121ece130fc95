"""Reading shards in blocks."""

from itertools import pairwise

import awkward as ak
import numpy as np
import pyarrow as pa

from higgsjet.processors import shards


def write_sample(directory, row_offsets):
    """Write a shard of consecutive row numbers between each two `row_offsets`, and return a reader of them."""
    paths = []
    for index, (start, stop) in enumerate(pairwise(row_offsets)):
        paths.append(directory / f"{index}.parquet")
        shards.write_table(paths[-1], ak.Array({"row": np.arange(start, stop)}))
    return shards.ShardBlockReader(paths)


def test_pools_contain_every_row_once_and_mix_the_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "ROWS_PER_BLOCK", 10)
    readers = [write_sample(tmp_path / "first", [0, 7, 7, 130, 401]), write_sample(tmp_path / "second", [1000, 1250])]
    row_numbers = []
    for pool in shards.draw_block_pools([range(reader.block_count) for reader in readers], np.random.default_rng(1)):
        blocks = [readers[reader_index].read_block(block_index, ["row"]) for reader_index, block_index in pool]
        pool_rows = ak.concatenate(blocks).row
        assert len(pool_rows) <= 180
        second_sample_fraction = ak.mean(pool_rows >= 1000)
        assert 0.3 < second_sample_fraction < 0.5
        row_numbers += pool_rows.tolist()
    assert sorted(row_numbers) == [*range(401), *range(1000, 1250)]


def test_small_sample_is_spread_over_all_pools():
    pools = shards.draw_block_pools([range(5), range(155)], np.random.default_rng(1))
    assert [index for index, pool in enumerate(pools) if pool[0][0] == 0] == [1, 3, 5, 7, 9]


def test_selected_rows_are_read_across_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "ROWS_PER_BLOCK", 10)
    monkeypatch.setattr(shards, "TENSOR_ROWS_PER_GROUP", 4)
    row_numbers = np.arange(100)
    is_selected = (row_numbers % 3 > 0) & (row_numbers // 10 != 4)
    table = pa.table({"row": row_numbers} | dict.fromkeys(shards.WEIGHT_COLUMNS, is_selected * 1.0))
    paths = [tmp_path / "0.parquet", tmp_path / "1.parquet"]
    for path, part in zip(paths, (table[:57], table[57:]), strict=True):
        shards.write_arrow_table(path, part, {}, has_tensors=True)
    reader = shards.ShardBlockReader(paths, selected=True)
    assert [block.row.tolist() for block in reader.iter_blocks(["row"])] == [
        block.tolist() for block in np.split(row_numbers[is_selected], range(10, is_selected.sum(), 10))
    ]
    assert reader.find_blocks("row", lambda rows: (rows == 1) | (rows > 90)) == [0, 5]
