"""Give a page to each file of the repository that the manual links to, so its links hold on the site too."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]
OUTSIDE_LINK = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files, config):
    texts = (page.read_text(encoding="utf-8") for page in Path(config.docs_dir).glob("*.md"))
    for path in sorted({path for text in texts for path in OUTSIDE_LINK.findall(text)}):
        if (source := ROOT / path).is_file():  # else MkDocs reports the broken link
            listing = f"# {path}\n\n````{source.suffix[1:]}\n{source.read_text(encoding='utf-8')}````\n"
            files.append(
                File.generated(
                    config, f"source/{path}.md", content=listing, inclusion=InclusionLevel.NOT_IN_NAV
                )
            )
    return files


def on_page_markdown(markdown, page, **_):
    return markdown if "/" in page.file.src_uri else OUTSIDE_LINK.sub(r"](source/\1.md)", markdown)
