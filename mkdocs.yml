site_name: tgx
site_description: Fast, exact graph convolutions for PyTorch Geometric
strict: true
use_directory_urls: false  # so that the site also opens from the disk
exclude_docs: _mkdocs/*.py

nav:
  - Overview: index.md
  - Installing: install.md
  - Tutorials:
      - tutorials/speed_up_pyg.md
      - Design a filter: tutorials/design_a_filter.md
      - tutorials/classify_a_table.md
      - tutorials/match_shapes.md
      - tutorials/learn_a_pde.md
  - Ideas:
      - explained/series.md
      - explained/patch.md
      - explained/h-matrix.md
  - Jobs:
      - classify.md
      - data.md
      - scaling.md
      - matching.md
      - meshes.md
      - operators.md
      - problems.md
      - saving.md
  - Layers:
      - choosing.md
      - from-pyg.md
      - spectral.md
      - filters.md
      - eigenbasis.md
      - patches.md
      - surfaces.md
      - pooling.md
      - multiscale.md
      - pipelines.md
  - About:
      - benchmarks.md
      - limits.md
      - credits.md
  - Reference:
      - commands.md
      - formats.md
      - contracts.md
      - api/tgx.md
      - api/nn.md
      - api/filters.md
      - api/graph.md
      - api/mesh.md
      - api/transforms.md
      - api/models.md
      - api/datasets.md
      - api/distributed.md
      - api/plot.md
      - api/tasks.md
      - api/cli.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
  navigation_depth: 2
extra_css: [_mkdocs/style.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
      pygments_lang_class: true
      pygments_style: friendly
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [docs/_mkdocs/commands.py, docs/_mkdocs/sources.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/_mkdocs/docstrings.py]
            filters: public
            members_order: alphabetical
            inherited_members: true
            merge_init_into_class: true
            group_by_category: false
            heading_level: 1
            show_root_heading: true
            show_if_no_docstring: true
            show_bases: false
            show_labels: false
            show_source: false
            separate_signature: true
            line_length: 100
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # arguments may share a line
              returns_multiple_items: false
              returns_named_value: false
