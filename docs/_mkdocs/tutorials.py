"""Turn each tutorial's script in examples/ into its page, with its output and its pictures.

A script's docstring is the title and the introduction, and its unindented comments are the Markdown.
"""

import ast
import contextlib
import io
import platform
import re
import tempfile
from itertools import groupby
from pathlib import Path

import torch
import tyro
from pictures import jobs, save, shrink

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "docs" / "tutorials"
NAMES = ("speed_up_pyg", "design_a_filter", "classify_a_table", "match_shapes", "learn_a_pde")
JOBS = NAMES[2:]  # whose results make the README's picture
PICTURE = re.compile(r"!\[.*?\]\((.*?)\)")
CODE_AND_OUTPUT = re.compile(r"```python\n.*?```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
PROGRESS = re.compile(r"^tgx: .*\d\d:\d\d<.*\n", re.MULTILINE)
HARDWARE = re.compile(r"with one thread on (.*)\.\*")


def parts(name):
    """The script's docstring, and then its blocks as pairs: whether it is prose, and its text."""
    source = (ROOT / "examples" / f"{name}.py").read_text(encoding="utf-8")
    tree = ast.parse(source)
    blocks = []
    for is_prose, lines in groupby(source.splitlines()[tree.body[0].end_lineno :], lambda x: x[:1] == "#"):
        if text := "\n".join(line[2:] if is_prose else line for line in lines).strip("\n"):
            blocks.append((is_prose, text))
    return ast.get_docstring(tree), blocks


def render(name, outputs, hardware):
    introduction, blocks = parts(name)
    script, outputs = f"examples/{name}.py", iter(outputs)
    page = [
        f"# {introduction}",
        f"*Run it with `python {script}` ([the script](../../{script})). It downloads nothing, takes two "
        "minutes or less, and writes to `tgx-demo/`. The output here is from that command, "
        f"with one thread on {hardware}.*",
    ]
    for is_prose, text in blocks:
        page.append(text if is_prose else f"```python\n{text}\n```")
        if not is_prose and (output := next(outputs, "")):
            page.append(f"```text\n{output}```")
    return "\n\n".join([*page, f"<!-- Made from {script} by docs/_mkdocs/tutorials.py -->\n"])


def render_again(name):
    """The page for the script as it is now, with the output of the last run."""
    page = (PAGES / f"{name}.md").read_text(encoding="utf-8")
    return render(name, CODE_AND_OUTPUT.findall(page), HARDWARE.search(page)[1])


def run(name):
    """Run a tutorial in a scratch folder and keep its pictures. Gives each block's output, and the names."""
    blocks, outputs, variables = parts(name)[1], [], {}
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for is_prose, text in blocks:
            if is_prose:
                for picture in PICTURE.findall(text):
                    shrink(Path("tgx-demo", picture), PAGES / picture)
                continue
            printed = io.StringIO()
            # Only the commands report on stderr. Elsewhere it holds progress.
            errors = printed if re.search(r"^run\(", text, re.MULTILINE) else io.StringIO()
            with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(errors):
                exec(text, variables)
            outputs.append(PROGRESS.sub("", printed.getvalue()))
    return outputs, variables


def processor():
    with contextlib.suppress(OSError, TypeError):
        return "an " + re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return f"an {platform.machine()} processor"


def main(names: tyro.conf.Positional[tuple[str, ...]] = NAMES, text_only: bool = False) -> None:
    """Write the tutorials' pages.

    Args:
        names: The tutorials to write.
        text_only: Run nothing, and keep the output and the pictures of the last run.
    """
    variables = {}
    for name in names:
        if text_only:
            page = render_again(name)
        else:
            outputs, variables[name] = run(name)
            page = render(name, outputs, processor())
        (PAGES / f"{name}.md").write_text(page, encoding="utf-8")
    if variables.keys() >= set(JOBS):
        save(jobs(*map(variables.get, JOBS)), "jobs")


if __name__ == "__main__":
    tyro.cli(main)
