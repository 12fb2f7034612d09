import re

import pytest
import torch

from tgx._checks import LIMITS
from tgx.datasets import read_graph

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
    "comments after %": lambda text: "% sym unweighted\n% 3 4 4\n" + text + "% the end\n",
    "comments between rows": lambda text: text.replace("\n", "\n# a remark\n"),
    "title": lambda text: "My graph\n" + text if "," in text else text,
    "title as Excel pads it": lambda text: "My graph,,,\n,,,\n" + text.replace("\n", ",\n"),
    "separator for Excel": lambda text: "sep=;\n" + text.replace(",", ";"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "spaces before quotes": lambda text: re.sub(r"[^,\n]+", r' "\g<0>"', text),
}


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
        {
            "edges": "Source,Target,Type,Id,Label,timeset,Weight\n"
            "007,NA,Directed,0,,,1\nNA,Zoë,Directed,1,,,1\n7,007,Directed,2,,,1\n"
        },
        {"edges": "user,friend,since\n007,NA,1999\nNA,Zoë,2001\n7,007,2002\n"},
        {"features": "Id,Label,timeset,a,b\n007,Bond,,1,0.5\nNA,Nat,,2,-1\nZoë,Zoë,,2,0\n7,Sven,,4,3\n"},
        {"features": "Exported by,Ann\nDate,2024-01-02\n\n" + NAMED["features"]},
        {"features": "index,id,a,b\n0,007,1,0.5\n1,NA,2,-1\n2,Zoë,2,0\n3,7,4,3\n"},
        {"features": "0,007,1,0.5\n1,NA,2,-1\n2,Zoë,2,0\n3,7,4,3\n"},
        {"features": "id,% urban,b\n" + NAMED["features"].partition("\n")[2]},
        {"features": "% urban,b,id\n1,0.5,007\n2,-1,NA\n2,0,Zoë\n4,3,7\n"},
        {  # R's write.csv, write.csv2 and write.table
            "edges": '"","from","to"\n"1","007","NA"\n"2","NA","Zoë"\n"3","7","007"\n',
            "features": '"";"a";"b"\n"007";1;0,5\n"NA";2;-1\n"Zoë";2;0\n"7";4;3\n',
            "labels": '"x"\n"1" "NA"\n"2" "NA"\n"3" "Neural nets"\n"4" ""\n',
        },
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
        {"edges": "# Directed graph\n# Nodes: 4 Edges: 3\n# FromNodeId\tToNodeId\n0\t1\n1\t2\n3\t0\n"},
        {"edges": "% sym unweighted\n% 3 4 4\n0 1 \n1 2 # a remark\n 3\t0 \n"},
        {"edges": "0,1 # a remark\n#3,3\n1,2\n3,0\n"},
        {"edges": "0 1 {}\n1 2 {}\n3 0 {}\n"},
        {"edges": "source,target,year\n0,1,1999\n1,2,2000\n3,0,2001\n"},
        {"features": "2019,2020\n" + PLAIN["features"]},
        {"features": "0,1\n" + PLAIN["features"]},
        {"features": "paper,2019,2020\n0,1,0.5\n1,2,-1\n2,2,0\n3,4,3\n"},
        {"features": '"","a","b"\n"1",1,0.5\n"2",2,-1\n"3",2,0\n"4",4,3\n', "labels": "x\n2\n2\n10\nNA\n"},
        {"labels": "label\n2\n2\n10\n\n"},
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


@pytest.mark.parametrize("title", ["id", "paper", "user_id"])
@pytest.mark.parametrize("index", ["", "Unnamed: 0", "index"])
def test_a_pandas_index_before_the_ids(read, index, title):
    features = f"{index},{title},a,b\n0,30,1,0.5\n1,2,2,-1\n2,5,2,0\n3,0,4,3\n"
    check(read(PLAIN, features=features, edges="30,2\n2,5\n0,30\n"), ["30", "2", "5", "0"], ["2", "10"])


def test_years_are_a_node_where_the_other_files_need_one(read):
    assert read(PLAIN, features="2019,2020\n2,-1\n2,0\n4,3\n").x[0].tolist() == [2019, 2020]


def test_names_may_start_as_comments_do(read):
    data = read({"edges": "#ai,#ml\n%x,#ai\n", "features": "#ai,1\n#ml,2\n%x,3\n"})
    assert (data.node_names, data.edge_index.tolist()) == (["#ai", "#ml", "%x"], [[0, 2], [1, 0]])


def test_a_first_node_that_looks_like_a_title_is_named(read):
    with pytest.raises(ValueError, match=r"unknown node 'a'.* starts on line 2, below 'a,,'"):
        read({"edges": "a,b\n", "features": "a,,\nb,red,x\nc,red,y\n"})


@pytest.mark.parametrize("headers", [("", ""), ("user,friend\n", "user,topic\n"), ("u,v\n", "id,y\n")])
def test_without_features_the_nodes_are_those_that_are_named(read, headers):
    data = read({"edges": headers[0] + "cid,ann\nann,bob\n", "labels": headers[1] + "cid,a\nann,b\nzed,a\n"})
    assert (data.node_names, data.y.tolist()) == (["ann", "bob", "cid", "zed"], [1, -1, 0, 0])
    assert data.edge_index.tolist() == [[2, 0], [0, 1]]


def test_konects_weights_come_before_its_times(read):
    data = read(PLAIN, edges="% asym positive\n0 1 2 1082008561\n1 2 3 1082008562\n")
    assert data.edge_weight.tolist() == [2, 3]


@pytest.mark.parametrize("absent", ["#N/A", "NaN", "\\N", "?"])
@pytest.mark.parametrize("classes", [("NA", "b"), ("1", "2")])
def test_markers_of_a_missing_label(read, absent, classes):
    data = read(PLAIN, labels="0,{0}\n1,{2}\n2,{1}\n3,{0}\n".format(*classes, absent))
    assert (data.y.tolist(), data.class_names) == ([0, -1, 1, 0], list(classes))


def test_spellings_of_a_class_are_merged_and_said(read):
    with pytest.warns(UserWarning, match="'Theory', 'THEORY' are one class"):
        data = read(PLAIN, labels="0,THEORY\n1,Theory\n2,Systems\n3,Theory\n")
    assert (data.y.tolist(), data.class_names) == ([1, 1, 0, 1], ["Systems", "Theory"])


def test_ratings_are_classes(read):
    assert read(PLAIN, labels="0.5\n1.5\n0.5\n1.5\n").class_names == ["0.5", "1.5"]


@pytest.mark.parametrize(
    "changes",
    [
        {"labels": "node,label,set\n0,a,train\n1,b,Valid\n2,a,\n3,b,test\n"},
        {"labels": "0,a,train\n1,b,dev\n2,a,\n3,b,test\n"},
        {"features": "a,fold\n1.5,train\n2,val\n2,\n4,test\n"},
    ],
)
def test_a_split_is_known_by_its_values(read, changes):
    data = read(PLAIN, **changes)
    assert (data.train_mask + 2 * data.val_mask + 3 * data.test_mask).tolist() == [1, 2, 0, 3]
    assert data.x.size(1) == 2 - ("features" in changes)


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
        ("features", "a,b\n1,2\n3,inf\n", r"line 3: the feature 'inf' in column 2 \('b'\)"),
        ("features", 'a,b\n"x\ny",2\nz,#DIV/0!\nz,1\nz,1\n', "line 4: the feature '#DIV/0!'"),
        ("features", "a;b\n1;1,5\n2;2,5\n3;3.5\n", "line 4: the feature '3.5'"),
        ("features", "a,b\n1,5,2,5\n3,5,4,5\n", "line 2: 4 columns, but line 1 has 2"),
        ("features", 'a,b\n1,"x\n2,y\n3,z\n', "line 2: a quote is not closed"),
        (
            "features",
            "Node,Values,Values\nid,a,b\n0,1,2\n1,2,3\n",
            "line 2: .* header seems to have two rows",
        ),
        ("features", ",Values,Values\nid,2019,2020\n0,1,2\n1,2,3\n", "line 2: .* two rows"),
        ("features", "id,a,b\n,kg,m\n0,1,2\n1,2,3\n", "line 2: .* two rows"),
        ("edges", "source,target,weight\n,,-\n0,1,2\n", "line 2: .* two rows"),
        ("edges", "Details,,Values\nsource,target,weight\n0,1,2\n", "line 2: .* two rows"),
        ("edges", "source,target\n(id),(id)\n0,1\n", "line 2: .* two rows"),
        ("features", "1,2\n3,1e39\n", "line 2: the feature '1e39'"),
        ("features", "1;2\n3;1,234\n", "line 2: the feature '1,234'"),
        ("features", "id,a\n0,1\n1,1\n1.0,2\n3,1\n", "line 3: node '1' is listed again"),
        ("features", "0,1,2\n" + "5,5,5\n" * 6, "line 1: '0,1,2' may be a header or a node"),
        ("features", "2019,2020,2021\n" + "5,5,5\n" * 6, "line 1: '2019,2020,2021' may be a header"),
        ("features", "3,9\n1,9\n2,9\n0,9\n", "line 1: the first column .* node ids or a feature"),
        ("features", "x,2.5\n1,5\n2,5\n2,5\n", "line 1: the feature 'x'"),
        ("features", "id,a\n0,1\n1,2\n2,3\nTotal,6\n", "line 5: 'Total' is the sum"),
        ("labels", "node\n0\n1\n2\n3\n", "line 1: cannot tell which column holds the labels"),
        ("features", "a,b\n", "has no features"),
        ("features", "", "is empty"),
        ("edges", f"0,1\n1,{10**12}\n", "line 2: unknown node '1000000000000'.*nodes 0 to 3"),
        ("edges", "0,1,1\n1,2,-3\n", "line 2: the weight -3 is negative"),
        ("edges", "0,1,1\n1,2,\n", "line 2: a weight is empty"),
        ("edges", "row,a,b,weight\n0,1,2,1\n", "line 1: expected the columns"),
        ("labels", "0\n1\n", "has 2 labels but .* has 4 nodes"),
        ("labels", "0,a\n9,b\n", "line 2: unknown node '9'"),
        ("labels", "0,a\n0,b\n", "line 1: node '0' is listed again"),
        ("labels", '0,a\n1,"b\n2,a\n', "line 2: a quote is not closed"),
        ("labels", "0\n1\nnone\n1\n", "line 3: 'none' .* write -1"),
        ("labels", "12.3\n47.9\n5\n8.1\n", "line 1: the labels look like a measurement"),
        ("labels", "id,label,split\n0,a,1\n", "line 2: unknown split '1'"),
        ("labels", "1\n-1\n1\n1\n", "line 2: -1 marks an unlabelled node"),
        ("labels", "id,label,split\n0,a,later\n", "line 2: unknown split 'later'"),
        ("labels", "é\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, file, text, message):
    with pytest.raises(ValueError, match=rf"{file}\.csv.*{message}"):
        read(PLAIN, **{file: text})


@pytest.mark.parametrize(
    "what", ["nodes", "edges", "columns", "values in one array", "bytes", "characters in one line"]
)
def test_limits(read, monkeypatch, what):
    monkeypatch.setitem(LIMITS, what, 1)
    with pytest.raises(ValueError, match=f"too large: .* {what}, and the limit is 1"):
        read(PLAIN)


def test_wrong_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"edges\.csv does not exist"):
        read_graph(tmp_path)
    with pytest.raises(ValueError, match=r"neither an \.npz"):
        read_graph(__file__)
    with pytest.raises(ValueError, match="a table of edges"):
        read_graph(features=__file__)
    with pytest.raises(ValueError, match="not both"):
        read_graph(tmp_path, labels=__file__)
