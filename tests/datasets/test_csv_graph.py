import re

import pytest
import torch

from tgx.datasets import read_graph
from tgx.datasets.limits import LIMITS

NAMED = {
    "edges": "source,target,weight\n007,NA,0.5\nNA,Zoë,2\n7,007,1\n",
    "features": "id,a,b\n007,1,0.5\nNA,2,-1\nZoë,2,0\n7,4,3\n",
    "labels": "node,label\nZoë,Neural nets\n007,NA\n7,\nNA,NA\n",
}
PLAIN = {"edges": "0,1\n1,2\n3,0\n", "features": "1,0.5\n2,-1\n2,0\n4,3\n", "labels": "2\n2\n10\n-1\n"}
HABITS = {
    "clean": lambda text: text,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n,,\n"),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "floats": lambda text: re.sub(r"(?<![\d.])(0|[1-9]\d*)(?![\d.])", r"\1.0", text),
    "no last newline": lambda text: text[:-1],
    "comment": lambda text: "# exported, today\n" + text,
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(base, **changes):
        for name, text in (base | changes).items():
            if text is not None:
                (tmp_path / f"{name}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_graph(tmp_path)

    return write_and_read


def check(data, node_names, class_names):
    torch.testing.assert_close(data.x, torch.tensor([[1, 0.5], [2, -1], [2, 0], [4, 3]]))
    torch.testing.assert_close(data.edge_index, torch.tensor([[0, 1, 3], [1, 2, 0]]))
    torch.testing.assert_close(data.y, torch.tensor([0, 0, 1, -1]))
    assert (data.node_names, data.class_names) == (list(node_names), class_names)


@pytest.mark.parametrize("habit", HABITS)
def test_files_as_people_save_them(read, habit):
    data = read({name: HABITS[habit](text) for name, text in NAMED.items()})
    check(data, ["007", "NA", "Zoë", "7"], ["NA", "Neural nets"])
    assert data.edge_weight.tolist() == [0.5, 2, 1]
    data = read({name: HABITS[habit](text) for name, text in PLAIN.items()})
    check(data, "0123", ["2", "10"])
    assert data.edge_weight is None


@pytest.mark.parametrize(
    "changes",
    [
        {name: text.partition("\n")[2] for name, text in NAMED.items()},
        {
            name: "".join(f"{i or ''},{row}\n" for i, row in enumerate(NAMED[name].splitlines()))
            for name in NAMED
        },
        {"edges": "Type,Target,Source,Weight\nx,NA,007,1\nx,Zoë,NA,1\nx,007,7,1\n"},
        {"features": "a,Node ID,b\n1,007,0.5\n2,NA,-1\n2,Zoë,0\n4,7,3\n"},
        {"labels": "class,id\nNeural nets,Zoë\nNA,007\nNA,NA\n"},
        {"labels": 'topic\nNA\nNA\nNeural nets\n""\n'},
    ],
)
def test_layouts_with_names(read, changes):
    check(read(NAMED, **changes), ["007", "NA", "Zoë", "7"], ["NA", "Neural nets"])


@pytest.mark.parametrize(
    "changes",
    [
        {"edges": "citing,cited\n" + PLAIN["edges"], "features": "a,b\n" + PLAIN["features"]},
        {"edges": "0.000000000000000000e+00 1.000000000000000000e+00\n1 2\n3  0\n"},
        {"edges": "0,1e+00\n1,2\n3E+00,0\n", "features": PLAIN["features"].replace("-", "−")},
        {"features": "1 0.5\n2 -1\n2 0\n4 3\n"},
        {"features": ",0,1\n0,1,0.5\n1,2,-1\n2,2,0\n3,4,3\n", "labels": ",0\n0,2\n1,2\n2,10\n3,\n"},
        {"features": "0,1,0.5\n1,2,-1\n2,2,0\n3,4,3\n", "labels": "2,10\n0,2\n1,2\n"},
        {"features": "paper,a,b\n0,1,0.5\n1,2,-1\n2,2,0\n3,4,3\n", "labels": "paper,topic\n2,10\n0,2\n1,2\n"},
    ],
)
def test_layouts_with_numbers(read, changes):
    check(read(PLAIN, **changes), "0123", ["2", "10"])


def test_names_that_look_the_same_match_and_keep_their_spelling(read):
    features = NAMED["features"].replace("ë", "e\u0308")
    data = read(NAMED, features=features, labels="007,a\xa0b\nNA,a b\nZoë,c\n")
    check(data, ["007", "NA", "Zoe\u0308", "7"], ["a\xa0b", "c"])


def test_numbers_that_cannot_be_rows_are_ids(read):
    features = f"30,1,0.5\n{10**12},2,-1\n5,2,0\n0,4,3\n"
    data = read(PLAIN, features=features, edges=f"30,{10**12}\n{10**12},5\n0,30\n")
    check(data, ["30", str(10**12), "5", "0"], ["2", "10"])


def test_separate_paths_and_no_labels(read, tmp_path):
    assert read(PLAIN, labels=None).y.tolist() == [-1] * 4
    (tmp_path / "y.txt").write_text("node,label,split\n3,a,test\n0,b,Train\n1,a,val\n2,a,\n")
    data = read_graph(
        edges=tmp_path / "edges.csv", features=tmp_path / "features.csv", labels=tmp_path / "y.txt"
    )
    assert data.y.tolist() == [1, 0, 0, 0]
    assert (data.train_mask + 2 * data.val_mask + 3 * data.test_mask).tolist() == [1, 2, 0, 3]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("features", "1,2\n\n3\n", "line 3: 1 columns, but line 1 has 2"),
        ("features", "1,2\n3,4,5\n", "line 2: 3 columns"),
        ("features", "1,2\n3,x\n", "line 2: the feature 'x'"),
        ("features", "1.5,2\nx,3\n", "line 2: the feature 'x'"),
        ("features", "NA,NA\n3,4\n", "line 1: the feature 'NA'"),
        ("features", "1,2\n3,nan\n", "line 2: the feature 'nan'"),
        ("features", "1,2\n3,1e39\n", "line 2: the feature '1e39'"),
        ("features", "1,2\n3,\n", "line 2: a feature is empty"),
        ("features", "1;2\n3;1,234\n", "line 2: the feature '1,234'"),
        ("features", "id,a\n0,1\n1,1\n1.0,2\n3,1\n", "line 3: node '1' is listed again"),
        ("features", "0,1,2\n5,5,5\n", "line 1: '0,1,2' may be a header or a node"),
        ("features", "3,9\n1,9\n2,9\n0,9\n", "line 1: the first column .* node ids or a feature"),
        ("features", "paper,0,1\n0,5,5\n", "line 1: 'paper,0,1' may be a header or a node"),
        ("features", ",1,2\n3,4,5\n", "line 1: a feature is empty"),
        ("features", "id,a\n0,1\n1,2\n2,3\nTotal,6\n", "line 5: 'Total' is the sum"),
        ("edges", "My graph,\nsource,target\n0,1\n", "line 1: 'My graph' stands alone"),
        ("labels", "node\n0\n1\n2\n3\n", "line 1: cannot tell which column holds the labels"),
        ("features", "a,b\n", "has no features"),
        ("features", "", "is empty"),
        ("edges", f"0,1\n1,{10**12}\n", "line 2: unknown node '1000000000000'.*nodes 0 to 3"),
        ("edges", "0,1,1\n1,2,-3\n", "line 2: the weight -3 is negative"),
        ("edges", "source,target,year\n0,1,1999\n", "line 1: expected the columns"),
        ("edges", "row,a,b,weight\n0,1,2,1\n", "line 1: expected the columns"),
        ("labels", "0\n1\n", "has 2 labels but .* has 4 nodes"),
        ("labels", "0,a\n9,b\n", "line 2: unknown node '9'"),
        ("labels", "0,a\n0,b\n", "line 1: node '0' is listed again"),
        ("labels", '0,a\n1,"b\n2,a\n', "line 2: a quote is not closed"),
        ("labels", "0\n1\nNA\n1\n", "line 3: 'NA' .* write -1"),
        ("labels", "1\n-1\n1\n1\n", "line 2: -1 marks an unlabelled node"),
        ("labels", "id,label,split\n0,a,later\n", "line 2: unknown split 'later'"),
        ("labels", "é\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, file, text, message):
    with pytest.raises(ValueError, match=rf"{file}\.csv.*{message}"):
        read(PLAIN, **{file: text})


@pytest.mark.parametrize("what", LIMITS)
def test_limits(read, monkeypatch, what):
    monkeypatch.setitem(LIMITS, what, 2)
    with pytest.raises(ValueError, match=f"too large: .* {what}, and the limit is 2"):
        read(PLAIN)


def test_wrong_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"edges\.csv does not exist"):
        read_graph(tmp_path)
    with pytest.raises(ValueError, match=r"neither an \.npz"):
        read_graph(__file__)
    with pytest.raises(ValueError, match="both an edges and a features file"):
        read_graph(edges=__file__)
    with pytest.raises(ValueError, match="not both"):
        read_graph(tmp_path, labels=__file__)
