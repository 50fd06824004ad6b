name: Release the datasets

# Needs two repository secrets: HF_TOKEN, which may write under the owner, and VCB_CONTACT, an email or web address
# at which Wikimedia can reach you. A harvest can outlast a job, so a job that runs out of time saves the harvest
# and starts the next. The last one pushes the register to a branch.
on:
  workflow_dispatch:
    inputs:
      owner:
        description: Your user or organisation on the Hugging Face Hub
        required: true
      harvest:
        description: Which people, buildings and artworks
        type: choice
        options: [famous, full, registered]
        default: famous
      sparql:
        description: A SPARQL endpoint for a full harvest, in place of Wikidata's own
      tag:
        description: The version, such as v1.0. By default from the fingerprints
      jobs:
        description: How many jobs it may take
        default: "6"

permissions:
  actions: write # to start the next job
  contents: write # to push the register

concurrency:
  group: release # two harvests at once would break Wikimedia's limits

jobs:
  release:
    runs-on: ubuntu-latest
    timeout-minutes: 355
    env:
      OWNER: ${{ inputs.owner }}
      HARVEST: ${{ inputs.harvest }}
      VCB_SPARQL: ${{ inputs.sparql }}
      TAG: ${{ inputs.tag }}
      JOBS: ${{ inputs.jobs }}
      TIME_LIMIT: 320m
      VCB_CACHE: ${{ github.workspace }}/.vcb-cache
      VCB_REGISTER: ${{ github.workspace }}/leaderboard
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Make room for about 13 GB
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: ./.github/actions/install
      - uses: actions/cache/restore@v5
        with:
          path: .vcb-cache
          key: release-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: release-
      - id: release
        name: Release
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          VCB_CONTACT: ${{ secrets.VCB_CONTACT }}
        run: |
          options=(--owner "$OWNER" --out "$RUNNER_TEMP/release")
          if [ "$HARVEST" != registered ]; then options+=("--$HARVEST"); fi
          if [ -n "$TAG" ]; then options+=(--tag "$TAG"); fi
          status=0
          timeout "$TIME_LIMIT" vcb release "${options[@]}" || status=$?
          if [ "$status" = 124 ]; then echo "unfinished=true" >> "$GITHUB_OUTPUT"; else exit "$status"; fi
      - if: ${{ always() && steps.release.outcome != 'skipped' }}
        uses: actions/cache/save@v5
        with:
          path: .vcb-cache
          key: release-${{ github.run_id }}-${{ github.run_attempt }}
      - id: next
        name: Start the next job
        if: steps.release.outputs.unfinished
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if ! [ "$JOBS" -gt 1 ]; then
            echo "The release is not finished. Run the workflow again within a week, and it resumes."
            exit 1
          fi
          gh workflow run release.yml --ref "$GITHUB_REF_NAME" -f "owner=$OWNER" -f "harvest=$HARVEST" \
            -f "sparql=$VCB_SPARQL" -f "tag=$TAG" -f "jobs=$((JOBS - 1))"
      - id: register
        name: Push the register
        if: ${{ !steps.release.outputs.unfinished }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add leaderboard
          if git diff --cached --quiet; then exit 0; fi
          branch=release-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT
          git -c "user.name=$GITHUB_ACTOR" -c "user.email=$GITHUB_ACTOR@users.noreply.github.com" \
            commit -q -m "Register the released datasets"
          gh auth setup-git
          git push origin "HEAD:refs/heads/$branch"
          echo "To finish, merge $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/compare/$branch" >> "$GITHUB_STEP_SUMMARY"
