# Gates model.py against the committed baselines/model.json. Copy this to .github/workflows/, and gate.sh to ci/.
name: Performance

on:
  push:
    branches: [main]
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
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install
        run: pip install --requirement requirements.txt # pin kprof there: another version may cost kernels differently
      - name: Gate
        run: bash ci/gate.sh model run model.py --check
      - name: Keep the traces
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: kprof-traces
          path: kprof-traces/
          if-no-files-found: ignore
          retention-days: 14
