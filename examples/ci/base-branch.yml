# Gates model.py against the branch that a pull request goes into. Copy this to .github/workflows/, and gate.sh to ci/.
name: Performance

on:
  pull_request:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      KPROF_MAX_SLOWDOWN: 2%
      KPROF_MAX_MEMORY_GROWTH: 2%
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 2 # the pull request's merge commit, whose first parent is the base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install
        run: pip install --requirement requirements.txt # pin kprof there: another version may cost kernels differently
      - name: Measure the base
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" HEAD^1
          cd "$RUNNER_TEMP/base"
          export KPROF_BASELINES="$RUNNER_TEMP/baselines" KPROF_TRACES="$GITHUB_WORKSPACE/kprof-traces/base"
          bash "$GITHUB_WORKSPACE/ci/gate.sh" --write model run model.py
      - name: Gate
        run: KPROF_BASELINES="$RUNNER_TEMP/baselines" bash ci/gate.sh model run model.py --check
      - name: Keep the traces
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: kprof-traces
          path: kprof-traces/
          if-no-files-found: ignore
          retention-days: 14
