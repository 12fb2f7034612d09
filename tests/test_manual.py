import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import tgx

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
TESTED_ELSEWHERE = re.compile(r"\A# Run with torchrun|^from \S+ import .*\bNeighborLoader\b", re.MULTILINE)


def snippets(page):
    found = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [snippet for snippet in found if not TESTED_ELSEWHERE.search(snippet)]


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_python_snippets_run(page, tmp_path, monkeypatch, real_data):
    monkeypatch.chdir(tmp_path)
    script = "\n".join(snippets(page))
    if re.search(r"\b(load_dataset|Planetoid)\(", script):
        real_data("planetoid").rename("data")
    exec(compile(script, f"<the snippets of {page.name}>", "exec"), {})


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md"])
def test_pages_outside_the_site_link_to_files_that_exist(page):
    links = re.findall(r'(?:\]\(|src=")(?!https:)([^)"#]+)', (ROOT / page).read_text(encoding="utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("mkdocstrings")
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", folder], cwd=ROOT, check=True)
    return folder


def texts(site, pattern):
    return "\n".join(path.read_text(encoding="utf-8") for path in site.glob(pattern))


def test_the_reference_has_every_public_name_and_no_other(site):
    packages = [
        f"tgx.{name}"
        for _, name, is_package in pkgutil.iter_modules(tgx.__path__)
        if is_package and not name.startswith("_")
    ]
    public = [f"{package}.{name}" for package in packages for name in import_module(package).__all__]
    html = texts(site, "api/*.html")
    assert sorted(re.findall(r'<h2 id="(tgx\..*?)"', html)) == sorted(public)
    members = re.findall(r'<h[3-6] id="(tgx\..*?)"', html)
    assert "tgx.nn.BernConv.response" in members  # inherited
    assert [name for name in members if "._" in name] == []
    assert [name for name in public if not pkgutil.resolve_name(":".join(name.rsplit(".", 1))).__doc__] == []


def test_a_dataclass_shows_its_arguments(site):
    assert "Coarsening(cluster," in re.sub(r"<.*?>|\s", "", texts(site, "api/graph.html"))


def test_doctests_are_shown_as_code(site):
    html = texts(site, "api/*.html")
    assert "&gt;&gt;&gt;" in html
    assert "<blockquote>" not in html
    assert "```" not in html


def test_the_site_loads_nothing_from_other_hosts(site):
    remote = r"""["']?(?:https?:)?//[^\s"')>]+"""
    assert re.findall(rf"<(?!a\b)\w+[^>]*\s(?:src|href)={remote}", texts(site, "**/*.html")) == []
    assert re.findall(rf"(?:url\(|@import\s*){remote}", texts(site, "**/*.css")) == []
