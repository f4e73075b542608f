# podman build --tag deployer .      or: docker build --file Containerfile --tag deployer .
# docs/ci.md says how to run it, and how to add helm, kubectl and sops.
ARG BASE=debian:bookworm-slim
FROM $BASE

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates git openssh-client python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home deployer \
    && install -d -o deployer /work

RUN --mount=type=bind,target=/source \
    PIP_NO_CACHE_DIR=1 /source/install.sh /opt/deployer \
    && ln -s /opt/deployer/bin/deployer /usr/local/bin/deployer

# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /work
# tini passes signals on, and reaps what a plan's commands leave behind.
ENTRYPOINT ["tini", "--"]
CMD ["deployer", "--help"]
