# Copy to .github/workflows/deploy.yml, and point `uses: OWNER/deployer@main` at a tag or commit of your copy of deployer.
# NOMAD_PREVIEW_TOKEN needs only deployer's templates/nomad/read-only.policy.hcl and diff.policy.hcl.
name: deploy

on:
  pull_request:
  push:
    branches: [main]

env:
  NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}

jobs:
  preview:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - id: diff
        uses: OWNER/deployer@main
        with:
          command: diff
          vars: tag=${{ github.sha }}
          report: report
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_PREVIEW_TOKEN }}
      - if: steps.diff.outputs.changed == 'true'
        run: gh pr comment "$NUMBER" --body-file report/summary.md
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}

  deploy:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: production
    concurrency: production
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/deployer@main
        with:
          vars: tag=${{ github.sha }}
          args: --lock-wait 10m
          report: report
        env:
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: deploy-report
          path: report
