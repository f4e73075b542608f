# Copy to .gitlab-ci.yml. Set the CI variables DEPLOYER_REPO and DEPLOYER_TAG to your copy of deployer,
# and the platform's own, such as NOMAD_ADDR and NOMAD_TOKEN.
# With an image built from deployer's Containerfile, name that and drop `before_script`.
stages: [preview, deploy]

default:
  image: python:3.12
  before_script:
    - tools=$(mktemp -d)
    - git clone --quiet --depth 1 --branch "$DEPLOYER_TAG" -- "$DEPLOYER_REPO" "$tools/source"
    - bash "$tools/source/install.sh" "$tools/deployer"
    - export PATH="$PATH:$tools/deployer/bin"

preview:
  stage: preview
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - deployer diff plan.yaml --var "tag=$CI_COMMIT_SHA" --output markdown > diff.md
  artifacts:
    expose_as: deploy preview
    paths: [diff.md]

deploy:
  stage: deploy
  environment: production
  resource_group: production
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - deployer run plan.yaml --var "tag=$CI_COMMIT_SHA" --lock-wait 10m --junit junit.xml --report report
  artifacts:
    when: always
    paths: [report]
    reports:
      junit: junit.xml
