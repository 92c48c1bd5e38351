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
  - Getting started:
      - docs/guide.md
      - examples/README.md
      - docs/migrating.md
      - CHANGELOG.md
      - docs/parameters.md
      - docs/effort.md
      - docs/command.md
  - Your data:
      - docs/inputs.md
      - docs/time.md
      - docs/text.md
      - docs/files.md
      - docs/large.md
      - docs/warnings.md
  - Other tasks and methods:
      - docs/ranking.md
      - docs/distributions.md
      - docs/labels.md
      - docs/survival.md
      - docs/linear_leaves.md
      - docs/custom.md
      - docs/methods.md
      - docs/cluster.md
  - After the fit:
      - docs/checking.md
      - docs/checking.md
      - docs/explaining.md
      - docs/model.md
      - docs/exporting.md
      - docs/integrations.md
      - docs/integrations.md
  - Measurements:
      - docs/performance.md
      - docs/accuracy.md
      - docs/platforms.md
  - Working on anyboost:
      - docs/architecture.md
      - docs/walkthrough.md
      - docs/glossary.md
      - docs/extending.md
      - docs/format.md
