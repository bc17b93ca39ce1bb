# `make docs` builds the site. It first links the pages into docs_dir.
site_name: Volley
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false  # so that the site also opens from the disk
exclude_docs: |  # and the source maps of the theme, which no reader needs
  __pycache__/
  *.map

strict: true  # every warning fails the build
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # a reader's browser then fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub gives to headings.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false  # read the source, and never import it or TensorFlow
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true

nav:
  - Home: README.md
  - Start here:
      - docs/installing.md
      - docs/tutorial.md
      - docs/coming-from.md
      - docs/architecture.md
  - Training:
      - Agents:
          - docs/agents.md
          - docs/agents/ppo.md
          - docs/agents/impala.md
          - docs/agents/pqn.md
          - docs/agents/dqn.md
          - docs/agents/bbf.md
          - docs/agents/r2d2.md
          - docs/agents/sac.md
          - docs/agents/bc.md
      - docs/extending.md
      - docs/agent-parts.md
      - docs/hooks.md
      - docs/configuration.md
      - docs/schedules.md
      - docs/environments.md
      - docs/evaluation.md
      - docs/runtime.md
      - docs/run-directory.md
      - docs/trackers.md
      - docs/studies.md
      - docs/search.md
      - docs/troubleshooting.md
  - More machines:
      - docs/clusters.md
      - docs/accelerators.md
      - docs/inference.md
      - docs/vertex.md
  - Data and policies:
      - docs/data.md
      - docs/export.md
  - API reference:
      - volley: docs/api/volley.md
      - volley.extend: docs/api/extend.md
      - volley.data: docs/api/data.md
      - volley.policies: docs/api/policies.md
  - The project:
      - docs/performance.md
      - docs/scores.md
      - CHANGELOG.md
      - CONTRIBUTING.md
