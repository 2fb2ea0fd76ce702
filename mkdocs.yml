# The manual as a site: `mkdocs serve`, or `mkdocs build` into build/site. Any warning fails the build.
site_name: napari-mmreg
site_dir: build/site
strict: true
use_directory_urls: false # so that it can be read from a folder
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # as GitHub makes anchors
hooks:
  - scripts/manual_hooks.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 2
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: true
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_", "!^model_config$"]
            line_length: 100
