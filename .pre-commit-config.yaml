# The tools come from the active environment (`pip install -e '.[lint]'`), so their versions are those of CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: mypy -p vlm_conflict_bench
        language: system
        files: ^(vlm_conflict_bench|builders|evaluators|leaderboard)/.*\.py$
        pass_filenames: false
