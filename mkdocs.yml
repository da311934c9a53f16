site_name: regkit
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host
hooks: [docs/hooks.py]
extra_css: [code.css, site.css]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight: {pygments_lang_class: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/reference.py:AssignedMembers]
            docstring_style: numpy
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}  # as of **options
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: alphabetical
            filters: ["!^_"]
