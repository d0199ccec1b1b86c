site_name: airflow-provider-batch
strict: true
use_directory_urls: false # so that site/index.html can be read with no server

theme:
  name: material
  font: false # the site loads nothing from outside
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            docstring_options: {warnings: false} # of arguments that are passed on in **kwargs
            docstring_section_style: list
            heading_level: 3
            members: false
            members_order: source
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Learn:
      - tutorial.md
      - concepts.md
      - migrating.md
  - How-to:
      - Connect to a cluster: connections.md
      - Run Python functions: python.md
      - Install their packages: requirements.md
      - Run your own scripts: own_files.md
      - Pass files between jobs: references.md
      - Copy files, use containers: staging.md
      - Skip work that is done: reuse.md
      - Run many short items: pilots.md
      - Run longer than the queue allows: checkpoints.md
      - Let jobs add jobs: trees.md
      - Control jobs from Python: hook.md
      - Keep credentials fresh: credentials.md
      - Watch jobs in the UI: ui.md
      - See who uses the cluster: usage.md
      - Test your DAGs: testing.md
      - Add a scheduler: write-a-scheduler.md
      - Troubleshoot: troubleshooting.md
  - Reference:
      - operators.md
      - api.md
      - policy.md
      - The command line: cli.md
      - slurm.md
      - htcondor.md
      - gridengine.md
      - local.md
      - promises.md
      - admins.md
      - performance.md
  - Internals:
      - architecture.md
      - journal.md
      - backends.md
      - verified.md
