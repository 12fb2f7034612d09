def test_the_walls_are_found_and_a_field_is_predicted(tutorial):
    names = tutorial("learn_a_pde", SIDE=16, SAMPLES=100, MINUTES=0.03)
    assert names["result"].boundary == "zero"
    assert names["prediction"].shape == (16, 16)
    assert names["prediction"].isfinite().all()
