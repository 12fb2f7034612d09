"""Give a page to each file of the repository that the manual links to, so its links hold on the site too."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]
LINK_UP = re.compile(r"\]\((\.\./[^)#]+)\)")


def outside(page, link):
    """The path from the root of the repository, if the link leaves docs/."""
    path = posixpath.normpath(posixpath.join("docs", posixpath.dirname(page), link))
    return None if path.startswith("docs/") else path


def on_files(files, config):
    pages = files.documentation_pages()
    paths = {outside(page.src_uri, link) for page in pages for link in LINK_UP.findall(page.content_string)}
    for path in sorted(paths - {None}):
        if (source := ROOT / path).is_file():  # else MkDocs reports the broken link
            listing = f"# {path}\n\n````{source.suffix[1:]}\n{source.read_text(encoding='utf-8')}````\n"
            files.append(
                File.generated(
                    config, f"source/{path}.md", content=listing, inclusion=InclusionLevel.NOT_IN_NAV
                )
            )
    return files


def on_page_markdown(markdown, page, **_):
    uri = page.file.src_uri

    def to_listing(link):
        path = outside(uri, link[1])
        return f"]({'../' * uri.count('/')}source/{path}.md)" if path else link[0]

    return markdown if uri.startswith("source/") else LINK_UP.sub(to_listing, markdown)
