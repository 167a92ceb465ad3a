import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from paddlecnn_parquet.example import write_example, write_shard
from paddlecnn_parquet.reader import parquet
from PIL import Image, ImageColor

from paddlecnn.cli.main import main
from paddlecnn.plugin import PaddleCNNError
from paddlecnn.testing import cases


def counts(dataset):
    return {name: len(samples) for name, samples in dataset.splits.items()}


def assert_colours_match_names(dataset):
    for sample in (sample for samples in dataset.splits.values() for sample in samples):
        colour = Image.open(io.BytesIO(sample.source)).getpixel((0, 0))
        assert colour == ImageColor.getrgb(dataset.classes[sample.label])


@pytest.mark.parametrize("case", cases("paddlecnn-parquet"), ids=str)
def test_keeps_the_contract(case):
    case.run()


def test_classes_keep_the_metadatas_names_and_order(tmp_path):
    dataset = parquet(write_example(tmp_path))
    assert dataset.classes == ["red", "green", "blue"]
    assert counts(dataset) == {"train": 24, "test": 6}
    assert_colours_match_names(dataset)


def test_the_command_line_recognises_the_folder(tmp_path):
    result = CliRunner().invoke(main, ["data", "check", str(write_example(tmp_path))])
    assert result.exit_code == 0, result.output
    assert "Parquet files" in result.output


def test_splits_match_by_name_and_hidden_labels_are_passed_over_aloud(tmp_path):
    for split in ("train", "val", "test"):
        (tmp_path / split).mkdir()
    write_shard(tmp_path / "train/0000.parquet", [0, 1])
    write_shard(tmp_path / "train/0001.parquet", [2])
    write_shard(tmp_path / "val/0000.parquet", [0, 1], names=["blue", "red"])
    write_shard(tmp_path / "test/0000.parquet", [-1, -1])
    dataset = parquet(tmp_path)
    assert counts(dataset) == {"train": 3, "validation": 2}
    assert dataset.notes == ["Skipping 2 unlabelled rows of test/0000.parquet."]
    assert_colours_match_names(dataset)


def test_a_table_without_metadata_is_read_by_its_columns(tmp_path):
    file = tmp_path / "test.parquet"
    pq.write_table(pa.table({"image": [b"1", b"2", b"3"], "kind": ["b", "a", "b"]}), file)
    with pytest.raises(PaddleCNNError, match="image, kind: choose one with -D label=COLUMN"):
        parquet(file)
    dataset = parquet(file, label="kind")
    assert dataset.classes == ["a", "b"]
    assert [(s.source, s.label) for s in dataset.splits["train"]] == [
        (b"1", 1),
        (b"2", 0),
        (b"3", 1),
    ]


def test_two_configurations_are_never_mixed(tmp_path):
    for name in ("cropped", "full"):
        write_example(tmp_path / name)
    with pytest.raises(PaddleCNNError, match="Give the folder of one configuration"):
        parquet(tmp_path)


def test_a_git_lfs_pointer_is_called_what_it_is(tmp_path):
    (tmp_path / "train.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(PaddleCNNError, match="git lfs pull"):
        parquet(tmp_path)
