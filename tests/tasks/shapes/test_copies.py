import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Barrier

import pytest
import torch

from tests import jobs
from tests.surfaces import blob
from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import interpolate
from tgx.models import ShapeMatcher
from tgx.tasks.shapes import copies as shape_copies
from tgx.tasks.shapes.labels import Labels


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_the_cache_is_private(tmp_path):
    before = os.umask(0o022)
    try:
        jobs.match(root=tmp_path / "root", steps=1)
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in sorted((tmp_path / "root").rglob("*"))]
    assert modes == [0o700, 0o600, 0o600, 0o600]


@pytest.mark.filterwarnings("error::UserWarning")
def test_two_jobs_fill_one_fresh_cache_at_once(tmp_path, monkeypatch):
    shape = blob(100).update({"point_index": torch.arange(100)})
    model, cache = ShapeMatcher(shape, width=4, depth=1), tmp_path / "root" / "matching"

    def copies(folder):
        made = shape_copies.make_copies(model, Labels(model, [shape]), True, 0, folder)
        return [copy.inputs for copy in islice(made, 4)]

    both, write = Barrier(2, timeout=60), shape_copies.write_cache
    monkeypatch.setattr(shape_copies, "read_cache", lambda _: None)
    monkeypatch.setattr(shape_copies, "write_cache", lambda *given: both.wait() >= 0 and write(*given))
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(copies, [cache, cache]))
    monkeypatch.undo()
    expected = copies(None)
    monkeypatch.setattr(ShapeMatcher, "_inputs", None)
    torch.testing.assert_close([*results, copies(cache)], [expected] * 3)
    assert len(list(cache.iterdir())) == 4


def test_each_kind_of_copy_has_its_points_where_its_labels_say(monkeypatch):
    shape = blob(400).update({"point_index": torch.arange(400)})
    model, form = ShapeMatcher(shape, "extrinsic"), normal_form(shape)  # whose inputs are the positions
    monkeypatch.setattr(shape_copies, "warped", lambda surface, rng: surface)
    copies = shape_copies.make_copies(model, Labels(model, [shape]), True, 0, None)
    for (remesher, is_cut), (inputs, _) in zip(shape_copies.TURNS, copies, strict=False):
        inputs = model._moved(inputs)
        found = interpolate(inputs["x"], inputs["corners"], inputs["weights"])
        expected = interpolate(form.at_points(form.pos).float(), inputs["labels"], inputs["shares"])
        found, expected = ((each - each.mean(0)) / each.var(0).sum().sqrt() for each in (found, expected))
        assert (found - expected).norm(dim=1).mean() < 0.03  # an edge is about 0.2
        assert (len(found) < (800 if remesher else 400)) == is_cut
