name: Install without torch
description: Installs vlm-conflict-bench without the libraries that only running a model needs.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - shell: bash
      run: pip install -q -r requirements-light.txt && pip install -q --no-deps .
