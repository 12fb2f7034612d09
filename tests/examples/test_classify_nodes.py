import re
import runpy


def test_the_loaded_model_beats_guessing(capsys):
    runpy.run_module("examples.classify_nodes", run_name="__main__")
    assert int(re.search(r"not trained on: (\d+)%", capsys.readouterr().out)[1]) > 50
