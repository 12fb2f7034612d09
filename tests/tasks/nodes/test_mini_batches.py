import numpy as np
import pytest

from tests import jobs
from tests.oracles import assert_near
from tgx import tasks
from tgx.datasets import load_dataset
from tgx.datasets.nodes.generated import block_graph


@pytest.mark.parametrize("model", ["bernnet", "chebnet2", "gpr", "jacobi", "favard"])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_saved_model_gives_the_same_scores_on_the_graph(model, sparse, tmp_path):
    data = block_graph(60, 0.8)
    data.x = (data.x - 1.2).relu() if sparse else data.x
    result = tasks.classify(
        data, model=model, precompute=True, batch_size=10, epochs=3, save=tmp_path / "net"
    )
    assert_near(tasks.predict(tmp_path / "net", data).probabilities, result.probabilities, 1e-5)


@pytest.mark.parametrize("homophily", [0.9, 0.1])
def test_the_filter_beats_the_mlp_alone(homophily):
    data, options = block_graph(2000, homophily), {"precompute": True, "batch_size": 128, "epochs": 12}
    assert tasks.classify(data, **options).accuracy > tasks.classify(data, K=0, **options).accuracy + 0.1


@pytest.mark.parametrize("model", ["bernnet", "chebnet2"])
def test_a_few_labels_are_enough(model, real_data):
    data = load_dataset("Cora", real_data("planetoid"))
    assert tasks.classify(data, model=model, precompute=True, epochs=30).val_accuracy > 0.72


def test_terms_in_a_file_give_the_same_weights(tmp_path):
    jobs.assert_same_weights(jobs.classify(terms_file=tmp_path / "terms.npy"), jobs.classify(precompute=True))
    assert np.load(tmp_path / "terms.npy").shape == (60, 4, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms_file": "model.safetensors"}, r"ends in \.npy"),
        ({"batch_size": 8}, "batch_size needs precompute"),
        ({"precompute": True, "model": "chebnet"}, "one filter .* not chebnet"),
        ({"precompute": True, "filter_dropout": 0.1}, "no setting filter_dropout with precompute"),
    ],
)
def test_settings_that_do_not_apply_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jobs.classify(**options)
