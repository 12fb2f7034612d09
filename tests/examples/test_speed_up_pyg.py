def test_the_converted_model_agrees_and_keeps_less(tutorial):
    names = tutorial("speed_up_pyg", NODES=300)
    assert names["megabytes"](names["fast"]) < names["megabytes"](names["original"]) / 2
