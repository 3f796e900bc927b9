site_name: uqrecon
docs_dir: build/pages # `make docs` gathers the pages here, laid out as in the repository
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
markdown_extensions:
  - toc:
      slugify: !!python/name:markdown.extensions.toc.slugify_unicode
nav:
  - README.md
  - Tutorials: [docs/tutorials/kspace.md, docs/tutorials/sinogram.md, docs/tutorials/network.md]
  - Using it: [docs/usage.md, docs/python.md, docs/settings.md, docs/label.md, docs/study.md, docs/extending.md]
  - Inputs: [docs/inputs.md, docs/raw-files.md, docs/images.md, docs/ct.md, docs/mri.md]
  - Outputs: [docs/outputs.md, docs/report.md, docs/error-bars.md]
  - The models:
      - docs/method.md
      - bundles/uqrecon_ct/docs/README.md
      - bundles/uqrecon_mri/docs/README.md
      - docs/results.md
      - docs/performance.md
  - About: [docs/glossary.md, docs/development.md, CHANGELOG.md]
