# `make docs` builds the manual into build/site. Paths below are from the top of the repository.
site_name: anyboost
site_dir: build/site
strict: true
use_directory_urls: false  # so that the pages also open from a folder, with no server
hooks: [scripts/site/pages.py]
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
  navigation_depth: 2
extra_css: [scripts/site/style.css]
markdown_extensions:
  - toc: { permalink: true }
  - codehilite: { guess_lang: false, noclasses: true }
  - def_list
validation:
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# A page of docs/ that is not named here is listed under "More". The API reference is generated.
nav:
  - README.md
  - Start:
      - docs/tutorial.md
      - examples/README.md
      - CHANGELOG.md
  - How to:
      - docs/how-to/tables.md
      - docs/how-to/dates-and-text.md
      - docs/how-to/command.md
      - docs/how-to/large-data.md
      - docs/how-to/regression.md
      - docs/how-to/classification.md
      - docs/how-to/ranking.md
      - docs/how-to/survival.md
      - docs/how-to/forecasting.md
      - docs/how-to/glass-box.md
      - docs/how-to/training.md
      - docs/how-to/custom.md
      - docs/how-to/checking.md
      - docs/how-to/explaining.md
      - docs/how-to/serving.md
      - docs/how-to/migrating.md
  - Background:
      - docs/auto.md
      - docs/benchmarks.md
  - Contributing:
      - docs/architecture.md
      - docs/extending.md
      - docs/format.md
