name: Install without torch
description: Installs vlm-conflict-bench without the libraries that only running a model needs.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - shell: bash
      run: |
        python - >"$RUNNER_TEMP/requirements.txt" <<'EOF'
        import re, tomllib
        with open("pyproject.toml", "rb") as file:
            for requirement in tomllib.load(file)["project"]["dependencies"]:
                if not re.match(r"accelerate|torch|transformers", requirement):
                    print(requirement)
        EOF
        python -m pip install -q -r "$RUNNER_TEMP/requirements.txt"
        python -m pip install -q --no-deps .
