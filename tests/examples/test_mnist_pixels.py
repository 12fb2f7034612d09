import gzip
import re

import numpy as np
import pytest

from examples import mnist_pixels as example


def test_all_three_models_tell_rows_from_columns(tmp_path, capsys):
    labels = np.arange(50, dtype=np.uint8) % 2
    images = np.random.default_rng(0).integers(64, size=(50, 8, 8), dtype=np.uint8)
    images[labels == 0, 2] = images[labels == 1, :, 5] = 255
    for name, array in ("images-idx3", images), ("labels-idx1", labels):
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        (tmp_path / f"t10k-{name}-ubyte").write_bytes(content)
        (tmp_path / f"t10k-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    example.main(["--idx", str(tmp_path), "--epochs", "25", "--rate", "0.01"])
    output = capsys.readouterr().out
    assert "40 training and 10 test images" in output
    assert re.findall(r"(\w+): \d+ parameters.* test 100.0%", output) == ["Bruna", "Henaff", "ChebNet"]


def test_a_folder_without_images_is_named(tmp_path):
    with pytest.raises(SystemExit, match="Found 0 images in"):
        example.main(["--idx", str(tmp_path)])
