import re

from examples import h_matrix


def test_errors_fall_with_the_rank_and_are_drawn(tmp_path, capsys):
    h_matrix.main(tmp_path / "errors.png", ranks=(1, 8))
    errors = list(map(float, re.findall(r"error (\S+) with", capsys.readouterr().out)))
    assert len(errors) == 6
    assert all(fine < coarse / 20 for coarse, fine in zip(errors[::2], errors[1::2], strict=True))
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
