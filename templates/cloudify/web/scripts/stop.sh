#!/bin/sh
set -eu
site="$HOME/$(ctx instance id)"
if [ -f "$site.pid" ]; then
    kill "$(cat "$site.pid")" || true
    rm "$site.pid"
fi
