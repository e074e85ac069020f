# The check runs the project's own tools, so it uses the `reflexion` that is installed beside them.
- id: reflexion-check
  name: reflexion check
  entry: reflexion check
  language: system
  pass_filenames: false
  always_run: true
