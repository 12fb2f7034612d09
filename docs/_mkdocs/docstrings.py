"""Adapt tgx's docstrings, which are written to be read as plain text, to mkdocstrings."""

import re

import griffe

DOCTEST = re.compile(r"^( *)>>> .*(\n *\S.*)*", re.MULTILINE)
SHARED_LINE = re.compile(r"(?<=^    )\w+(, \w+)+:", re.MULTILINE)


class PlainDocstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text = obj.docstring.value.replace(":func:`", "`")
            # After a plain space, the next name would be read as a type.
            text = SHARED_LINE.sub(lambda names: names[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
            obj.docstring.value = DOCTEST.sub(r"\1```pycon\n\g<0>\n\1```", text)

    def on_class(self, *, cls, **_):
        """Keep what is documented, and the signatures. A bare override then shows its base's docstring."""
        for name, member in list(cls.members.items()):
            if name not in ("__init__", "forward") and (name.startswith("_") or not member.docstring):
                del cls.members[name]

    def on_package(self, *, pkg, **_):
        """Where a module has the name of the function that it exports, mean the function, as Python does."""
        for package in pkg.modules.values():
            for name in package.exports or ():
                if not (member := package.members[name]).is_alias and member.is_module:
                    package.members[name] = griffe.Alias(name, member.members[name], parent=package)
