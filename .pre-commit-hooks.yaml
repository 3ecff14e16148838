# Both hooks run the `restitch` that is on PATH. docs/events.md shows how to set them up.
- id: restitch-fix
  name: restitch fix
  description: Runs the tests. If they fail, prints a patch that mends them and stops the commit.
  entry: restitch fix --exit-code
  language: system
  pass_filenames: false
  always_run: true
- id: restitch-verify
  name: restitch verify
  description: Stops the commit unless its changes mend a failing test in a way that can be trusted.
  entry: restitch verify --uncommitted
  language: system
  pass_filenames: false
  always_run: true
  stages: [manual]
