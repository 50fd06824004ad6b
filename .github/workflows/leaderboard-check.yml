name: Check the leaderboard

# Every pull request: a change to the scoring can fail an entry that it does not touch.
on: pull_request

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 120 # a change to the code recomputes every entry
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2 # the trial merge, whose first parent is the base
          persist-credentials: false
      - name: An entry from a fork comes without changes to the code, the register or the reruns
        if: github.event.pull_request.head.repo.full_name != github.repository
        run: |
          if ! git diff --quiet HEAD^1 HEAD -- leaderboard/entries &&
             ! git diff --quiet HEAD^1 HEAD -- . ':!leaderboard/entries'; then
            echo "This changes leaderboard/entries and other files too: send the entries on their own."
            exit 1
          fi
      - uses: ./.github/actions/install
      # No cache: a pull request can write to the one that its own runs would restore.
      - name: Check the entries
        env:
          OMP_NUM_THREADS: "1"
        run: |
          # The base's entries have passed, unless something that their scores rest on has changed.
          mkdir -p "$RUNNER_TEMP/base/leaderboard/entries"
          if git diff --quiet HEAD^1 HEAD -- . ':!leaderboard/entries' ':!leaderboard/site' ':!docs' ':!tests' ':!*.md'; then
            git archive HEAD^1 | tar -x -C "$RUNNER_TEMP/base"
          fi
          vcb leaderboard check leaderboard/entries --passed "$RUNNER_TEMP/base/leaderboard/entries" --jobs "$(nproc)"
