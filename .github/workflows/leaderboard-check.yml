name: Check the leaderboard

# Every pull request: a change to the scoring can fail an entry that it does not touch.
on: pull_request

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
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
      - run: vcb leaderboard check leaderboard/entries
