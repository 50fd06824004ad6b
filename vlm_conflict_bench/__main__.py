"""`python -m vlm_conflict_bench` is `vcb`."""

from vlm_conflict_bench.cli import main

if __name__ == "__main__":
    main()
