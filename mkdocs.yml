site_name: higgsjet
theme: {name: readthedocs, highlightjs: false}
exclude_docs: "*.py"
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions: [tables, fenced_code, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {show_root_heading: true, show_root_full_path: false, show_source: false, heading_level: 3}
nav:
  - index.md
  - concepts.md
  - Analyse NanoAOD: [tutorial-cms.md, tutorial-hh4b.md, configuration.md, analysis.md, objects.md, inputs.md, nuisance-parameters.md, daily-loop.md, cms.md, cms-run3.md]
  - Fit and publish: [search.md, pass-fail.md, template-fit.md, scan.md, calibration.md, statistics.md, publishing.md]
  - Train a tagger: [tutorial-tagger.md, training.md, mass-blind.md, transformer.md, physics.md, formats.md, onnx.md]
  - Simulate: [tutorial-papers.md, simulation.md, detector.md, generators.md]
  - Use the library: [substructure.md, api.md, reference.md, extending.md]
  - Run on a cluster: [clusters.md]
  - Measurements: [results.md, differences.md, speed.md]
  - Reference: [commands.md, settings.md, files.md, development.md]
