# Qualifies each pull and its prerequisites, with no server.
# Copy it to .github/workflows/stackqual.yml, and fill in the two places marked EDIT.
name: stackqual

on:
  # Never pull_request_target: that would run a fork's code with your secrets.
  pull_request:
    # An edit can change the base branch, or the prerequisites that the description names.
    types: [opened, synchronize, reopened, edited, ready_for_review]

permissions:
  contents: read
  pull-requests: read

concurrency:
  group: stackqual-${{ github.event.pull_request.number }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # Pass values to the scripts as variables, so that the shell never runs them as code.
    env:
      PULL: ${{ github.event.pull_request.number }}
      HEAD_SHA: ${{ github.event.pull_request.head.sha }}
      DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
      STACKQUAL_SANDBOX: required
    steps:
      # Install everything before the checkout, so that the pull's files cannot affect it.
      - name: Install stackqual and its sandbox
        id: install
        env:
          SOURCE: git+https://github.com/OWNER/stackqual@COMMIT # EDIT: where you get stackqual
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --quiet "$SOURCE"

      # EDIT: install what your policy's commands need. For pytest:
      # - run: |
      #     python3 -m venv "$RUNNER_TEMP/tests"
      #     "$RUNNER_TEMP/tests/bin/pip" install pytest
      #     echo "$RUNNER_TEMP/tests/bin" >>"$GITHUB_PATH"

      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: List the pulls and fetch their heads
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh pr list --repo "$GITHUB_REPOSITORY" --state all --limit 5000 --json \
            number,title,body,state,isDraft,baseRefName,headRefName,headRefOid,isCrossRepository,mergeCommit,author,comments \
            >"$RUNNER_TEMP/pulls.json"
          # GitHub shows this job's result on HEAD_SHA, so refuse to judge any other commit.
          listed=$(jq -r --argjson n "$PULL" '.[] | select(.number == $n).headRefOid' "$RUNNER_TEMP/pulls.json")
          if [ "$listed" != "$HEAD_SHA" ]; then
            echo "GitHub does not list pull $PULL at $HEAD_SHA, so it was not judged." |
              tee -a "$GITHUB_STEP_SUMMARY"
            exit 1
          fi
          git -c credential.helper='!gh auth git-credential' fetch --quiet origin '+refs/pull/*/head:refs/pull/*/head'
          git remote set-head origin -- "$DEFAULT_BRANCH"
          echo "CACHE=stackqual-$PULL-${ImageVersion:-}" >>"$GITHUB_ENV"

      # A fork gets no cache: it could forge results in one push, and hide the forgery in the next.
      - name: Restore this pull's earlier results
        id: cache
        if: github.event.pull_request.head.repo.full_name == github.repository
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/stackqual
          key: ${{ env.CACHE }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ env.CACHE }}-

      - name: Check
        run: |
          # Stop the runner from reading a pull's title or test output as a workflow command.
          resume=$(cat /proc/sys/kernel/random/uuid)
          echo "::stop-commands::$resume"
          status=0
          "$RUNNER_TEMP/venv/bin/stackqual" check "$PULL" --name "$GITHUB_REPOSITORY" \
            --pulls "$RUNNER_TEMP/pulls.json" --home "$RUNNER_TEMP/stackqual" \
            --markdown "$RUNNER_TEMP/report.md" 2>&1 | tee "$RUNNER_TEMP/log" || status=$?
          echo "::$resume::"
          if [ -s "$RUNNER_TEMP/report.md" ]; then
            head -c 1000000 "$RUNNER_TEMP/report.md" # GitHub drops a summary of over 1 MiB.
          else
            printf 'stackqual gave no verdict:\n\n'
            tail -n 20 "$RUNNER_TEMP/log" | sed 's/^/    /'
          fi >>"$GITHUB_STEP_SUMMARY"
          rm -rf "$RUNNER_TEMP/stackqual/trees" || true # Builds are too large to be cached.
          exit "$status" # 1 is FAIL, 3 is INCONCLUSIVE, 2 is a mistake in the policy or set-up.

      - name: Save the results
        if: ${{ !cancelled() && steps.cache.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/stackqual
          key: ${{ steps.cache.outputs.cache-primary-key }}
