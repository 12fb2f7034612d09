import csv
import os
import random
import struct
from collections import Counter

import numpy as np
import pytest
import torch

from tgx._checks import LIMITS
from tgx.mesh.io.files import read

# A pentagon, a quad and a triangle; no face uses vertex 2.
POS = [[0, 0, 0], [2, 0, 0], [9, 9, 9], [3, 1.5, 0], [1, 3, 0], [-1, 1.5, 0], [0, 0, -2.25], [2, 0, -2.25]]
POLYGONS = [[0, 1, 3, 4, 5], [1, 0, 6, 7], [1, 7, 3]]
TRIANGLES = [[0, 1, 3], [0, 3, 4], [0, 4, 5], [1, 0, 6], [1, 6, 7], [1, 7, 3]]


def rows(values, before="", after=""):
    return "".join(f"{before}{' '.join(map(str, row))}{after}\n" for row in values)


def off(header="OFF\n8 3 0\n", vertex="", face=""):
    return header + rows(POS, after=vertex) + rows([[len(p), *p] for p in POLYGONS], after=face)


def obj(corner=lambda i: i + 1, vertex="", between=""):
    return rows(POS, "v ", vertex) + between + rows([map(corner, p) for p in POLYGONS], "f ")


def ply_header(kind, faces=3):
    return (
        f"ply\nformat {kind} 1.0\ncomment x\nelement vertex 8\n"
        + rows("xyz", "property float ")
        + f"element face {faces}\nproperty list uchar int vertex_indices\nend_header\n"
    )


def binary_ply(order="<", polygons=POLYGONS, pos=POS):
    kind = "binary_little_endian" if order == "<" else "binary_big_endian"
    body = [struct.pack(f"{order}3f", *point) for point in pos]
    body += [struct.pack(f"{order}B{len(p)}i", len(p), *p) for p in polygons]
    return ply_header(kind, len(polygons)).encode() + b"".join(body)


def text_stl(triangles=TRIANGLES):
    loops = [rows([POS[i] for i in triangle], "  vertex ") for triangle in triangles]
    facets = [f"facet normal 0 0 0\n outer loop\n{loop} endloop\nendfacet\n" for loop in loops]
    return f"solid part\n{''.join(facets)}endsolid part\n"


def binary_stl(header=b"", count=6):
    facets = [struct.pack("<12fH", 0, 0, 0, *POS[a], *POS[b], *POS[c], 0) for a, b, c in TRIANGLES]
    return struct.pack("<80sI", header, count) + b"".join(facets)


def binary_off(keyword="OFF", extras=0, color=()):
    body = [struct.pack(f">{3 + extras}f", *point, *[0.5] * extras) for point in POS]
    body += [
        struct.pack(f">{len(p) + 2}i{len(color)}f", len(p), *p, len(color), *color)
        for p in [[0, 1], *POLYGONS]
    ]
    return f"{keyword} BINARY\n".encode() + struct.pack(">3i", 8, 4, 0) + b"".join(body)


TEXTS = {"off": off(), "obj": obj(), "ply": off(ply_header("ascii")), "stl": text_stl()}


@pytest.fixture
def load(tmp_path):
    def save_and_read(suffix, content, **options):
        path = tmp_path / f"shape.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **options)

    return save_and_read


def assert_is_sample(mesh, suffix):
    kept = [0, 1, 3, 4, 5, 6, 7] if suffix.lower() == "stl" else list(range(8))
    assert mesh.pos.tolist() == [POS[i] for i in kept]
    assert mesh.face.T.tolist() == [[kept.index(i) for i in triangle] for triangle in TRIANGLES]
    assert (mesh.pos.dtype, mesh.face.dtype) == (torch.float32, torch.int64)


HABITS = {
    "clean": str.encode,
    "no final newline": lambda text: text.rstrip(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: text.replace("\n", "\n \n\n"),
    "double spaces": lambda text: text.replace(" ", "  "),
    "tabs": lambda text: text.replace(" ", "\t").replace("\n", "\t\n\t"),
    "upper case": str.upper,
    "exponents": lambda text: text.replace("1.5", "+.15E+001"),
    "Latin-1 comments": lambda text: text.replace("\n", "\n# Größe\x85 1 2\x0c 3\n").encode("latin-1"),
    "Shift JIS comments": lambda text: text.replace("0\n", "0 # 表\n").encode("shift_jis"),
    "Ctrl-Z": lambda text: text + "\x1a",
}


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize("habit", HABITS)
def test_text_reads_however_it_was_saved(load, suffix, habit):
    assert_is_sample(load(suffix, HABITS[habit](TEXTS[suffix])), suffix)


DIALECTS = {
    "OFF face colours": off(face=" 0.5 0.25 1 1"),
    "OFF vertex colours": off("COFF\n8 3 0\n", vertex=" 255 0 0 255"),
    "OFF unprintable normals": off("NOFF\n8 3 0\n", vertex=" -nan(ind) 1.#QNAN 0"),
    "OFF counts on the header line": off("OFF 8 3 12\n"),
    "OFF from ModelNet": off("OFF8 3 0\n"),
    "OFF without keyword or edge count": off("# made by hand\n8 3\n"),
    "OFF with a segment": off("OFF\n8 4 0\n") + "2 0 1\n",
    "OFF binary": binary_off(),
    "OFF binary with colours and normals": binary_off("CNOFF", 7, (1, 0, 0)),
    "OBJ with a face of two corners": obj(between="f 1 2\n") + "f 2/1 4/1\n",
    "OBJ with fo": obj().replace("f 2 1", "fo 2 1"),
    "PLY with undeclared face colours": off(ply_header("ascii"), face=" 255 0 0"),
    "STL binary with padding": binary_stl(b"solid".ljust(80)) + bytes(724),
    "STL binary with a closing text": binary_stl()
    + b"endsolid, as a modeller writes after its last triangle\r\n" * 3,
    "OBJ negative indices": obj(lambda i: i - 8),
    "OBJ vertex colours": obj(vertex=" 0.5 0.5 1"),
    "OBJ UV seams": obj(lambda i: f"{i + 1}/{random.randint(1, 3)}/1", between="vt 0 1\n" * 3 + "vn 0 0 1\n"),
    "OBJ normals": obj(lambda i: f"{i + 1}//1", between="vn 0 0 1\n"),
    "OBJ two materials": "mtllib none.mtl\n" + obj(between="usemtl a\n").replace("f 2 1", "usemtl b\nf 2 1"),
    "OBJ other statements": obj(between="o Kopf é\ng a b\ns off\nl 1 2\np 3\nvp 0.5\n"),
    "OBJ continuations": obj().replace(" 1.5", " \\\n1.5").replace("f 1 2 4", "f \\\n 1 2\\\n4"),
    "OBJ path that ends in a backslash": "mtllib C:\\models\\\n" + obj(),
    "PLY mixing triangles and quads": binary_ply(),
    "PLY of triangles": binary_ply(polygons=TRIANGLES),
    "PLY big-endian": binary_ply(">"),
    "PLY big-endian triangles": binary_ply(">", TRIANGLES) + b"\n",
    "PLY with a CRLF header": binary_ply().replace(b"\n", b"\r\n"),
    "STL binary": binary_stl(),
    "STL binary that starts with solid": binary_stl(b"solid part\n".ljust(80)),
    "STL of several solids": text_stl(TRIANGLES[:2]) + text_stl(TRIANGLES[2:]),
    "STL negative zero": text_stl().replace("vertex 0 0 0", "vertex 0 -0.0 0", 1),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects(load, dialect):
    assert_is_sample(load(dialect[:3], DIALECTS[dialect]), dialect[:3])


@pytest.mark.parametrize("kind", ["ascii", "binary_little_endian"])
def test_triangle_strips(load, kind):
    strips = [[0, 1, 5, 3, 4, -1, 6, 7, 0, 0, 1, 1, 7, 3, -1], [7, 6, 1]]
    header = ply_header(kind, 2).replace("element face", "element tristrips").replace("uchar", "int")
    lists = [[len(strip), *strip] for strip in strips]
    binary = np.array(POS, "<f4").tobytes() + np.concatenate(lists).astype("<i4").tobytes()
    mesh = load("ply", header + rows(POS) + rows(lists) if kind == "ascii" else header.encode() + binary)
    assert mesh.face.T.tolist() == [[0, 1, 5], [5, 1, 3], [5, 3, 4], [6, 7, 0], [7, 1, 3], [7, 6, 1]]


def test_negative_indices_count_back_from_their_own_line(load):
    mesh = load("obj", rows(POS[:3], "v ") + "f -3 -2 -1\n" + rows(POS[3:], "v ") + "f -1 -2 1\n")
    assert mesh.face.T.tolist() == [[0, 1, 2], [7, 6, 0]]


def test_stl_vertices_come_in_order_of_first_appearance(load):
    mesh = load("stl", text_stl([[7, 4, 0], [0, 4, 2]]))
    assert mesh.pos.tolist() == [POS[i] for i in (7, 4, 0, 2)]
    assert mesh.face.T.tolist() == [[0, 1, 2], [2, 1, 3]]


@pytest.mark.parametrize("kind", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_other_elements_and_properties(load, kind):
    header = (
        f"ply\nformat {kind} 1.0\nobj_info end_header\ncomment TextureFile none.png\n"
        "element camera 1\nproperty double x\nelement nothing 0\nproperty int a\n"
        "element face 3\nproperty short flags\nproperty list ushort float texcoord\n"
        "property list int uint vertex_index\nproperty uchar red\n"
        "element vertex 8\nproperty uchar red\nproperty double z\nproperty int16 x\nproperty float32 y\n"
        "element edge 1\nproperty int vertex1\nproperty int vertex2\nend_header\n"
    )
    records = [("d", [5.0])]
    records += [(f"hH{n}fi{len(p)}IB", [-1, n, *[0.5] * n, len(p), *p, 7]) for n, p in enumerate(POLYGONS)]
    records += [("Bdhf", [200, z, x, y]) for x, y, z in POS] + [("ii", [0, 1])]
    order = ">" if "big" in kind else "<"
    binary = b"".join(struct.pack(order + layout, *values) for layout, values in records)
    body = rows(values for _, values in records).encode() if kind == "ascii" else binary
    assert_is_sample(load("ply", header.encode() + body), "ply")


DAMAGED = [
    *((suffix, " \n", "empty") for suffix in TEXTS),
    *((suffix, text.encode("utf-16"), "ASCII") for suffix, text in TEXTS.items()),
    *(
        (suffix, text.replace("-2.25", word), r"line \d+ .* not a finite number")
        for suffix, text in TEXTS.items()
        for word in ("nan", "1e999", "-1.#IND00", "2,25")
    ),
    ("off", off()[:-8], "truncated: the header claims 8 vertices and 3 faces, but 10 lines"),
    ("off", off()[:-3], "line 13 does not hold the corners"),
    ("off", off("OFF\n8 2 0\n"), "damaged: the header claims"),
    ("off", off().replace("3 1 7 3", "3 1 8 3"), "face 2, .* index 8, which is out of range"),
    ("off", off().replace("3 1 7 3", "3 1 -1 3"), "index -1, which is out of range"),
    ("off", off().replace("3 1 7 3", "3 1 6.5 3"), "line 13 .* whole number"),
    ("off", off().replace("9 9 9", "9 9"), "line 5 has fewer than three coordinates"),
    ("off", off("OFF\n100000001 3 0\n"), "100,000,001 vertices, and the limit is 100,000,000"),
    ("off", off("OFF\n8 999999999999 0\n"), "faces, and the limit"),
    ("off", off("OFF\n99000000 3 0\n"), "truncated"),
    ("off", "OFF\n0 0 0\n", "no faces"),
    ("off", off("4OFF\n8 3 0\n"), "does not start with OFF"),
    ("off", binary_off()[:-5], "truncated"),
    ("off", obj(), "does not start with OFF"),
    ("obj", obj()[:-3], "line 11 has fewer than three corners"),
    ("obj", obj() + "f 1 2 9", "line 12 has an index out of range"),
    ("obj", obj() + "f 0 1 2", "line 12 has an index out of range"),
    ("obj", obj() + "f -9 1 2", "line 12 has an index out of range"),
    ("obj", obj().replace("v 9", "v9"), "line 3 is not an OBJ statement"),
    ("obj", rows(POS, "v "), "8 vertices and no faces"),
    ("obj", off(), "not an OBJ statement"),
    ("ply", TEXTS["ply"][:-8], "truncated"),
    ("ply", TEXTS["ply"][:-3], "line 21 has fewer values"),
    ("ply", TEXTS["ply"].replace("9 9 9", "9 9 9 9"), "line 13 has more values"),
    ("ply", TEXTS["ply"].replace("float y", "real y"), "line 6 is not valid"),
    ("ply", TEXTS["ply"].replace("float y", "float w"), "x, y and z"),
    ("ply", TEXTS["ply"][:50], "truncated"),
    ("ply", binary_ply()[:-1], "truncated"),
    ("ply", binary_ply(polygons=TRIANGLES)[:-13], "truncated"),
    ("ply", binary_ply().replace(b"face 3", b"face 2"), "13 bytes follow"),
    ("ply", binary_ply().replace(b"face 3", b"face 199000000"), "does not hold the 199,000,000 face rows"),
    ("ply", binary_ply().replace(b"vertex 8", b"vertex 4000000000"), "vertices, and the limit"),
    ("ply", binary_ply(polygons=[[0, 1, 8]]), "out of range"),
    ("ply", binary_ply(polygons=[[0, 1]]), "fewer than three corners"),
    ("ply", binary_ply(polygons=[]), "no faces"),
    ("ply", binary_ply(pos=[*POS[:7], [0, np.nan, 0]]), "vertex 7, counting from 0, is not finite"),
    ("ply", off(), "does not start with 'ply'"),
    ("stl", binary_stl(b"solid".ljust(80))[:-1], "truncated"),
    ("stl", binary_stl(count=5), "damaged"),
    ("stl", binary_stl(count=2**32 - 1), "faces, and the limit"),
    ("stl", binary_stl(count=0)[:84], "no faces"),
    ("stl", text_stl()[:-14], "truncated"),
    ("stl", text_stl([[0, 1, 3], [0, 1]]), "line 9 starts a facet that does not have three"),
    ("stl", off(), "does not start with 'solid'"),
    ("glb", off(), "suffix must be one of"),
]


@pytest.mark.parametrize(("suffix", "content", "cause"), DAMAGED, ids=[f"{s} {c}" for s, _, c in DAMAGED])
def test_damage_is_named(load, suffix, content, cause):
    with pytest.raises(ValueError, match=rf"shape\.{suffix}: .*{cause}"):
        load(suffix, content)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", [*TEXTS.items(), ("ply", binary_ply()), ("stl", binary_stl())])
def test_a_corrupted_file_gives_a_mesh_or_an_error_with_its_name(load, sample):
    suffix, content = sample
    generator = random.Random(0)
    for _ in range(100):
        broken = bytearray(content.encode() if isinstance(content, str) else content)
        start = generator.randrange(len(broken))
        broken[start : start + generator.choice([0, 1, 1, 9999])] = [generator.choice(b"\0\xff\x7f\n -9\\/e")]
        try:
            mesh = load(suffix, broken)
        except ValueError as error:
            assert f"shape.{suffix}: " in str(error)  # noqa: PT017
        else:
            assert mesh.pos.isfinite().all()
            assert 0 <= mesh.face.min() <= mesh.face.max() < len(mesh.pos)


def test_paths_that_are_no_mesh_file(tmp_path, load, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"absent\.off"):
        read(tmp_path / "absent.off")
    os.mkfifo(tmp_path / "pipe.off")
    with pytest.raises(ValueError, match=r"pipe\.off: it is not a regular file"):
        read(tmp_path / "pipe.off")
    monkeypatch.setitem(LIMITS, "mesh bytes", 20)
    with pytest.raises(ValueError, match="bytes, and the limit is 20"):
        load("off", off())


def test_dtype(load):
    far = off().replace("9 9 9", "6378137.123456789 1e300 0")
    assert load("off", far, dtype=torch.float64).pos[2].tolist() == [6378137.123456789, 1e300, 0]
    with pytest.raises(ValueError, match=r"1e\+300 is too large for torch.float32"):
        load("off", far)
    with pytest.raises(TypeError, match="floating-point"):
        load("off", off(), dtype=torch.int64)


def test_real_files_give_their_counts(real_data):
    folder = real_data("mesh_files")
    for row in csv.DictReader((folder / "counts.csv").read_text(encoding="utf-8").splitlines()):
        mesh = read(folder / row["file"])
        sharing = Counter(frozenset((t[i - 1], t[i])) for t in mesh.face.T.tolist() for i in range(3))
        counts = {
            "vertices": len(mesh.pos),
            "triangles": mesh.face.size(1),
            "boundary_edges": sum(count == 1 for count in sharing.values()),
            "nonmanifold_edges": sum(count > 2 for count in sharing.values()),
            "unreferenced": len(mesh.pos) - len(mesh.face.unique()),
        }
        assert counts == {key: int(row[key]) for key in counts}, row["file"]
