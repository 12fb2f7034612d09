def test_both_filters_remove_most_of_the_noise(tutorial):
    names = tutorial("design_a_filter", STEPS=100)
    error, noisy = names["error"], names["noisy"]
    assert error(names["denoised"]) < error(noisy) / 3
    assert error(names["learned"](noisy, names["graph"]).detach()) < error(noisy) / 3
