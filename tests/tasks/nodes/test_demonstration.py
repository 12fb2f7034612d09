import torch
from matplotlib.image import imread

from tgx.tasks import demo


def test_the_filters_are_low_pass_and_high_pass(tmp_path):
    result = demo(out=tmp_path / "new" / "folder")
    lam = torch.linspace(0, 2, 21)
    for response in result.agree.model.response(lam), result.differ.model.response(lam).flip(0):
        assert response[0] > 1
        assert response[10:].max() < 0.2 * response[0]
    assert min(result.agree.accuracy, result.differ.accuracy) > 0.95
    assert imread(result.figure).std() > 0
