import gzip
import re

import numpy as np
import pytest
import torch

from examples import mnist_superpixels as example

SHORT = ["--epochs", "1", "--rates", "0.001", "0.01"]


def write_idx(path, array):
    content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def assert_equal_models_were_scored(output):
    monet, chebnet = map(int, re.findall(r"Net: (\d+) parameters, rate [\d.]+, test [\d.]+%", output))
    assert monet == pytest.approx(chebnet, rel=0.01)
    assert output.count("MoNet at rate") == output.count("ChebNet at rate") == 2


@pytest.mark.parametrize("suffixes", [[".gz"], ["", ".gz"], [""]])
def test_graphs_made_from_idx_files(suffixes, tmp_path, capsys):
    pytest.importorskip("skimage")
    images = np.random.default_rng(0).integers(64, size=(10, 28, 28), dtype=np.uint8)
    for suffix in suffixes:
        write_idx(tmp_path / f"t10k-images-idx3-ubyte{suffix}", images)
        write_idx(tmp_path / f"t10k-labels-idx1-ubyte{suffix}", np.arange(10, dtype=np.uint8))
    example.main(["--idx", str(tmp_path), *SHORT])
    output = capsys.readouterr().out
    assert "not the paper's set" in output
    assert "8 training, 1 validation and 1 test images" in output
    assert_equal_models_were_scored(output)


def test_graphs_in_the_format_of_pygs_set(tmp_path, capsys, monkeypatch):
    def graph(label):
        x, pos, edge_index = torch.rand(20, 1), 28 * torch.rand(20, 2), torch.randint(20, (2, 60))
        return {"x": x, "pos": pos, "edge_index": edge_index, "y": torch.tensor([label])}

    monkeypatch.setattr(example.MNISTSuperpixels, "download", lambda _: pytest.fail("tried to download"))
    (tmp_path / "raw").mkdir()
    torch.save([list(map(graph, range(size))) for size in (10, 3)], tmp_path / "raw" / "MNISTSuperpixels.pt")
    example.main(["--root", str(tmp_path), *SHORT])
    output = capsys.readouterr().out
    assert "not the paper's set" not in output
    assert "9 training, 1 validation and 3 test images" in output
    assert_equal_models_were_scored(output)


def test_a_folder_without_idx_files_is_named(tmp_path):
    with pytest.raises(SystemExit, match="Found 0 images in"):
        example.main(["--idx", str(tmp_path)])
    (tmp_path / "t10k-labels-idx1-ubyte").write_text("<html>")
    with pytest.raises(ValueError, match="ubyte is not an IDX file"):
        example.read_idx(tmp_path / "t10k-labels-idx1-ubyte")
