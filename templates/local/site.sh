#!/bin/sh
# Stands for your own deploy script: it publishes a "site" by pointing a link at a release's folder.
set -eu
site=${SITE:-${TMPDIR:-/tmp}/deployer-local-site-$(id -u)}

case $1 in
publish)
    mkdir -p "$site/releases/$DEPLOYER_RELEASE"
    echo "$VERSION" >"$site/releases/$DEPLOYER_RELEASE/version"
    echo "$HEALTH" >"$site/releases/$DEPLOYER_RELEASE/health"
    ln -sfn "releases/$DEPLOYER_RELEASE" "$site/current"
    echo "published version $VERSION in $site"
    ;;
check)
    echo "version $(cat "$site/current/version") is $(cat "$site/current/health")"
    [ "$(cat "$site/current/version")" = "$VERSION" ] && [ "$(cat "$site/current/health")" = ok ]
    ;;
rollback)
    # Nothing is set when the first release fails.
    if [ -n "${DEPLOYER_PREVIOUS_RELEASE:-}" ]; then
        ln -sfn "releases/$DEPLOYER_PREVIOUS_RELEASE" "$site/current"
    else
        rm -f "$site/current"
    fi
    ;;
remove)
    rm -f "$site/current" "$site"/releases/*/version "$site"/releases/*/health
    rmdir "$site"/releases/* "$site/releases" "$site" 2>/dev/null || true
    ;;
esac
