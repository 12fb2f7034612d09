import numpy as np
import pytest
import torch

from tgx.datasets.nodes.tables import features

GRAPH = {"edges": "source,target\n0,1\n2,3\n", "labels": "node,topic\n0,a\n1,b\n2,a\n3,b\n"}


def table(**columns):
    rows = zip(range(10**9), *columns.values(), strict=False)
    return "\n".join(",".join(map(str, row)) for row in [["id", *columns], *rows])


def dropped(data):
    return [each["name"] for each in data.how_read["columns"] if each["kind"] == "dropped"]


def test_text_becomes_categories_and_gaps_are_imputed_and_flagged(read):
    data = read(
        GRAPH, features=table(age=[1, "", 3, 8], city=["Rome", "oslo", "", "ROME"], n=[1, 2, "NA", 2])
    )
    assert data.x.tolist() == [
        [1, 0, 1, 1, 0, 0, 0],
        [3, 1, 0, 2, 1, 0, 0],
        [3, 0, 0, 2, 0, 1, 1],
        [8, 0, 1, 2, 0, 0, 0],
    ]


def test_a_node_with_only_gaps_keeps_its_row(read):
    data = read(GRAPH, features="a,b\n1.5,2\n,\n2.5,4\n3.5,6\n")
    assert data.x[:, :3].tolist() == [[1.5, 2, 0], [2.5, 4, 1], [2.5, 4, 0], [3.5, 6, 0]]


def test_labels_have_no_part_in_the_features(read):
    text = table(age=[1, "", 3, 8], city=["x", "y", "", "x"])
    assert torch.equal(read(GRAPH, features=text).x, read(GRAPH, features=text, labels=None).x)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234", "1.234,5", "7", "0,5"], [1234, 1234.5, 7, 0.5]),
        (["1,234", "1,234.5", "7", "0.5"], [1234, 1234.5, 7, 0.5]),
        (["1.234", "2.5", "7", "1e3"], [1.234, 2.5, 7, 1000]),
        (["1\xa0234,5", "−2", "+3", "1,5E+01"], [1234.5, -2, 3, 15]),
        (["(1.5)", "2.5-", "-$3", "4"], [-1.5, -2.5, -3, 4]),
        (["50%", "$2", "3 €", "TRUE"], [0.5, 2, 3, 1]),
    ],
)
def test_numbers_as_people_write_them(read, cells, values):
    data = read(GRAPH, features="id;a\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells)))
    assert data.x.flatten().tolist() == pytest.approx(values)


def test_another_column_shows_the_decimal_mark(read):
    assert read(GRAPH, features="a;b\n1.234;0,5\n2;1\n3;1\n4;1\n").x[0].tolist() == [1234, 0.5]


def test_a_few_words_among_numbers_are_slips_and_many_are_categories(read):
    with pytest.raises(ValueError, match=r"line 72: the feature '12kg' in column 2 \('mass'\)"):
        read(GRAPH, features=table(mass=[*range(70), "12kg", *range(29)]))
    assert read(GRAPH, features=table(doors=["2", "3", "4", "5more"] * 5)).x.sum(0).tolist() == [5] * 4


def test_names_and_free_text_are_dropped_and_categories_are_bounded(read, monkeypatch):
    monkeypatch.setattr(features, "CATEGORY_VALUES", 1000)
    notes = [f'"note {i % 900},\nsigned"' for i in range(1000)]
    data = read(GRAPH, features=table(note=notes, town=[f"t{i % 200}" for i in range(1000)]))
    assert (dropped(data), data.x.shape) == (["note"], (1000, 64))


@pytest.mark.parametrize(
    ("name", "cells", "is_dropped"),
    [
        ("topic", "abab", True),
        ("copy", "ABAB", True),
        ("topic_code", [7, 9, 7, 9], True),
        ("label", [0, 1, 1, 1], True),
        ("colour", "rgrg", False),
        ("y", [0.1, 0.7, 0.3, 0.2], False),
        ("class", [1, 1, 2, 3], False),
    ],
)
def test_a_copy_of_the_label_is_dropped(read, name, cells, is_dropped):
    data = read(GRAPH, features=table(age=[5, 6, 7, 9], **{name: cells}))
    assert dropped(data) == [name] * is_dropped
    assert (data.x.size(1) == 1) == is_dropped


def test_imputed_times_keep_their_digits(read):
    x = read(GRAPH, features=table(time=[1_700_000_001, "", 1_700_000_002, 1_700_000_003])).x
    assert (x[:, 0] - 1_700_000_000).tolist() == [1, 2, 2, 3]


@pytest.mark.parametrize(("label", "ignore"), [("Topic", "n"), (-1, [3]), ("4", ["n", "id"])])
def test_a_single_table_of_nodes(read, label, ignore):
    text = table(age=[5, 6, 7, 9], n=[1, "x", 3, 4], topic=["a", "b", "", "b"])
    data = read(GRAPH, features=text, labels=None, label=label, ignore=ignore)
    assert (data.x.flatten().tolist(), data.y.tolist()) == ([5, 6, 7, 9], [0, 1, -1, 1])


def test_coras_original_files(real_data, tmp_path, read):
    from tgx.datasets import load_dataset

    cora, random = load_dataset("Cora", real_data("planetoid")), np.random.default_rng(0)
    ids = random.choice(10**6, len(cora.x), replace=False)
    rows = zip(ids, cora.x.int().tolist(), cora.y.tolist(), strict=True)
    lines = ("\t".join([str(node), *map(str, words), f"Topic_{label}"]) for node, words, label in rows)
    (tmp_path / "cora.content").write_text("\n".join(lines))
    np.savetxt(tmp_path / "cora.cites", ids[cora.edge_index.T], "%d", "\t")
    data = read({})
    assert all(torch.equal(data[key], cora[key]) for key in ("x", "edge_index", "y"))
