name: site
vars:
  version: "1"
steps:
  - command:
      run: [sh, -c, "echo {{ version }} > live"]
      rollback: [sh, -c, "echo $DEPLOYER_PREVIOUS_version > live"]
    checks:
      - command: [sh, -c, "grep -x {{ version }} live && cat state/*/lock > held"]
