site_name: semiparse
site_description: Semiring-generic parsing, tagging and segmenting
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: indigo }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo }

nav:
  - Getting started: index.md
  - The library:
      - library/scores.md
      - library/structures.md
      - library/labels.md
      - library/alignments.md
      - library/layers.md
      - library/pytorch.md
      - library/devices.md
      - library/semirings.md
      - library/extending.md
      - library/drawing.md
      - library/migrating.md
      - library/performance.md
  - The parser:
      - parser/command-line.md
      - parser/raw-text.md
      - parser/constraints.md
      - parser/corpora.md
      - parser/spacy.md
      - parser/training.md
      - parser/annotating.md
      - parser/model-format.md
      - parser/results.md
  - Notebooks:
      - notebooks/1-parsing-as-deduction.ipynb
      - notebooks/2-many-semirings.ipynb
      - notebooks/3-headed-spans.ipynb
      - notebooks/4-margin-or-crf.ipynb
      - notebooks/5-your-own.ipynb
      - notebooks/6-tags-and-grammars.ipynb
      - notebooks/7-forced-alignment.ipynb
  - Reference:
      - api.md
  - Internals:
      - internals/architecture.md
      - internals/compiler.md
      - internals/gpu.md
      - internals/parser.md
      - internals/glossary.md
      - internals/contributing.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

plugins:
  - search
  - mkdocs-jupyter: { include: ["*.ipynb"], include_source: true }
  - mkdocstrings:
      handlers:
        python:
          paths: [., models]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
