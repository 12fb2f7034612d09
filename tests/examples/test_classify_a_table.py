import re


def test_the_links_help_and_the_newcomer_is_classified(tutorial, capsys):
    tutorial("classify_a_table", EPOCHS=60)
    printed = capsys.readouterr().out
    with_links, without, searched = map(float, re.findall(r"test accuracy ([\d.]+)%", printed))
    assert min(with_links, searched) > without + 15
    assert printed.splitlines()[-1].startswith("newcomer,")
