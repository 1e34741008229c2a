site_name: shieldwall
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            docstring_options:
              warnings: false
nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Shields:
      - formulas.md
      - contract-shields.md
      - goals.md
      - search.md
      - views.md
      - proofs.md
      - probabilistic-shields.md
      - learned-models.md
      - risk-solver.md
      - saved-shields.md
  - Training:
      - learners.md
      - own-learner.md
      - experiments.md
      - replay.md
      - study.md
  - Your own environment:
      - own-environment.md
      - jax-game.md
      - graphs.md
      - labelled-environments.md
      - conformance.md
      - trainers.md
      - own-observations.md
      - rules.md
      - own-masks.md
      - deployment.md
  - Tasks:
      - tasks/pressure-plate.md
      - tasks/car-platoon.md
      - tasks/foraging.md
      - tasks/connector.md
      - tasks/warehouse.md
      - tasks/railway.md
      - tasks/path-finding.md
      - tasks/chicken.md
      - tasks/icy-crossing.md
      - tasks/stag-hunt.md
  - Reference:
      - glossary.md
      - commands.md
      - api.md
      - performance.md
      - development.md
