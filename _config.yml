title: Kernels learn linear models
author: the kernlin authors
copyright: "2027"
only_build_toc_files: true

execute:
  # A cache would keep stale outputs after a change in kernlin.
  execute_notebooks: force
  timeout: 300
  stderr_output: warn

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

bibtex_bibfiles: [book/references.bib]

sphinx:
  local_extensions:
    notebook_downloads: book/_ext
  config:
    # The whole list, to leave out sphinx_thebe, whose script raises an error on every page.
    extensions:
      - jupyter_book
      - myst_nb
      - notebook_downloads
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx-mathjax-offline
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_exercise
      - sphinx_external_toc
      - sphinx_proof
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
    include_patterns: ["book/**.md"]
    autodoc_member_order: bysource
    autodoc_typehints: none
    napoleon_custom_sections: [[Attributes, params_style]]
    napoleon_use_rtype: false
    toc_object_entries_show_parents: hide
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    numfig_format: {figure: "Fig.\u00a0%s"}  # the space does not break
    nb_execution_raise_on_error: true
    nb_execution_show_tb: true
    nb_merge_streams: true
    nb_render_markdown_format: myst
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_theme_options:
      navbar_persistent: []
      home_page_in_toc: true
