site_name: boundjax
theme:
  name: material
  font: false
nav:
  - index.md
  - Choosing a method: methods.md
  - Model classes: classes.md
  - Measures, weights and groups: measures.md
  - Rows in time: time.md
  - Guarantees: guarantees.md
  - Gibbs posteriors: gibbs.md
  - Training loops: training-loops.md
  - Certified networks: networks.md
  - scikit-learn and tables: scikit-learn.md
  - Results: results.md
  - Comparing models: comparing.md
  - Extending boundjax: extending.md
  - Benchmarks: benchmarks.md
  - Performance: performance.md
  - Theory: theory.md
  - Architecture: architecture.md
  - Glossary: glossary.md
  - API reference: reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            filters: ["!^_"]
            show_root_heading: true
            show_source: false
            show_bases: false
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
