import pkgutil
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

import tgx
from tests.ranks import torchrun
from tgx.cli.entry import _parse

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))  # whose scripts tests/examples runs
HAS_SAMPLER = WITH_PYG_LIB or WITH_TORCH_SPARSE


def snippets(page, on_ranks=False):
    found = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    runnable = [snippet for snippet in found if HAS_SAMPLER or "NeighborLoader(" not in snippet]
    return [snippet for snippet in runnable if snippet.startswith("# Run with torchrun") == on_ranks]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page) and page not in TUTORIALS], ids=lambda page: page.name
)
def test_python_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(snippets(page)), f"<the snippets of {page.name}>", "exec"), {})


def test_the_commands_parse():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    shell = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"(?:^|-m )tgx (.*)", shell, re.MULTILINE)
    assert commands
    for command in commands:
        _parse(shlex.split(command, comments=True))


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorials_page_is_what_its_script_gives(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs" / "_mkdocs")
    expected = import_module("tutorials").render_again(page.stem)
    assert page.read_text(encoding="utf-8") == expected, "run python docs/_mkdocs/tutorials.py"


def test_snippets_for_ranks_run(tmp_path):
    (script,) = (snippet for page in PAGES for snippet in snippets(page, on_ranks=True))
    (tmp_path / "script.py").write_text(script, encoding="utf-8")
    job = torchrun("script.py", tmp_path)
    assert (job.communicate(timeout=300)[1], job.returncode) == ("", 0)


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
    public = ["tgx.accelerate"] + [
        f"{package}.{name}" for package in packages for name in import_module(package).__all__
    ]
    html = texts(site, "api/*.html")
    assert sorted(re.findall(r'<h2 id="(tgx\..*?)"', html)) == sorted(public)
    members = re.findall(r'<h[3-6] id="(tgx\..*?)"', html)
    assert "tgx.nn.BernConv.response" in members  # inherited
    assert [name for name in members if "._" in name] == []
    assert [name for name in public if not pkgutil.resolve_name(":".join(name.rsplit(".", 1))).__doc__] == []


@pytest.mark.parametrize(
    "command",
    [
        "demo",
        "classify",
        "match pair",
        "match train",
        "match evaluate",
        "match predict",
        "operator train",
        "operator predict",
    ],
)
def test_the_reference_has_every_flag(site, command, capsys):
    with pytest.raises(SystemExit):
        _parse([*command.split(), "--help"])
    flags = set(re.findall(r"--\w[\w-]*", capsys.readouterr().out)) - {"--help"}
    sections = texts(site, "commands.html").split("<h2 ")
    (own,) = (section for section in sections if section.startswith(f'id="tgx-{command.replace(" ", "-")}"'))
    assert flags - set(re.findall(r"--\w[\w-]*", sections[1] + own)) == set()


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
